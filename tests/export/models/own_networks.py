"""Models as a user might have them."""

import torch
from torch import nn


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 7 * 11, 4))


def pooled():
    torch.manual_seed(1)
    trunk = nn.Conv2d(3, 8, 3), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*trunk, nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 4), nn.Softmax(1))
