"""Made look-alikes: known frames with the object changed into one that no class has.

A network that has only seen unknowns far from its classes calls everything near them known. These lie just outside.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vedette.data import thumbnails
from vedette.data.datasets import Dataset
from vedette.images import Pixels

Picture = NDArray[Any]  # HWC floats, from 0 to 255

_KEPT_SHARE = 0.6
_LEAST_NOVELTY = 0.85  # its distance from any real frame, over its source's distance from its neighbours
_MOST_COMPARED = 8000
_NEIGHBOUR = 20
_THUMBNAIL_PX = 10
_STEP_FRAMES = 1000


def make(known: Dataset, count: int, seed: int) -> tuple[Pixels, NDArray[np.int64]]:
    """Up to `count` frames, and the class that each was made from.

    A change may leave the object as it was (a round one, turned) or make another known class of it (an arrow,
    mirrored). So more are made than are wanted, and those that are most like a real frame are dropped. If that
    is most of them, as with photographs and textures, whose classes have no fixed pose, none is returned.
    """
    rng = np.random.default_rng(seed)
    weights = np.bincount(known.labels)[known.labels] ** -0.5
    sources = rng.choice(len(known), round(count / _KEPT_SHARE), p=weights / weights.sum())
    made = np.empty((len(sources), *known.frames.shape[1:]), np.uint8)
    for row, (source, choice) in enumerate(zip(sources, rng.integers(len(_CHANGES), size=len(sources)), strict=True)):
        made[row] = _CHANGES[choice](known.frames[source].astype(np.float32), rng).clip(0, 255)

    real = _middles(known.frames[:: 1 + len(known) // _MOST_COMPARED])
    neighbour = min(_NEIGHBOUR, len(real))
    novelty = np.empty(len(made))
    for start in range(0, len(made), _STEP_FRAMES):
        part = slice(start, start + _STEP_FRAMES)
        usual = np.partition(_middles(known.frames[sources[part]]) @ real.T, -neighbour)[:, -neighbour]
        novelty[part] = (1 - (_middles(made[part]) @ real.T).max(axis=1)) / (1.01 - usual)
    kept = np.sort(np.argsort(-novelty, kind="stable")[: min(count, (novelty > _LEAST_NOVELTY).sum())])
    kept = kept[: len(kept) if len(kept) >= count / 2 else 0]
    return made[kept], known.labels[sources[kept]]


def _middles(frames: Pixels) -> thumbnails.Vectors:
    _, height, width, _ = frames.shape
    middles = frames[:, height // 5 : height - height // 5, width // 5 : width - width // 5]
    return thumbnails.as_vectors(thumbnails.shrunk(middles, _THUMBNAIL_PX))


def _middle(frame: Picture, rng: Generator) -> Picture:
    """A disc with a soft edge, 1 inside, where a crop has what tells its class."""
    rows, columns = np.linspace(-1, 1, frame.shape[0])[:, None, None], np.linspace(-1, 1, frame.shape[1])[:, None]
    distance = np.hypot(rows - rng.normal(0, 0.05), columns - rng.normal(0, 0.03))
    return (8 * (rng.uniform(0.4, 0.62) - distance) + 0.5).clip(0, 1)


def _turned(frame: Picture, degrees: float) -> Picture:
    height, width, _ = frame.shape
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    return cv2.warpAffine(frame, turn, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT).reshape(frame.shape)


def _mirrored(frame: Picture, rng: Generator) -> Picture:
    return (frame[:, ::-1], frame[::-1], frame[::-1, ::-1])[rng.integers(3)]


def _middle_turned(frame: Picture, rng: Generator) -> Picture:
    return frame + _middle(frame, rng) * (_turned(frame, rng.uniform(50, 310)) - frame)


def _middle_mirrored(frame: Picture, rng: Generator) -> Picture:
    return frame + _middle(frame, rng) * (_mirrored(frame, rng) - frame)


def _middle_warped(frame: Picture, rng: Generator) -> Picture:
    height, width, _ = frame.shape
    drag = cv2.resize(rng.normal(0, 0.075, (5, 5, 2)), (width, height), interpolation=cv2.INTER_CUBIC)
    places = np.dstack(np.meshgrid(range(width), range(height))) + drag * _middle(frame, rng) * (width, height)
    across, down = places.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(frame, across, down, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT).reshape(frame.shape)


def _reoriented(frame: Picture, rng: Generator) -> Picture:
    return _mirrored(frame, rng) if rng.random() < 0.6 else _turned(frame, int(rng.choice([90, 270])))


_CHANGES: list[Callable[[Picture, Generator], Picture]] = [
    _middle_turned,
    _middle_mirrored,
    _middle_warped,
    _reoriented,
]
