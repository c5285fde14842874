"""Fused SSIM on the CPU.

With s = a + b and d = a − b, a window's score needs only the mean μ and variance σ² of each:

    (μs² − μd² + 2·C1) / (μs² + μd² + 2·C1)  ×  (σs² − σd² + 2·C2) / (σs² + σd² + 2·C2)

E[x²] − E[x]² loses too many float32 digits on bright, flat areas, so each pass measures from its own centre tap, and a
window's variance is the mean of its rows' variances plus the variance of their means. ssim.cu does the same.

A frame is walked in vertical strips, so the working memory is 35 kB of stack whatever its size. Channels stay
interleaved: a *value* is one channel of one pixel, and horizontal neighbours are `channels` values apart.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.kernels.lanes import LANES, add_lanes, keep_first, load, load_pixels, splat, stack_floats, store
from vedette.kernels.window import C1, C2, RADIUS, SIZE, WINDOW, check_shape

_STRIP_VALUES = 8 * LANES
_LINE_VALUES = _STRIP_VALUES + 2 * LANES  # a strip, and the 30 further values that its windows reach in colour
_LINES_FLOATS = 2 * 2 * _LINE_VALUES  # s and d, of this row and the next

# The ring holds the latest rows' horizontal moments, as one vector of each for every LANES values.
_SUM_MEAN, _SUM_VARIANCE, _DIFFERENCE_MEAN, _DIFFERENCE_VARIANCE = range(0, 4 * LANES, LANES)
_RING_ROWS = 16  # the first power of two that holds a window
_RING_ROW_FLOATS = 4 * _STRIP_VALUES + LANES  # padded, or every row would fall in the same cache sets
_RING_FLOATS = _RING_ROWS * _RING_ROW_FLOATS

_inlined = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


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
    compile_with = functools.partial(njit, signature, nogil=True, error_model="numpy")
    try:
        return compile_with(cache=True)(_score_batch)
    except (RuntimeError, OSError):  # nowhere to keep the cache: a read-only install and home, or a full disk
        return compile_with(cache=False)(_score_batch)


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
            # Reading runs a row ahead, because an unaligned load of values that were only just stored stalls.
            for row in range(-1, height):
                if row + 1 < height:
                    _read_row(a, b, top + (row + 1) * row_values, windows, lines, row + 1)
                if row >= 0:
                    _filter_row(lines, ring, row, windows, channels)
                if row >= SIZE - 1:
                    total += _score_row(ring, row - RADIUS, windows)
        scores[frame] = total / (windows_per_row * (height - SIZE + 1))


@_inlined
def _line_start(row: int) -> int:
    return (row & 1) * 2 * _LINE_VALUES


@_inlined
def _ring_start(row: int) -> int:
    return (row & (_RING_ROWS - 1)) * _RING_ROW_FLOATS


@_inlined
def _read_row(a: Any, b: Any, start: int, windows: int, lines: Any, row: int) -> None:
    """Whole vectors run on past the end of the row. Those values reach only lanes that `_score_row` discards."""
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
def _score_row(ring: Any, row: int, windows: int) -> Any:
    """The summed scores of the strip's windows that are centred on this row."""
    total = splat(0)
    for x in range(0, windows, LANES):
        mean_s, variance_s = _moments_down(ring, row, 4 * x + _SUM_MEAN, 4 * x + _SUM_VARIANCE)
        mean_d, variance_d = _moments_down(ring, row, 4 * x + _DIFFERENCE_MEAN, 4 * x + _DIFFERENCE_VARIANCE)
        brightness, brightness_gap = mean_s * mean_s + splat(2 * C1), mean_d * mean_d
        contrast = variance_s + splat(2 * C2)
        numerator = (brightness - brightness_gap) * (contrast - variance_d)
        denominator = (brightness + brightness_gap) * (contrast + variance_d)
        total = total + keep_first(numerator / denominator, windows - x)
    return add_lanes(total)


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
def _moments_down(ring: Any, row: int, means: int, variances: int) -> tuple[Any, Any]:
    centre = load(ring, _ring_start(row) + means)
    shift = splat(-0.0)
    squares = splat(WINDOW[RADIUS]) * load(ring, _ring_start(row) + variances)
    for tap in range(1, RADIUS + 1):
        weight = splat(WINDOW[RADIUS + tap])
        up, down = _ring_start(row - tap), _ring_start(row + tap)
        above, below = load(ring, up + means) - centre, load(ring, down + means) - centre
        shift = shift + weight * (above + below)
        spread = (above * above + load(ring, up + variances)) + (below * below + load(ring, down + variances))
        squares = squares + weight * spread
    return centre + shift, squares - shift * shift
