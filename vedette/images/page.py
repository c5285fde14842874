"""One page of a file that Pillow has opened, as upright pixels."""

from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from vedette.errors import InputError
from vedette.images import jpeg, png
from vedette.images.resizing import Reduction
from vedette.images.samples import Pixels, check_depth, check_pixel_count, in_strips, to_uint8

_JPEGS = "JPEG", "MPO"
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # from EXIF's orientations to OpenCV's codes
_TRANSPOSED = 5, 6, 7, 8
_SCALED = 0  # in place of a depth: the file states its own white, and Pillow scales the samples to it


def working_bytes(image: Any, file_bytes: int) -> int:
    """The most that decoding this page may allocate. A colour pixel is four bytes in Pillow, and three after."""
    check_pixel_count(image.height, image.width)
    count, bands = image.height * image.width, len(image.getbands())
    if image.format in _JPEGS:  # two bytes for each coefficient, unless it is one plain scan
        blocks = [across * down for _, across, down, _ in image.layer]
        coefficients = 2 * sum(blocks) / max(1, *blocks)
        return int(count * max(7, coefficients + max(3, bands))) + 2 * file_bytes
    if image.format == "TIFF":  # libtiff holds a strip or tile, which may be the whole page or even more
        tags, turned = image.tag_v2, image.tag_v2.get(ExifTags.Base.Orientation, 1) != 1
        piece = tags.get(ExifTags.Base.TileWidth, 0) * tags.get(ExifTags.Base.TileLength, 0)
        piece = piece or min(count, tags.get(ExifTags.Base.RowsPerStrip, count) * max(image.size))
        pixel_bytes = max(4, tags.get(ExifTags.Base.SamplesPerPixel, 1) * _stored_bits(image) // 8)
        return 4 * count + max((4 if turned else 3) * count, piece * pixel_bytes if image.use_load_libtiff else 0)
    if image.format in ("PNG", "BMP", "PPM"):
        return count * (12 if image.mode == "I" else 7)
    return 20 * count + 2 * file_bytes  # the codec's own canvases, and copies on the way to Pillow


def decode(
    image: Any, encoded: bytes | memoryview | None, bits: int | None = None, reduction: Reduction | None = None
) -> Pixels:
    """RGB or grey HWC. `encoded` is the file if this is its only page, and the image is then closed."""
    stored_bits, decoded, divisor = _stored_bits(image), image, 1
    if encoded is not None and image.format in _JPEGS:
        if reduction:
            divisor = reduction(image.size[::-1] if _orientation(image) in _TRANSPOSED else image.size)
        decoded = jpeg.decode(encoded, image, divisor)
    elif encoded is not None and image.format == "PNG":
        png.check_sums(encoded)
        if _ends_in_zeros(image):
            png.check_length(encoded)
    pixels = decoded if isinstance(decoded, np.ndarray) else from_pillow(decoded, stored_bits, bits)
    if divisor > 1:
        pixels = jpeg.trimmed(pixels, image.size, divisor)
    orientation = _orientation(image)
    if encoded is not None:
        image.close()
    del decoded
    return _upright(pixels, orientation)


def from_pillow(image: Image.Image, stored_bits: int = 8, bits: int | None = None) -> Pixels:
    image.load()
    is_deep = image.mode.startswith(("I", "F"))
    mode = image.mode if is_deep else ("L" if image.mode in ("1", "L", "LA") else "RGB")
    mode += "A" if image.has_transparency_data and not is_deep else ""
    bits = {12: 12, _SCALED: 16}.get(stored_bits, bits)
    is_widened = image.mode == "I" and image.format == "PPM"  # Pillow holds 16-bit PGM samples as int32
    highest = 0

    def convert(top: int, bottom: int) -> Pixels:
        nonlocal highest
        strip = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        samples = np.asarray(strip if strip.mode == mode else strip.convert(mode))
        samples = samples.astype(np.uint16) if is_widened else samples
        if samples.dtype.char == "H":
            highest = max(highest, int(samples.max()))
        elif stored_bits == 16 and not is_deep:  # of colour samples, Pillow keeps only the high byte
            highest = max(highest, 256 * int(samples[..., :3].max()) + 255)
        return to_uint8(samples, bits)

    if stored_bits == 16 and not is_deep and bits not in (None, 16):
        raise InputError(
            f"got {bits} bits for a 16-bit colour file; expected raw uint16 pixels, or a file that fills 16"
        )
    pixels = in_strips(image.height, image.width, convert)
    if highest:
        check_depth(np.array(highest, np.uint16), bits)
    return pixels


def _ends_in_zeros(image: Any) -> bool:
    if image.getpixel((image.width - 1, image.height - 1)) not in (0, (0,) * len(image.getbands())):
        return False
    return not any(image.crop((0, image.height - 1, image.width, image.height)).tobytes())


def _stored_bits(image: Any) -> int:
    """For each sample, before the page is loaded."""
    if image.format == "TIFF":
        return int(max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))))
    if image.format == "PNG":
        return 16 if ";16" in image.tile[0][3] else 8
    if image.format == "PPM" and image.tile[0][0] != "raw":
        return 16 if image.tile[0][3][-1] == 65535 else _SCALED
    return 8


def _orientation(image: Image.Image) -> Any:
    return image.getexif().get(ExifTags.Base.Orientation)


def _upright(pixels: Any, orientation: Any) -> Pixels:
    channels = pixels.shape[2]
    if orientation in _TRANSPOSED:
        pixels = cv2.transpose(pixels)
    if orientation in _FLIPS:
        pixels = cv2.flip(pixels, _FLIPS[orientation], pixels if pixels.flags.writeable else None)
    return pixels.reshape(*pixels.shape[:2], channels)
