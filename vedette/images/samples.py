"""Samples of any depth, with or without alpha, as uint8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 8192 * 8192


def to_uint8(image: NDArray[Any]) -> Pixels:
    """HWC with one or three channels. Deeper samples are scaled, never clipped, and alpha is laid over white."""
    pixels = image[..., None] if image.ndim == 2 else image
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or pixels.size == 0:
        raise InputError(f"got an image of shape {image.shape}; expected height × width × 1, 3 or 4 channels")
    if pixels.dtype != np.uint8:
        pixels = _scale_to_uint8(pixels)
    if pixels.shape[2] in (2, 4):
        opacity = pixels[..., -1:].astype(np.uint16)
        pixels = (255 - ((255 - pixels[..., :-1]) * opacity + 127) // 255).astype(np.uint8)
    return pixels


def _scale_to_uint8(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype.name == "uint16":
        return np.rint(pixels.astype(np.float32) / 257).astype(np.uint8)
    if pixels.dtype.kind != "f":
        raise InputError(f"got {pixels.dtype} pixels; expected uint8, uint16, or floats from 0 to 1")
    lowest, highest = pixels.min(), pixels.max()
    if not 0 <= lowest <= highest <= 1:
        raise InputError(f"got {pixels.dtype} pixels from {lowest:g} to {highest:g}; expected floats from 0 to 1")
    return np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"got an image of {width}×{height}; expected at most {MAX_PIXELS:,} pixels")
