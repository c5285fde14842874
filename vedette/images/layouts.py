"""Raw pixels, as cameras lay them out."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.images import yuv
from vedette.images.resizing import Box, Reduction
from vedette.images.samples import Pixels, check_depth, in_strips, to_uint8, with_channels

PlainColor = Literal["rgb", "bgr", "gray"]
Color = Literal[
    "rgb", "bgr", "gray",
    "rgba", "bgra", "graya", "rgbx", "bgrx", "xrgb", "xbgr",
    "yuyv", "uyvy", "yvyu", "nv12", "nv21", "i420", "yv12", "nv16", "i422",
    "bayer_rggb", "bayer_bggr", "bayer_grbg", "bayer_gbrg",
]  # fmt: skip

COLORS = get_args(Color)
PLAIN_COLORS = get_args(PlainColor)
# Ours, like a sensor's data sheet, name the first two rows. OpenCV's name the second row from its second column.
_MOSAICS = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
}
_CHANNELS: dict[str, tuple[int, slice, PlainColor]] = {  # how many there are, which count, and in what order
    "rgba": (4, slice(4), "rgb"),
    "bgra": (4, slice(4), "bgr"),
    "graya": (2, slice(2), "gray"),
    "rgbx": (4, slice(3), "rgb"),
    "bgrx": (4, slice(3), "bgr"),
    "xrgb": (4, slice(1, 4), "rgb"),
    "xbgr": (4, slice(1, 4), "bgr"),
}


class Layout(msgspec.Struct, frozen=True, gc=False):
    color: Color = "rgb"
    bits: int | None = None  # how many of each uint16's low bits are used
    range: yuv.Range | None = None
    matrix: yuv.Matrix | None = None
    from_video: bool = False  # such YUV is converted as FFmpeg does it, unless it is shrunk first

    def __post_init__(self) -> None:
        if self.color not in COLORS:
            raise InputError(f"got color {self.color!r}; expected one of {', '.join(COLORS)}")
        if self.bits is not None and self.bits not in range(8, 17):
            raise InputError(f"got bits {self.bits!r}; expected 8 to 16")
        if self.range is not None or self.matrix is not None:
            stated = f"got range {self.range!r} and matrix {self.matrix!r} for {self.color}"
            if self.color not in yuv.YUV_COLORS:
                raise InputError(f"{stated}; expected them only with a YUV color, such as yuyv or nv12")
            if self.range not in (None, *get_args(yuv.Range)) or self.matrix not in (None, *get_args(yuv.Matrix)):
                raise InputError(f"{stated}; expected limited or full, and bt601, bt709 or bt2020")

    @property
    def is_plain(self) -> bool:
        return self.color in PLAIN_COLORS and self.bits is None


def unpack(
    image: NDArray[Any], layout: Layout, roi: Box | None = None, reduction: Reduction | None = None
) -> tuple[Pixels, PlainColor]:
    """The part of the picture in `roi`, as uint8 with one or three channels, and their order."""
    samples, color, bits = with_channels(image), layout.color, layout.bits
    if color in PLAIN_COLORS:
        order = _plain_order(samples, color)
    elif color in _CHANNELS:
        count, used, order = _CHANNELS[color]
        if samples.shape[2] != count:
            raise InputError(f"got {color} of shape {image.shape}; expected [height, width, {count}]")
        if "x" in color and samples.dtype == np.uint8 and bits is None:
            return _without_padding(crop(samples, roi), used), order
        samples = samples[..., used]
    else:
        check_depth(samples, bits)
        if color in _MOSAICS:
            return crop(_demosaic(samples, layout), roi), "rgb"
        return _from_yuv(samples, layout, roi, reduction)
    check_depth(samples[..., :-1] if samples.shape[2] in (2, 4) else samples, bits)
    return to_uint8(crop(samples, roi), bits), order


def is_8_bit_yuv(image: Any, layout: Layout) -> bool:
    return layout.color in yuv.YUV_COLORS and layout.bits is None and getattr(image, "dtype", None) == np.uint8


def luma(image: NDArray[Any], layout: Layout) -> NDArray[Any]:
    return yuv.planes(with_channels(image), layout.color)[0]


def working_bytes(image: NDArray[Any], layout: Layout) -> int:
    """The most that unpacking it, and then resizing a crop of that, may allocate."""
    pixel_count = image.size // image.shape[2] if image.ndim == 3 and image.size else image.size
    return pixel_count * (3 if layout.color in PLAIN_COLORS else 4)


def crop(image: NDArray[Any], roi: Box | None) -> NDArray[Any]:
    if roi is None:
        return image
    x, y, width, height = roi
    if not (0 <= x < x + width <= image.shape[1] and 0 <= y < y + height <= image.shape[0]):
        size = f"{image.shape[1]}×{image.shape[0]}"
        raise InputError(f"got roi {list(roi)}; expected [x, y, width, height] within the {size} image")
    return image[y : y + height, x : x + width]


def clamp(box: Sequence[float], image: NDArray[Any]) -> Box:
    """The whole pixels of the image that a detector's box covers."""
    x, y, width, height = box
    if math.isfinite(x + width + y + height):
        left, right = (round(min(max(edge, 0), image.shape[1])) for edge in (x, x + width))
        top, bottom = (round(min(max(edge, 0), image.shape[0])) for edge in (y, y + height))
        if left < right and top < bottom:
            return left, top, right - left, bottom - top
    size = f"{image.shape[1]}×{image.shape[0]}"
    raise InputError(f"got box {list(box)}; expected [x, y, width, height] that covers some of the {size} image")


