import numpy as np
import pytest
import torch
from torch import nn

import vedette
from vedette.calibration.calibrate import calibrate
from vedette.data.datasets import Dataset

CLASSES = ["red", "green", "blue"]
TINTS = np.array([(200, 60, 60), (60, 200, 60), (60, 60, 200)])


def cloth(tints, seed):
    blotches = np.random.default_rng(seed).normal(0, 15, (len(tints), 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    return (tints[:, None, None] + blotches).clip(0, 255).astype(np.uint8)


def site(bundle, labels, seed):
    return Dataset(bundle.manifest.frame, cloth(TINTS[labels], seed), labels, CLASSES, np.arange(len(labels)))


@pytest.fixture
def exported(tmp_path):
    """Its logits are the channels' means, so the purer a colour, the surer it is."""
    network = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(48, 3, bias=False))
    network[2].weight.data = torch.eye(3).repeat_interleave(16, 1)
    return vedette.export_models([network], tmp_path, size=(16, 16), classes=CLASSES)


def test_labelled_frames_teach_it_to_reject_what_it_was_surest_of(exported):
    labels = np.arange(150) % 3
    bundle = exported
    for _ in range(2):  # the same frames again must not count as new ones
        bundle = calibrate(bundle, site(bundle, labels, seed=0), keep=0.9)
        assert bundle.manifest.quality.accuracy == 1
        with vedette.load(bundle.folder) as cascade:
            new = cascade.classify(cloth(TINTS[np.arange(600) % 3], seed=1))
            pure_red = cascade.classify(cloth(np.full((50, 3), (255, 0, 0)), seed=2))
        assert 0.84 < np.mean([each.status == "accepted" for each in new]) < 0.98
        assert {each.reason for each in pure_red} == {"familiarity"}


def test_a_class_with_no_frames_is_not_shut_out(exported, caplog):
    bundle = calibrate(exported, site(exported, np.arange(150) % 2, seed=0), keep=0.9)
    assert "such as 'blue'" in caplog.text
    assert (
        np.mean([each.label == "blue" for each in vedette.load(bundle.folder).classify(cloth(TINTS[[2] * 50], 1))])
        > 0.7
    )
