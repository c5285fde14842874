"""Samples of any depth, with or without alpha, as uint8."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 8192 * 8192
MAX_SIDE = 65_535  # resizing takes tens of bytes for each column, and a strip is at least a row

_TWELVE_BITS = 1 << 12
_STRIP_PIXELS = 1 << 16


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"got an image of {width}×{height}; expected at most {MAX_PIXELS:,} pixels, and {MAX_SIDE:,} a side"
        )


def in_strips(height: int, width: int, convert: Callable[[int, int], Pixels]) -> Pixels:
    """Joins `convert(top, bottom)` of an even number of rows at a time, so that its temporaries stay small."""
    step = 2 * max(1, _STRIP_PIXELS // (2 * width))
    first = convert(0, min(step, height))
    if step >= height:
        return first
    whole = np.empty((height, *first.shape[1:]), np.uint8)
    whole[:step] = first
    for top in range(step, height, step):
        whole[top : top + step] = convert(top, min(top + step, height))
    return whole


def with_channels(image: NDArray[Any]) -> NDArray[Any]:
    pixels = image[..., None] if image.ndim == 2 else image
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or pixels.size == 0:
        raise InputError(f"got an image of shape {image.shape}; expected height × width × 1, 3 or 4 channels")
    return pixels


def to_uint8(image: NDArray[Any], bits: int | None = None) -> Pixels:
    """HWC with one or three channels. Deeper samples are scaled, never clipped, and alpha is laid over white."""
    pixels = with_channels(image)
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return pixels
    return in_strips(len(pixels), pixels.shape[1], lambda top, bottom: _over_white(scale(pixels[top:bottom], bits)))


def scale(samples: NDArray[Any], bits: int | None) -> Pixels:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.name == "uint16":
        return np.rint(samples.astype(np.float32) / np.float32((2 ** (bits or 16) - 1) / 255)).astype(np.uint8)
    if samples.dtype.kind != "f":
        raise InputError(f"got {samples.dtype} pixels; expected uint8, uint16, or floats from 0 to 1")
    lowest, highest = samples.min(), samples.max()
    if not 0 <= lowest <= highest <= 1:
        raise InputError(f"got {samples.dtype} pixels from {lowest:g} to {highest:g}; expected floats from 0 to 1")
    return np.rint(samples.astype(np.float32) * 255).astype(np.uint8)


def check_depth(samples: NDArray[Any], bits: int | None) -> None:
    """Of a whole picture, since a crop of it may well be dark."""
    if samples.dtype.char != "H":
        if bits is not None and (bits != 8 or samples.dtype != np.uint8):
            raise InputError(f"got {bits} bits for {samples.dtype} pixels; expected uint16, with one sample in each")
    elif bits is None:
        if 0 < samples.max() < _TWELVE_BITS:
            raise InputError(
                f"got 16-bit samples that are all below {_TWELVE_BITS}, so a dark picture or one of fewer bits; "
                "expected the frame to state its `bits` (such as 10, 12 or 16), or samples scaled to fill 8 or 16 bits"
            )
    elif bits < 16 and (highest := int(samples.max())) >> bits:
        raise InputError(f"got a sample of {highest}; expected at most {2**bits - 1} for {bits} bits")


def _over_white(pixels: Pixels) -> Pixels:
    if pixels.shape[2] in (1, 3):
        return pixels
    *colors, alpha = cv2.split(pixels)
    if alpha.min() == 255:  # as a camera's or a screen's is
        return np.atleast_3d(cv2.merge(colors))
    opacity = alpha[..., None].astype(np.uint16)
    return (255 - ((255 - pixels[..., :-1]) * opacity + 127) // 255).astype(np.uint8)
