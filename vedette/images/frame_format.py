"""What a bundle's networks take, and how any image is brought to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vedette.errors import InputError
from vedette.images import budget, layouts, page, resizing
from vedette.images.encoded import Encoded, decode_small, decoding
from vedette.images.layouts import Color, Layout, PlainColor
from vedette.images.resizing import Box, Framing, Reduction, ResizeMethod, Size
from vedette.images.samples import MAX_SIDE, Pixels

_Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE)]

_MOST_UNCOUNTED_SAMPLES = 1 << 16  # asking the budget would cost as much as the work
_BOX_COST_PIXELS = 1 << 15  # converting a box on its own takes as long as so many pixels more
_CONVERSION = {
    ("bgr", "rgb"): cv2.COLOR_BGR2RGB,
    ("gray", "rgb"): cv2.COLOR_GRAY2RGB,
    ("rgb", "gray"): cv2.COLOR_RGB2GRAY,
    ("bgr", "gray"): cv2.COLOR_BGR2GRAY,
}


class FrameFormat(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a bundle's networks take. A picture of just this size counts as a frame already, and is never cropped."""

    height: _Side
    width: _Side
    color: Literal["rgb", "gray"]
    resize: ResizeMethod
    framing: Framing = "stretch"
    crop_share: Annotated[float, msgspec.Meta(ge=0.1, le=1)] = 1.0  # of each side: timm's crop_pct

    def __str__(self) -> str:
        framing = "" if self.framing == "stretch" else f", {self.framing}"
        middle = "" if self.crop_share == 1 else f", the middle {self.crop_share:.1%}"
        return f"{self.width}×{self.height} {self.color}, {self.resize} resizing{framing}{middle}"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3 if self.color == "rgb" else 1

    def fit(
        self,
        image: NDArray[Any] | Encoded,
        color: Color | Layout = "rgb",
        roi: Box | None = None,
        from_wire: bool = False,
    ) -> Pixels:
        """Bring one array, or the bytes of a file, to this format: decode, crop, resize."""
        layout = color if isinstance(color, Layout) else Layout(color)
        reduction = self.reduction if roi is None else None  # boxes of all sizes must share one decoding
        if isinstance(image, np.ndarray):
            if image.size <= _MOST_UNCOUNTED_SAMPLES:
                return self._resize(*layouts.unpack(image, layout, roi, reduction))
        elif layout.is_plain and (small := decode_small(image, reduction)) is not None:
            return self._resize(layouts.crop(small, roi), _order_of_file(small))
        with _unpacking(image, layout, roi, None if from_wire else "", reduction) as plain:
            return self._resize(*plain)

    def reduction(self, picture: Size) -> int:
        """By how much a JPEG's or a YUV picture's sides are divided as it is decoded: the first of `fast`'s steps."""
        if self.resize != "fast" or picture[0] <= self.width:
            return 1
        return resizing.largest_divisor(picture, *self._place(picture))

    def fit_boxes(
        self,
        image: NDArray[Any] | Encoded,
        color: Color | Layout,
        boxes: Sequence[Sequence[float]],
        from_wire: bool = False,
    ) -> list[Pixels | InputError]:
        """A frame for each x, y, width and height, from one decoding: what `fit` gives for that box as its `roi`.

        Boxes are rounded and clamped to the picture. One with nothing left gives an error; a bad image raises one.
        """
        layout = color if isinstance(color, Layout) else Layout(color)
        frames: list[Pixels | InputError] = []
        with _cutting(image, layout, boxes, None if from_wire else "") as cut:
            for box in boxes:
                try:
                    frames.append(self._resize(*cut(box)).copy())
                except InputError as error:
                    frames.append(InputError(str(error)))  # its traceback would hold the picture
        return frames

    def _place(self, picture: Size) -> tuple[resizing.Window, Size]:
        return resizing.place(picture, (self.width, self.height), self.framing, self.crop_share)

    def _resize(self, pixels: Pixels, color: PlainColor) -> Pixels:
        resized: NDArray[Any] = pixels
        picture, frame = (pixels.shape[1], pixels.shape[0]), (self.width, self.height)
        if picture != frame:
            window, size = self._place(picture)
            resized = resizing.with_bars(resizing.resize(pixels, window, size, self.resize), frame)
        if color != self.color:
            resized = cv2.cvtColor(resized, _CONVERSION[color, self.color])
        return resized.reshape(self.shape)

    def fit_all(self, images: Any, color: Color = "rgb") -> Pixels:
        """Bring an NHWC or NHW array, or a sequence of images of any sizes, to one batch in this format."""
        if isinstance(images, np.ndarray):
            if images.shape[1:] == self.shape and images.dtype == np.uint8 and color in (self.color, "rgb"):
                return np.ascontiguousarray(images)
            check_batch(images)
        is_deep = isinstance(images, np.ndarray) and images.dtype.char == "H" and images.size and images.max() >> 12
        layout = Layout(color, 16 if is_deep else None)  # one bright frame shows the depth of the dark ones
        batch = np.empty((len(images), *self.shape), np.uint8)
        for row, image in enumerate(images):
            batch[row] = self.fit(as_array(image), layout)
        return batch


