import math

import numpy as np
import pytest
import torch

import vedette
from vedette.training import losses
from vedette.training.augment import augment
from vedette.training.closeness import Closeness
from vedette.training.loop import as_pixels
from vedette.training.recipe import Augmentation

FRAMES = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (6, 15, 22, 3), np.uint8))


def test_objectosphere_by_hand():
    logits, features = torch.tensor([[0.8, 0.2]] * 3).log(), torch.tensor([[30.0, 0], [0, 60], [3, 4]])
    inside, outside = -math.log(0.8) + 0.01 * 20**2, -math.log(0.2)
    confuser = -(math.log(0.8) + math.log(0.2)) / 2 + 0.01 * 5**2
    loss = losses.objectosphere(logits, features, torch.tensor([0, 1, -1]), radius=50, weight=0.01)
    assert loss.item() == pytest.approx((inside + outside + confuser) / 3)


def test_the_training_ssim_is_the_served_one():
    other = FRAMES // 2 + FRAMES.flip(0) // 3
    trained = losses.ssim(as_pixels(FRAMES), as_pixels(other))
    np.testing.assert_allclose(trained, vedette.ssim(FRAMES.numpy(), other.numpy()), atol=1e-5)


def test_augmentation_with_no_limits_changes_nothing():
    still = Augmentation(**dict.fromkeys(Augmentation.__struct_fields__, 0))
    assert torch.equal(augment(FRAMES, still, torch.Generator()), as_pixels(FRAMES))
    assert not torch.equal(augment(FRAMES, Augmentation(), torch.Generator()), as_pixels(FRAMES))


def test_closeness_allows_each_class_its_own_wide_direction():
    rng = torch.Generator().manual_seed(0)
    labels = torch.arange(4000) % 20
    pooled = torch.randn(4000, 32, generator=rng) + 10 * labels[:, None]
    pooled[labels == 0, 5] *= 6
    closeness = Closeness(32, 20)
    closeness.fit(pooled, labels)
    assert closeness(pooled, labels).mean().item() == pytest.approx(0, abs=0.02)
    step = 15 * torch.eye(32)[5]
    in_wide_class, in_other_class = closeness(torch.stack([step, step + 10]), torch.tensor([0, 1]))
    assert in_wide_class > in_other_class + 0.4
