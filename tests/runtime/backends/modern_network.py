"""One small classifier with the layers of MobileNetV3, EfficientNet, ConvNeXt and DINOv2, as a user exports it."""

import torch
from torch import nn
from torch.nn import functional

import vedette

WIDTH, HEADS, TOKENS = 16, 2, 17


class Modern(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 3, 2, 1), nn.BatchNorm2d(WIDTH), nn.Hardswish())
        self.depthwise = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH), nn.SiLU())
        self.excite = nn.Sequential(nn.Conv2d(WIDTH, 4, 1), nn.ReLU6(), nn.Conv2d(4, WIDTH, 1), nn.Hardsigmoid())
        self.patches = nn.Conv2d(WIDTH, WIDTH, 4, 4)
        self.class_token, self.positions, self.layer_scale = (
            nn.Parameter(0.1 * torch.randn(1, count, WIDTH)) for count in (1, TOKENS, 1)
        )
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(2 * WIDTH, 5)

    def forward(self, images):
        maps = self.stem(images)
        branch = self.depthwise(maps)
        maps = maps + branch * self.excite(branch.mean((2, 3), keepdim=True))
        tokens = self.patches(maps).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1) + self.positions
        qkv = self.qkv(tokens).reshape(-1, TOKENS, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        tokens = tokens + functional.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2)
        tokens = self.norm(tokens + self.layer_scale * self.mlp(tokens))
        return self.head(functional.normalize(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)))


def export(folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return vedette.export_models([Modern()], folder, size=(32, 32), mean=[0.5], std=[0.25])
