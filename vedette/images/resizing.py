"""Which part of a picture a frame shows, and the ways to bring that part to size."""

import math
from collections.abc import Callable
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from vedette.images.samples import Pixels, in_strips

ResizeMethod = Literal["fast", "area", "linear", "bilinear", "bicubic"]
"""`fast` averages as `area` does, in steps that cost far less on camera-sized frames. `area` and `linear` are OpenCV's.
`bilinear` and `bicubic` are Pillow's, which antialias: timm, torchvision and transformers use these."""

Framing = Literal["stretch", "crop", "letterbox"]
"""What becomes of a picture of another shape: it is squeezed, its middle fills the frame, or it gets grey bars."""

Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # x, y, width, height
Window = tuple[float, float, float, float]  # left, top, right, bottom
Reduction = Callable[[Size], int]
"""For a picture's size, the power of two by which a decoder may divide its sides."""

_BAR_LEVEL = 114  # YOLO's
_LEAST_ROUNDED_SIDE = 128
_OPENCV = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR}
_PILLOW = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def place(picture: Size, frame: Size, framing: Framing, crop_share: float) -> tuple[Window, Size]:
    """The part of the picture that shows, and its size in the frame. It rounds as timm does."""
    (width, height), (frame_width, frame_height) = picture, frame
    if framing == "stretch" and crop_share == 1:
        return (0, 0, width, height), frame
    across, down = (math.floor(side / crop_share + 1e-9) for side in frame)
    if framing != "stretch":
        whole: Any = int if framing == "crop" and across == down else round
        if (width * down > height * across) == (framing == "crop"):
            across = max(1, whole(width * down / height))
        else:
            down = max(1, whole(height * across / width))
    shown = min(across, frame_width), min(down, frame_height)
    left, top = round((across - shown[0]) / 2), round((down - shown[1]) / 2)
    right, bottom = left + shown[0], top + shown[1]
    return (left * width / across, top * height / down, right * width / across, bottom * height / down), shown


def resize(pixels: Pixels, window: Window, size: Size, method: ResizeMethod) -> Any:
    if method in _PILLOW:
        return _as_pillow_does(pixels, window, size, _PILLOW[method])
    left, top, right, bottom = window
    part = pixels[_whole_pixels(top, bottom), _whole_pixels(left, right)]
    return in_steps(part, size) if method == "fast" else cv2.resize(part, size, interpolation=_OPENCV[method])


def largest_divisor(picture: Size, window: Window, size: Size) -> int:
    """Of those that libjpeg has, and that leave enough pixels."""
    left, top, right, bottom = window
    spare = min((right - left) / size[0], (bottom - top) / size[1])
    for divisor in 8, 4, 2:
        if divisor <= spare and all(_divides(side, divisor) for side in picture):
            return divisor
    return 1


def reduced(size: Size, divisor: int) -> Size:
    return (size[0] + divisor // 2) // divisor, (size[1] + divisor // 2) // divisor


def with_bars(pixels: Any, frame: Size) -> Any:
    across, down = frame[0] - pixels.shape[1], frame[1] - pixels.shape[0]
    bars = down // 2, down - down // 2, across // 2, across - across // 2
    return cv2.copyMakeBorder(pixels, *bars, cv2.BORDER_CONSTANT, value=[_BAR_LEVEL] * 3) if across or down else pixels


def in_steps(pixels: Any, size: Size) -> Any:
    """The `fast` method. OpenCV halves a picture over ten times as fast as it averages by any other factor.

    Its linear interpolation is quick too, and passes over no pixel while it shrinks by two at most.
    """
    width, height = size
    while _halves(pixels.shape[1], width) and _halves(pixels.shape[0], height):
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = cv2.resize(pixels[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    rows, columns = pixels.shape[:2]
    if columns > 4 * width or rows > 4 * height:
        pixels = cv2.resize(pixels, (min(columns, width), min(rows, height)), interpolation=cv2.INTER_AREA)
    elif columns > 2 * width or rows > 2 * height:
        pixels = cv2.resize(pixels, (2 * width, 2 * height))
    return cv2.resize(pixels, size)


def _halves(side: int, wanted: int) -> bool:
    return side >= 2 * wanted and _divides(side, 2)


def _divides(side: int, divisor: int) -> bool:
    """Rounding a short side would visibly shift the picture."""
    return side % divisor == 0 or side > _LEAST_ROUNDED_SIDE * divisor


def _whole_pixels(start: float, end: float) -> slice:
    return slice(round(start), round(end)) if end - start >= 2 else slice(int(start), math.ceil(end))


def _as_pillow_does(pixels: Pixels, window: Window, size: Size, kernel: Image.Resampling) -> Any:
    """Its two passes, the first a strip at a time, since Pillow would copy the whole picture twice.

    Some releases of Pillow swap them for a tall picture, which moves its pixels by about a grey level.
    """
    left, top, right, bottom = window

    def once(rows: Any, to: Size, box: Window) -> Pixels:
        return np.asarray(Image.fromarray(rows[..., 0] if rows.shape[2:] == (1,) else rows).resize(to, kernel, box))

    def narrowed(first: int, end: int) -> Pixels:
        return once(pixels[first:end], (size[0], end - first), (left, 0, right, end - first))

    narrow = in_strips(len(pixels), max(size[0], pixels.shape[1]), narrowed)
    return once(narrow, size, (0, top, size[0], bottom)).copy()  # Pillow's arrays are read-only