def _plain_order(samples: NDArray[Any], color: Any) -> PlainColor:
    channels = samples.shape[2]
    if channels == 1:
        return "gray"
    if channels == 2:
        raise InputError(
            f"got two channels, in shape {samples.shape}; expected a color that says what they are: "
            "yuyv, uyvy or yvyu from a camera, or graya for grey with alpha"
        )
    if color == "gray":
        raise InputError(f"got color {color!r} for an image of shape {samples.shape}; expected 'rgb' or 'bgr'")
    if channels == 4 and not samples[..., 3].any():
        raise InputError(
            f"got a fourth channel of zeros; expected the color {color}x if it is padding, or {color}a if it is alpha"
        )
    return color


def _without_padding(samples: NDArray[Any], used: slice) -> Pixels:
    """NumPy would copy three channels of four a byte at a time."""

    def convert(top: int, bottom: int) -> Any:
        return cv2.merge(cv2.split(samples[top:bottom])[used])

    return in_strips(len(samples), samples.shape[1], convert)


def _from_yuv(
    samples: NDArray[Any], layout: Layout, roi: Box | None, reduction: Reduction | None
) -> tuple[Pixels, PlainColor]:
    planes, span, matrix = yuv.planes(samples, layout.color), layout.range or "limited", layout.matrix or "bt601"
    height, width = crop(planes[0], roi).shape
    box = roi or (0, 0, width, height)
    if is_8_bit_yuv(samples, layout):  # a sender converts the others itself, in full
        if reduction and roi is None and (divisor := reduction((width, height))) > 1:
            return yuv.reduced_to_rgb(planes, divisor, span, matrix), "rgb"
        if layout.from_video and len(planes[0]) % 2 == 0:
            return yuv.part_to_bgr_by_ffmpeg(planes, box, span, matrix), "bgr"
    return yuv.part_to_rgb(planes, box, layout.bits, span, matrix), "rgb"


def _demosaic(samples: NDArray[Any], layout: Layout) -> Any:
    if samples.shape[2] != 1 or min(samples.shape[:2]) < 4:
        raise InputError(f"got {layout.color} of shape {samples.shape}; expected [height, width], each at least 4")
    return cv2.cvtColor(to_uint8(samples, layout.bits), _MOSAICS[layout.color])
