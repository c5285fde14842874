"""Frames as short unit vectors, whose dot product says how alike two pictures are, whatever their exposure."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


def shrunk(frames: Iterable[NDArray[Any]], side_px: int) -> NDArray[np.float32]:
    """[frames, side, side, channels], with the shadows lifted."""
    small = [cv2.resize(frame, (side_px, side_px), interpolation=cv2.INTER_AREA) for frame in frames]
    return np.sqrt(np.array(small, np.float32).reshape(len(small), side_px, side_px, -1) + 1)


def as_vectors(pictures: NDArray[np.float32]) -> Vectors:
    """Zero for a flat picture."""
    flat = pictures.reshape(len(pictures), -1)
    centred = flat - flat.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-2)
