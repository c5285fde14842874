"""Which CUDA kernels to launch, on what grid and with what arguments. Nothing here needs a GPU or PyCUDA."""

import math
from pathlib import Path
from typing import NamedTuple

from vedette.kernels.window import C1, C2, RADIUS, SIZE, WINDOW, check_shape

BatchShape = tuple[int, int, int, int]  # frames, height, width, channels

_WARP_THREADS = 32
_MAX_SSIM_THREADS = 128
_MAX_BAND_ROWS = 23  # windows down a tile: 33 rows of pixels, three full turns of the kernel's loop
_MAX_GATHER_THREADS = 256
_MAX_GATHER_PIECES = 1024  # enough blocks for one large row to fill a GPU
_SCORE_BYTES = 4

SOURCE_FOLDER = Path(__file__).parent

MACRO_OPTIONS = (
    *(f"-DWEIGHT_{distance}={weight!r}f" for distance, weight in enumerate(WINDOW[RADIUS:])),
    f"-DC1={C1!r}f",
    f"-DC2={C2!r}f",
    f"-DMAX_SSIM_THREADS={_MAX_SSIM_THREADS}",
)

# The kernels of each source file, and their parameters as `struct` formats.
KERNELS = {
    "ssim.cu": {"ssim_gray_tiles": "PPPiiif", "ssim_color_tiles": "PPPiiif", "ssim_add_tiles": "PPif"},
    "gather.cu": {"gather_16": "PPPq", "gather_4": "PPPq", "gather_1": "PPPq"},
}


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[float, ...]


class _Tiling(NamedTuple):
    strips: int
    threads: int
    bands: int
    band_rows: int


def ssim_scratch_bytes(shape: BatchShape) -> int:
    """Enough for this batch or any with fewer frames. Never zero, because CUDA refuses an empty allocation."""
    tiling = _tiling(shape)
    return max(shape[0], 1) * tiling.strips * tiling.bands * _SCORE_BYTES


def ssim_launches(first: int, second: int, scores: int, scratch: int, shape: BatchShape) -> list[Launch]:
    """One launch if a frame fits in a tile. Otherwise a second one adds up the tiles, which wait in `scratch`."""
    strips, threads, bands, band_rows = _tiling(shape)
    frames, height, width, channels = shape
    if frames == 0:
        return []
    kernel = "ssim_gray_tiles" if channels == 1 else "ssim_color_tiles"
    grid, block = (frames, strips, bands), (threads, 1, 1)
    windows = float((height - SIZE + 1) * (width - SIZE + 1) * channels)
    tiles = strips * bands
    if tiles == 1:
        return [Launch(kernel, grid, block, (first, second, scores, height, width, band_rows, windows))]
    adding_block = (_whole_warps(min(tiles, _MAX_SSIM_THREADS)), 1, 1)
    return [
        Launch(kernel, grid, block, (first, second, scratch, height, width, band_rows, 1.0)),
        Launch("ssim_add_tiles", (frames, 1, 1), adding_block, (scratch, scores, tiles, windows)),
    ]


def gather_launches(source: int, rows: int, target: int, row_count: int, row_bytes: int) -> list[Launch]:
    """Copies in the widest word to which every row of both buffers is aligned."""
    if row_count == 0 or row_bytes == 0:
        return []
    word_bytes = next(size for size in (16, 4, 1) if (source | target | row_bytes) % size == 0)
    row_words = row_bytes // word_bytes
    threads = _whole_warps(min(row_words, _MAX_GATHER_THREADS))
    grid = (row_count, min(math.ceil(row_words / threads), _MAX_GATHER_PIECES), 1)
    return [Launch(f"gather_{word_bytes}", grid, (threads, 1, 1), (source, rows, target, row_words))]


def _tiling(shape: BatchShape) -> _Tiling:
    """Near-equal tiles. The batch size has no say, so a frame's sums run in the same order in any batch."""
    check_shape(shape)
    _, height, width, channels = shape
    across, down = (width - SIZE + 1) * channels, height - SIZE + 1
    strips, bands = math.ceil(across / _MAX_SSIM_THREADS), math.ceil(down / _MAX_BAND_ROWS)
    return _Tiling(strips, _whole_warps(math.ceil(across / strips)), bands, math.ceil(down / bands))


def _whole_warps(threads: int) -> int:
    return math.ceil(threads / _WARP_THREADS) * _WARP_THREADS
