"""Decoding and resizing. Every entry point goes through here, so one picture gets one decision by every route."""

import io
from pathlib import Path
from typing import Any, Literal

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from vedette.errors import InputError

Pixels = NDArray[np.uint8]
Encoded = bytes | memoryview
Box = tuple[int, int, int, int]  # x, y, width, height
Color = Literal["rgb", "bgr", "gray"]
ResizeMethod = Literal["area", "linear"]

MAX_PIXELS = 8192 * 8192
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP")
SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".ppm", ".pgm", ".bmp", ".tif", ".tiff", ".webp"})
_INTERPOLATION = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR}
_CONVERSION = {
    ("bgr", "rgb"): cv2.COLOR_BGR2RGB,
    ("gray", "rgb"): cv2.COLOR_GRAY2RGB,
    ("rgb", "gray"): cv2.COLOR_RGB2GRAY,
    ("bgr", "gray"): cv2.COLOR_BGR2GRAY,
}


class FrameFormat(msgspec.Struct, frozen=True):
    """What a bundle's networks take."""

    height: int
    width: int
    color: Literal["rgb", "gray"]
    resize: ResizeMethod

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3 if self.color == "rgb" else 1

    def fit(self, image: NDArray[Any] | Encoded, color: Color = "rgb", roi: Box | None = None) -> Pixels:
        """Bring one HW or HWC image, or the bytes of a file, to this format: decode, crop, resize."""
        if not isinstance(image, np.ndarray):
            image, color = decode(image), "rgb"
        pixels = to_uint8(_crop(image, roi))
        if pixels.shape[2] == 1:
            color = "gray"
        elif color not in ("rgb", "bgr"):
            raise InputError(f"got color {color!r} for an image of shape {image.shape}; expected 'rgb' or 'bgr'")
        resized: NDArray[Any] = pixels
        if pixels.shape[:2] != (self.height, self.width):
            resized = cv2.resize(pixels, (self.width, self.height), interpolation=_INTERPOLATION[self.resize])
        if color != self.color:
            resized = cv2.cvtColor(resized, _CONVERSION[color, self.color])
        return resized.reshape(self.shape)

    def fit_all(self, images: Any, color: Color = "rgb") -> Pixels:
        """Bring an NHWC or NHW array, or a sequence of images of any sizes, to one batch in this format."""
        if isinstance(images, np.ndarray):
            if images.shape[1:] == self.shape and images.dtype == np.uint8 and color in (self.color, "rgb"):
                return np.ascontiguousarray(images)
            check_batch(images)
        batch = np.empty((len(images), *self.shape), np.uint8)
        for row, image in enumerate(images):
            batch[row] = self.fit(np.asarray(image), color)
        return batch


def _crop(image: NDArray[Any], roi: Box | None) -> NDArray[Any]:
    if roi is None:
        return image
    x, y, width, height = roi
    if not (0 <= x < x + width <= image.shape[1] and 0 <= y < y + height <= image.shape[0]):
        size = f"{image.shape[1]}×{image.shape[0]}"
        raise InputError(f"got roi {list(roi)}; expected [x, y, width, height] within the {size} image")
    return image[y : y + height, x : x + width]


def check_batch(images: Any) -> None:
    if isinstance(images, np.ndarray) and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)):
        raise InputError(f"got an array of shape {images.shape}; expected a batch: pass one image as [image]")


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


def decode(encoded: Encoded) -> Pixels:
    """An upright RGB or grey HWC image from the bytes of a file."""
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        check_pixel_count(image.height, image.width)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "I" and image.format == "PPM":  # Pillow widens 16-bit PGM samples to int32
            return to_uint8(np.asarray(image).astype(np.uint16))
        if not image.mode.startswith(("I", "F")):
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            mode += "A" if image.has_transparency_data else ""
            image = image if image.mode == mode else image.convert(mode)
        return to_uint8(np.asarray(image))
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(f"got {len(encoded):,} bytes that are no image; expected {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise InputError(f"got a damaged image ({error}); expected a whole one") from error


def read(path: Path) -> Pixels:
    try:
        return decode(path.read_bytes())
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def is_clutter(name: str) -> bool:
    """Hidden files and the folders that archivers leave behind."""
    return name.startswith(".") or name == "__MACOSX"


def find(folder: Path) -> list[Path]:
    """Every image file under a folder, in name order."""
    found = []
    for path in sorted(folder.iterdir()):
        if is_clutter(path.name):
            continue
        if path.is_dir():
            found += find(path)
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found
