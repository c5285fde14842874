"""The bytes of an image file as pixels."""

import io

import numpy as np
from PIL import Image, ImageOps

from vedette.errors import InputError
from vedette.images import formats
from vedette.images.samples import Pixels, check_pixel_count, to_uint8

Encoded = bytes | memoryview


def decode(encoded: Encoded, suffix: str | None = "") -> Pixels:
    """An upright RGB or grey HWC image. With a suffix of None, only the formats that a server takes."""
    with formats.as_input_errors():
        image = formats.open_image(io.BytesIO(encoded), suffix)
        if formats.has_pages(image):
            raise InputError(f"got a {image.format} of several pages; expected one picture: give each page as a frame")
        return decode_page(image)


def decode_page(image: Image.Image) -> Pixels:
    check_pixel_count(image.height, image.width)
    is_ppm = image.format == "PPM"
    image = ImageOps.exif_transpose(image) or image
    if image.mode == "I" and is_ppm:  # Pillow widens 16-bit PGM samples to int32
        return to_uint8(np.asarray(image).astype(np.uint16))
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        image = image if image.mode == mode else image.convert(mode)
    return to_uint8(np.asarray(image))


def is_sendable(encoded: bytes) -> bool:
    """Whether it is one picture, in a format that every server decodes."""
    if encoded.startswith(b"\xff\xd8\xff"):
        return True
    if encoded.startswith(b"\x89PNG") and encoded.find(b"acTL", 0, encoded.find(b"IDAT")) < 0:  # not animated
        return True
    try:
        with formats.as_input_errors():
            return not formats.has_pages(formats.open_image(io.BytesIO(encoded), None))
    except InputError:
        return False
