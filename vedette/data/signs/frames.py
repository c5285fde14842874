"""Batches of rendered frames."""

import operator
from collections.abc import Sequence
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.data.signs.camera import photograph
from vedette.data.signs.catalogue import DRAWINGS
from vedette.data.signs.scene import empty_scene, sign_scene


def render(
    names: Sequence[str], per_class: int, seed: int, size_px: int = 32
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Render `per_class` frames of each named sign: RGB NHWC images, and their indices into `names`.

    The classes take turns, so any prefix is balanced. A sign's frames depend on the seed and not on the other names.
    """
    if isinstance(names, str):
        raise TypeError(f"names must be a sequence of sign names, not the single string {names!r}")
    if missing := [name for name in names if name not in DRAWINGS]:
        raise ValueError(f"no drawing of {missing}; choose from {list(DRAWINGS)}")
    if per_class < 0:
        raise ValueError(f"per_class must not be negative, got {per_class}")
    images = _blank_frames(len(names) * per_class, size_px)
    for label, name in enumerate(names):
        rng = Random(f"{name} {operator.index(seed)}")
        for image in images[label :: len(names)]:
            crop_px, sign_share = _framing(rng, size_px)
            image[:] = _resize(photograph(rng, sign_scene(rng, name, crop_px, sign_share)), size_px)
    return images, np.tile(np.arange(len(names), dtype=np.int64), per_class)


def render_backgrounds(count: int, seed: int, size_px: int = 32) -> NDArray[np.uint8]:
    """Render roadside scenes with no sign, as RGB NHWC images, through the same camera as `render`."""
    if count < 0:
        raise ValueError(f"count must not be negative, got {count}")
    images = _blank_frames(count, size_px)
    rng = Random(f"background {operator.index(seed)}")
    for image in images:
        crop_px, _ = _framing(rng, size_px)
        image[:] = _resize(photograph(rng, empty_scene(rng, crop_px)), size_px)
    return images


def _blank_frames(count: int, size_px: int) -> NDArray[np.uint8]:
    if size_px < 1:
        raise ValueError(f"size_px must be positive, got {size_px}")
    return np.empty((count, size_px, size_px, 3), np.uint8)


def _framing(rng: Random, size_px: int) -> tuple[int, float]:
    """A crop's side on the sensor, and the share of it that the sign spans.

    GTSRB's margin is a tenth of the sign but at least five pixels, so far signs are both coarser and smaller in frame.
    """
    crop_px = 26 + 50 * rng.random() ** 1.6
    sign_share = min(1 - 10.5 / crop_px, 0.83) * rng.uniform(0.96, 1.05)
    return round(crop_px * max(1, size_px / 32)), sign_share


def _resize(crop: NDArray[np.uint8], size_px: int) -> NDArray[np.uint8]:
    """Bilinear with no prefilter, as real frames are resized: the aliasing is part of their look."""
    return np.asarray(cv2.resize(crop, (size_px, size_px), interpolation=cv2.INTER_LINEAR), np.uint8)
