"""Fused SSIM on the CPU.

With s = a + b and d = a − b, a window's score needs only the mean μ and variance σ² of each:

    (μs² − μd² + 2·C1) / (μs² + μd² + 2·C1)  ×  (σs² − σd² + 2·C2) / (σs² + σd² + 2·C2)

E[x²] − E[x]² loses too many float32 digits on bright, flat areas, so each pass measures from a tap near its own centre,
and a window's variance is the mean of its rows' variances plus the variance of their means. ssim.cu does the same.

A frame is walked in vertical strips, so the working memory is under 40 kB of stack whatever its size. Channels stay
interleaved: a *value* is one channel of one pixel, and horizontal neighbours are `channels` values apart.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.kernels.lanes import (
    CACHE_LINE_BYTES,
    LANES,
    add_lanes,
    keep_first,
    load,
    load_pixels,
    prefetch,
    splat,
    stack_floats,
    store,
)
from vedette.kernels.numba_cache import compile_cached
from vedette.kernels.window import C1, C2, RADIUS, SIZE, WINDOW, check_shape

_STRIP_VALUES = 128
_LINE_VALUES = _STRIP_VALUES + 32  # its windows reach 30 values further in colour; rounded up to whole vectors
_LINES_FLOATS = 2 * 2 * _LINE_VALUES  # s and d, of this row and the next
_PREFETCH_ROWS = 8  # hardware prefetchers do not follow a walk down a strip

# The ring holds the latest rows' horizontal moments, as one vector of each for every LANES values.
_SUM_MEAN, _SUM_VARIANCE, _DIFFERENCE_MEAN, _DIFFERENCE_VARIANCE = range(0, 4 * LANES, LANES)
_RING_ROWS = 16  # the first power of two that holds a window
_RING_ROW_FLOATS = 4 * _STRIP_VALUES + LANES  # padded, or every row would fall in the same cache sets
_RING_FLOATS = _RING_ROWS * _RING_ROW_FLOATS

# All the windows that the ring holds are scored together, so that they share loads and the tap they measure from.
_BAND_ROWS = _RING_ROWS - SIZE + 1
_ORIGIN_ROW = RADIUS + (_BAND_ROWS - 1) // 2
_BAND_FLOATS = 2 * _BAND_ROWS * LANES  # a mean and a variance for each row
_COLUMN_FLOATS = _RING_ROWS * LANES

_inlined = njit(forceinline=True, error_model="numpy")


def ssim(a: NDArray[np.uint8], b: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The structural similarity of each pair of frames in two uint8 NHWC batches with 1 or 3 channels.

    This is Wang et al. 2004: an 11×11 Gaussian window with σ 1.5, averaged over full windows and over channels.
    It runs on the calling thread and releases the GIL.
    """
    for batch in (a, b):
        if not isinstance(batch, np.ndarray):
            raise InputError(f"SSIM got a {type(batch).__name__}; expected a uint8 NumPy array")
        if batch.dtype != np.uint8:
            raise InputError(f"SSIM got {batch.dtype} pixels; expected uint8")
    if a.shape != b.shape:
        raise InputError(f"SSIM got shapes {a.shape} and {b.shape}; expected two batches of the same shape")
    check_shape(a.shape)
    scores = np.empty(len(a), np.float32)
    _compiled()(a.ravel(), b.ravel(), scores, *a.shape[1:])
    return scores


@functools.cache
def _compiled() -> Callable[..., None]:
    pixels = types.Array(types.uint8, 1, "C", readonly=True)  # writable arrays match too, so one compilation serves
    signature = types.void(pixels, pixels, types.float32[::1], types.intp, types.intp, types.intp)
    return compile_cached(_score_batch, signature, nogil=True, error_model="numpy")


def _score_batch(a: Any, b: Any, scores: Any, height: int, width: int, channels: int) -> None:
    lines = stack_floats(_LINES_FLOATS)
    ring = stack_floats(_RING_FLOATS)
    row_values = width * channels
    windows_per_row = (width - SIZE + 1) * channels
    for frame in range(len(scores)):
        total = 0.0
        for left in range(0, windows_per_row, _STRIP_VALUES):
            windows = min(_STRIP_VALUES, windows_per_row - left)
            top = frame * height * row_values + left
            band_top = 0
            # Reading runs a row ahead, because an unaligned load of values that were only just stored stalls.
            for row in range(-1, height):
                _prefetch_row(a, b, top + (row + _PREFETCH_ROWS) * row_values)
                if row + 1 < height:
                    _read_row(a, b, top + (row + 1) * row_values, windows, lines, row + 1)
                if row >= 0:
                    _filter_row(lines, ring, row, windows, channels)
                if row == min(band_top + _RING_ROWS, height) - 1:
                    total += _score_band(ring, band_top, row + 1 - band_top - (SIZE - 1), windows)
                    band_top += _BAND_ROWS
        scores[frame] = total / (windows_per_row * (height - SIZE + 1))


@_inlined
def _line_start(row: int) -> int:
    return (row & 1) * 2 * _LINE_VALUES


