"""Known frames as a broken camera sends them. Too little is left to label, and a network would guess."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vedette.images import Pixels

Fault = Callable[[Pixels, Generator], NDArray[Any]]

_LEAST_SWAP_SHARE = 0.25  # of the frame's brightness: with less between red and blue, a swap changes nothing


def out_of_focus(frame: Pixels, rng: Generator) -> NDArray[Any]:
    sigma_px = rng.uniform(0.08, 0.2) * min(frame.shape[:2])
    return cv2.GaussianBlur(frame, (0, 0), sigma_px)


def channels_swapped(frame: Pixels, rng: Generator) -> NDArray[Any]:
    """BGR sent as RGB. A frame with too little colour to show that goes out of focus instead."""
    swapped = frame[..., ::-1]
    change = np.quantile(np.abs(swapped[..., 0].astype(np.int16) - frame[..., 0]), 0.85)
    return swapped if change > _LEAST_SWAP_SHARE * frame.mean() else out_of_focus(frame, rng)


def torn(frame: Pixels, rng: Generator) -> NDArray[Any]:
    """Bands that slipped sideways, as when sync or packets are lost."""
    height, width, _ = frame.shape
    edges = np.sort(rng.integers(height // 4, height - height // 4, rng.integers(1, 4)))
    first, *rest = np.split(frame, edges)
    return np.concatenate([first, *(np.roll(band, int(rng.uniform(0.2, 0.8) * width), axis=1) for band in rest)])


def partly_missing(frame: Pixels, rng: Generator) -> NDArray[Any]:
    """Half or more is black, grey, green or the last row over again, as decoders fill what never came."""
    turns = rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])
    result = np.rot90(frame, turns).copy()
    edge = int(rng.uniform(0.25, 0.55) * len(result))
    green = np.array([0, 135, 0])[: frame.shape[2]]
    result[edge:] = (0, 128, green, result[edge])[rng.integers(4)]
    return np.rot90(result, -turns)


FAULTS: list[Fault] = [out_of_focus, channels_swapped, torn, partly_missing]


def make(known: Pixels, count: int, seed: int, kinds: Sequence[Fault] = FAULTS) -> Pixels:
    rng = np.random.default_rng(seed)
    frames = np.empty((count, *known.shape[1:]), np.uint8)
    for row, source in enumerate(rng.choice(len(known), count, replace=count > len(known))):
        frames[row] = kinds[row % len(kinds)](known[source], rng).reshape(known.shape[1:])
    return frames
