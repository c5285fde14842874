"""Packed and planar YUV as RGB. OpenCV's own conversions know only one matrix and range."""

from functools import cache
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.images.resizing import Box, in_steps, reduced
from vedette.images.samples import Pixels, in_strips, scale

Range = Literal["limited", "full"]
Matrix = Literal["bt601", "bt709", "bt2020"]

_RED_AND_BLUE_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
_PACKED = {"yuyv": (0, 1, 3), "uyvy": (1, 0, 2), "yvyu": (0, 3, 1)}  # the first Y, the U and the V among four samples
_PLANAR = {"nv12": 2, "nv21": 2, "i420": 2, "yv12": 2, "nv16": 1, "i422": 1}  # rows of Y to a row of U and V
FFMPEG_MATRICES: dict[Matrix, int] = {"bt601": 5, "bt709": 1, "bt2020": 9}  # its AVColorSpace
FFMPEG_FULL_RANGE = 2
_FFMPEG_BLOCK_PIXELS = 16

YUV_COLORS = frozenset({*_PACKED, *_PLANAR})


def picture_height(rows: int, layout: str) -> int:
    """A planar layout keeps its colour in further rows."""
    return rows * _PLANAR[layout] // (_PLANAR[layout] + 1) if layout in _PLANAR else rows


def planes(samples: NDArray[Any], layout: str) -> list[NDArray[Any]]:
    """Views of Y, U and V."""
    return _packed_planes(samples, layout) if layout in _PACKED else _planar_planes(samples, layout)


def part_to_rgb(whole: list[NDArray[Any]], box: Box, bits: int | None, span: Range, matrix: Matrix) -> Pixels:
    """The pixels that converting the whole picture would give there."""
    (x, y, width, height), shared_rows = box, len(whole[0]) // len(whole[1])
    left, right, top, bottom = x // 2, -(-(x + width) // 2), y // shared_rows, -(-(y + height) // shared_rows)
    luma = whole[0][top * shared_rows : bottom * shared_rows, 2 * left : 2 * right]
    pixels = _to_rgb(luma, whole[1][top:bottom, left:right], whole[2][top:bottom, left:right], bits, span, matrix)
    return pixels[y % shared_rows :, x % 2 :][:height, :width]


def part_to_bgr_by_ffmpeg(whole: list[NDArray[Any]], box: Box, span: Range, matrix: Matrix) -> Any:
    """What FFmpeg gives there for the whole picture. It picks its code by the width, so only whole blocks go."""
    import av  # which is slow

    (x, y, width, height), (rows, columns), block = box, whole[0].shape, _FFMPEG_BLOCK_PIXELS
    left, right = x - x % block, x + width + (columns - x - width) % block
    if right - left < block:
        left, right = max(0, left - block), min(columns, right + block)
    top, bottom = y - y % 2, y + height + (y + height) % 2
    frame = av.VideoFrame(right - left, bottom - top, "yuv422p" if len(whole[1]) == rows else "yuv420p")
    frame.colorspace, frame.color_range = FFMPEG_MATRICES[matrix], FFMPEG_FULL_RANGE if span == "full" else 1
    for source, target in zip(whole, planes_of_video(frame), strict=True):
        down, across = rows // len(source), columns // source.shape[1]
        target[:] = source[top // down : bottom // down, left // across : right // across]
    return frame.reformat(format="bgr24", threads=1).to_ndarray()[y - top :, x - left :][:height, :width]


def planes_of_video(frame: Any) -> list[Pixels]:
    """Views of a PyAV frame's 8-bit planes."""
    return [np.ndarray((each.height, each.width), np.uint8, each, 0, (each.line_size, 1)) for each in frame.planes]


def reduced_to_rgb(whole: list[NDArray[Any]], divisor: int, span: Range, matrix: Matrix) -> Any:
    """Shrinks the planes first, which leaves few pixels to convert."""
    size = reduced((whole[0].shape[1], len(whole[0])), divisor)
    return cv2.transform(cv2.merge([in_steps(plane, size) for plane in whole]), _transform(span, matrix))


def _to_rgb(luma: Any, blue: Any, red: Any, bits: int | None, span: Range, matrix: Matrix) -> Pixels:
    shared_rows, width, transform = len(luma) // len(blue), luma.shape[1], _transform(span, matrix)

    def convert(top: int, bottom: int) -> Any:
        rows, size = slice(top // shared_rows, bottom // shared_rows), (width, bottom - top)
        chroma = [cv2.resize(scale(plane[rows], bits), size, interpolation=cv2.INTER_NEAREST) for plane in (blue, red)]
        return cv2.transform(cv2.merge([scale(luma[top:bottom], bits), *chroma]), transform)

    return in_strips(len(luma), width, convert)


def _packed_planes(samples: NDArray[Any], layout: str) -> list[NDArray[Any]]:
    height, width, channels = samples.shape
    if channels != 2 or width % 2:
        raise InputError(f"got {layout} of shape {samples.shape}; expected [height, width, 2], with an even width")
    rows, (luma, blue, red) = samples.reshape(height, -1), _PACKED[layout]
    return [rows[:, luma::2], rows[:, blue::4], rows[:, red::4]]


def _planar_planes(samples: NDArray[Any], layout: str) -> list[NDArray[Any]]:
    (rows, width, channels), shared_rows = samples.shape, _PLANAR[layout]
    chroma_rows, rest = divmod(rows, shared_rows + 1)
    if channels != 1 or width % 2 or rest:
        expected = "[height × 3 / 2, width], both even" if shared_rows == 2 else "[height × 2, width], an even width"
        raise InputError(f"got {layout} of shape {samples.shape}; expected {expected}")
    luma, chroma = samples[:-chroma_rows, :, 0], samples[-chroma_rows:, :, 0]
    first, second = (chroma[:, ::2], chroma[:, 1::2]) if layout.startswith("nv") else chroma.reshape(2, chroma_rows, -1)
    return [luma, second, first] if layout in ("nv21", "yv12") else [luma, first, second]


@cache
def _transform(span: Range, matrix: Matrix) -> NDArray[np.float64]:
    """From (Y, U, V, 1) to (R, G, B)."""
    red, blue = _RED_AND_BLUE_WEIGHTS[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    from_rgb = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    black, luma_levels, chroma_levels = (16, 219, 224) if span == "limited" else (0, 255, 255)
    gains = np.linalg.inv(from_rgb) * 255 / [luma_levels, chroma_levels, chroma_levels]
    return np.column_stack([gains, -gains @ [black, 128, 128]])