@_inlined
def _ring_start(row: int) -> int:
    return (row & (_RING_ROWS - 1)) * _RING_ROW_FLOATS


@_inlined
def _prefetch_row(a: Any, b: Any, start: int) -> None:
    for x in range(0, _LINE_VALUES + CACHE_LINE_BYTES, CACHE_LINE_BYTES):
        prefetch(a, start + x)
        prefetch(b, start + x)


@_inlined
def _read_row(a: Any, b: Any, start: int, windows: int, lines: Any, row: int) -> None:
    """Whole vectors run on past the end of the row. Those values reach only lanes that `_score_band` discards."""
    sums = _line_start(row)
    differences = sums + _LINE_VALUES
    for x in range(0, windows + _LINE_VALUES - _STRIP_VALUES, LANES):
        if start + x + LANES <= len(a):
            first, second = load_pixels(a, start + x), load_pixels(b, start + x)
            store(lines, sums + x, first + second)
            store(lines, differences + x, first - second)
        else:
            for lane in range(x, x + LANES):
                index = min(start + lane, len(a) - 1)
                lines[sums + lane] = np.float32(a[index]) + np.float32(b[index])
                lines[differences + lane] = np.float32(a[index]) - np.float32(b[index])


@_inlined
def _filter_row(lines: Any, ring: Any, row: int, windows: int, channels: int) -> None:
    for x in range(0, windows, LANES):
        centre = _line_start(row) + x + RADIUS * channels
        target = _ring_start(row) + 4 * x
        mean, variance = _moments_across(lines, centre, channels)
        store(ring, target + _SUM_MEAN, mean)
        store(ring, target + _SUM_VARIANCE, variance)
        mean, variance = _moments_across(lines, centre + _LINE_VALUES, channels)
        store(ring, target + _DIFFERENCE_MEAN, mean)
        store(ring, target + _DIFFERENCE_VARIANCE, variance)


@_inlined
def _score_band(ring: Any, top: int, rows: int, windows: int) -> Any:
    """The summed scores of the strip's windows that start in the `rows` rows from `top`."""
    sums, differences = stack_floats(_BAND_FLOATS), stack_floats(_BAND_FLOATS)
    total = splat(0)
    for x in range(0, windows, LANES):
        _moments_down(ring, top, 4 * x + _SUM_MEAN, 4 * x + _SUM_VARIANCE, sums)
        _moments_down(ring, top, 4 * x + _DIFFERENCE_MEAN, 4 * x + _DIFFERENCE_VARIANCE, differences)
        for row in range(_BAND_ROWS):
            mean, variance = 2 * row * LANES, (2 * row + 1) * LANES
            scores = _window_scores(
                load(sums, mean), load(sums, variance), load(differences, mean), load(differences, variance)
            )
            total = total + keep_first(scores, windows - x if row < rows else 0)
    return add_lanes(total)


@_inlined
def _window_scores(mean_s: Any, variance_s: Any, mean_d: Any, variance_d: Any) -> Any:
    brightness, brightness_gap = mean_s * mean_s + splat(2 * C1), mean_d * mean_d
    contrast = variance_s + splat(2 * C2)
    numerator = (brightness - brightness_gap) * (contrast - variance_d)
    return numerator / ((brightness + brightness_gap) * (contrast + variance_d))


@_inlined
def _moments_across(lines: Any, index: int, step: int) -> tuple[Any, Any]:
    centre = load(lines, index)
    shift = squares = splat(-0.0)  # adding −0 changes nothing, so the compiler drops it
    for tap in range(1, RADIUS + 1):
        weight = splat(WINDOW[RADIUS + tap])
        before, after = load(lines, index - tap * step) - centre, load(lines, index + tap * step) - centre
        shift = shift + weight * (before + after)
        squares = squares + weight * (before * before + after * after)
    return centre + shift, squares - shift * shift


@_inlined
def _moments_down(ring: Any, top: int, means: int, variances: int, band: Any) -> None:
    """The loops have fixed lengths, so the compiler unrolls them and keeps these arrays in registers."""
    offsets, squares = stack_floats(_COLUMN_FLOATS), stack_floats(_COLUMN_FLOATS)
    origin = load(ring, _ring_start(top + _ORIGIN_ROW) + means)
    for row in range(_RING_ROWS):
        offset = load(ring, _ring_start(top + row) + means) - origin
        store(offsets, row * LANES, offset)
        store(squares, row * LANES, offset * offset + load(ring, _ring_start(top + row) + variances))
    for row in range(_BAND_ROWS):
        shift = _weighted_mean(offsets, row + RADIUS)
        store(band, 2 * row * LANES, origin + shift)
        store(band, (2 * row + 1) * LANES, _weighted_mean(squares, row + RADIUS) - shift * shift)


@_inlined
def _weighted_mean(column: Any, centre: int) -> Any:
    total = splat(-0.0)
    for tap in range(RADIUS, 0, -1):  # small terms first, to round less
        pair = load(column, (centre - tap) * LANES) + load(column, (centre + tap) * LANES)
        total = total + splat(WINDOW[RADIUS + tap]) * pair
    return total + splat(WINDOW[RADIUS]) * load(column, centre * LANES)
