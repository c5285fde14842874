from dataclasses import replace

import cv2
import numpy as np
from skimage import data as samples

from vedette.data import copies
from vedette.data.datasets import Dataset


def photos(count, rng):
    """Crops of scikit-image's photographs, far enough apart to be different pictures."""
    sources = samples.astronaut(), samples.chelsea(), samples.coffee()
    crops = [
        each[y : y + 72, x : x + 72]
        for each in sources
        for y in range(0, len(each) - 72, 72)
        for x in range(0, 370, 72)
    ]
    detailed = sorted(crops, key=lambda crop: -crop.std(axis=(0, 1)).sum())[:count]
    return np.array(detailed)[rng.permutation(count)]


def as_set(frames, labels=None):
    return Dataset(
        None, frames, np.zeros(len(frames), int) if labels is None else labels, ["a", "b"], np.arange(len(frames))
    )


def augmented(frame, rng):
    turn = cv2.getRotationMatrix2D((36, 36), rng.uniform(-12, 12), rng.uniform(1, 1.15))
    moved = cv2.warpAffine(frame, turn, (72, 72))[:, :: rng.choice([1, -1])]
    return (moved * rng.uniform(0.8, 1.2) + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)


def share_of_pairs_together(groups, pairs):
    return (groups[:, None] == groups)[pairs & ~np.eye(len(groups), dtype=bool)].mean()


def test_augmented_exports_are_grouped_in_any_order_and_other_pictures_are_not():
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.repeat(np.arange(60), 4))
    originals = photos(60, rng)
    groups = copies.grouped(as_set(np.array([augmented(originals[source], rng) for source in sources]))).groups
    is_same = sources[:, None] == sources
    assert share_of_pairs_together(groups, is_same) > 0.95
    assert share_of_pairs_together(groups, ~is_same) < 0.02


def test_the_frames_of_a_slow_pan_are_grouped():
    scenes = [(y, x) for y in range(0, 400, 100) for x in range(0, 400, 100)]
    frames = np.array(
        [samples.astronaut()[y : y + 72, x + step : x + step + 72] for y, x in scenes for step in range(0, 16, 2)]
    )
    groups = copies.grouped(as_set(frames)).groups.reshape(len(scenes), -1)
    assert (groups[:, 1:] == groups[:, :-1]).mean() > 0.95
    assert len(np.unique(groups)) >= 12


def test_exact_copies_are_found_however_many_and_however_far_apart(monkeypatch):
    monkeypatch.setattr(copies, "_BLOCK_FRAMES", 300)
    frames = np.tile(photos(20, np.random.default_rng(1)), (50, 1, 1, 1))
    groups = copies.grouped(as_set(frames)).groups.reshape(50, 20)
    assert (groups == groups[0]).all()


def test_given_groups_and_classes_stand():
    frames = np.tile(photos(20, np.random.default_rng(2)), (2, 1, 1, 1))
    data = replace(as_set(frames, np.arange(40) // 20), groups=np.arange(40) // 2)
    assert np.array_equal(copies.grouped(data).groups, data.groups)


def test_new_exposures_of_similar_scenes_are_not_copies():
    """As radar chips from a turntable are: alike as thumbnails, each with a speckle of its own."""
    rng = np.random.default_rng(0)
    hulls = [cv2.ellipse(np.full((64, 64), 40.0), (32, 32), (22, 7), angle, 0, 360, 130, -1) for angle in range(180)]
    speckle = rng.rayleigh(0.8, (180, 32, 32)).repeat(2, 1).repeat(2, 2)
    frames = (np.array(hulls) * speckle).clip(0, 255).astype(np.uint8)[..., None]
    assert len(np.unique(copies.grouped(as_set(frames)).groups)) > 150
