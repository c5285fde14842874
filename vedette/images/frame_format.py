"""What a bundle's networks take, and how any image is brought to it."""

from typing import Any, Literal

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.images.encoded import Encoded, decode
from vedette.images.samples import Pixels, to_uint8

Box = tuple[int, int, int, int]  # x, y, width, height
Color = Literal["rgb", "bgr", "gray"]
ResizeMethod = Literal["area", "linear"]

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