def to_plain(image: NDArray[Any] | Encoded, layout: Layout) -> tuple[Pixels, PlainColor]:
    """The whole picture as uint8, and the order of its channels."""
    with _unpacking(image, layout, None, "") as plain:
        return plain


@contextmanager
def _unpacking(
    image: NDArray[Any] | Encoded,
    layout: Layout,
    roi: Box | None,
    suffix: str | None,
    reduction: Reduction | None = None,
) -> Iterator[tuple[Pixels, PlainColor]]:
    """Holds the memory budget until the block ends."""
    if isinstance(image, np.ndarray):
        with budget.holding(layouts.working_bytes(image, layout)):
            yield layouts.unpack(image, layout, roi, reduction)
    else:
        # A sender decodes a file itself, in full, if its layout is not plain.
        with decoding(image, suffix, layout.bits, reduction if layout.is_plain else None) as pixels:
            yield layouts.crop(pixels, roi), _order_of_file(pixels)


@contextmanager
def _cutting(
    image: NDArray[Any] | Encoded, layout: Layout, boxes: Sequence[Sequence[float]], suffix: str | None
) -> Iterator[Callable[[Sequence[float]], tuple[Pixels, PlainColor]]]:
    """A function for the pixels in a box. Of YUV only the boxes are converted, unless the whole would cost less."""
    if isinstance(image, np.ndarray) and layouts.is_8_bit_yuv(image, layout):
        luma = layouts.luma(image, layout)
        if sum(abs(width * height) + _BOX_COST_PIXELS for *_, width, height in boxes) < luma.size:
            with budget.holding(layouts.working_bytes(image, layout)):
                yield lambda box: layouts.unpack(image, layout, layouts.clamp(box, luma))
            return
    with _unpacking(image, layout, None, suffix) as (pixels, order):
        yield lambda box: (layouts.crop(pixels, layouts.clamp(box, pixels)), order)


def _order_of_file(pixels: Pixels) -> PlainColor:
    return "rgb" if pixels.shape[2] == 3 else "gray"


def as_array(image: Any) -> NDArray[Any]:
    """As NumPy sees it; but to NumPy, a Pillow image's palette would be grey and its CMYK would have alpha."""
    if isinstance(image, Image.Image) and image.mode in ("1", "P", "PA", "LA", "RGBA", "RGBX", "CMYK", "YCbCr"):
        return page.from_pillow(image)
    return np.asarray(image)


def check_batch(images: Any) -> None:
    if isinstance(images, np.ndarray) and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)):
        raise InputError(f"got an array of shape {images.shape}; expected a batch: pass one image as [image]")
