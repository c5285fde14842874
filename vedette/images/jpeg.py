"""JPEG, refusing a damaged one. libjpeg fills in what is missing with only a warning, which Pillow does not pass on."""

import io
import re
from contextlib import suppress
from typing import Any

import simplejpeg
from PIL import Image

from vedette.images.resizing import Size, reduced
from vedette.images.samples import Pixels

_END = b"\xff\xd9"
_DAMAGE = re.compile(r"premature end of data segment|bad \w+ code|instead of RST|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79a]|c4)")  # one that may follow a scan's data
_SCAN = re.compile(rb"\xff\xda\x00([\x08\x0a\x0c\x0e])")
_MOST_LEFT_OVER_BYTES = 64  # many webcams leave a few after sound data
_READ_AHEAD = bytes(8)  # what the decoder looks at beyond the last block
_PROGRESSIVE_OR_EXIF = re.compile(rb"\xff[\xc2\xca\xe1]")  # a scan's data never holds these
_MODES = {"Gray": "L", "YCbCr": "RGB"}


def simple_size(encoded: bytes | memoryview) -> Size | None:
    """None if it takes Pillow to tell how it is to be read."""
    return header[0] if (header := _simple_header(encoded)) else None


def decode_simple(encoded: bytes | memoryview, divisor: int) -> Pixels | None:
    """Of a file with a `simple_size`. None if it has any fault, which `decode` then judges."""
    size, mode = _simple_header(encoded)
    with suppress(ValueError):
        if (pixels := _decode_strictly(encoded, mode, size, divisor)) is not None:
            return trimmed(pixels, size, divisor) if divisor > 1 else pixels
    return None


def _simple_header(encoded: bytes | memoryview) -> Any:
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(encoded)
    except (ValueError, KeyError):  # the latter for an unusual subsampling
        return None
    return ((width, height), _MODES[space]) if space in _MODES and not _PROGRESSIVE_OR_EXIF.search(encoded) else None


def decode(encoded: bytes | memoryview, header: Any, divisor: int) -> Pixels | Image.Image:
    """The pixels; or, for a sound file with a quirk, an image for Pillow to load. Raises ValueError for damage.

    Each side is divided by 1, 2, 4 or 8, and rounded up.
    """
    if header.info.get("progressive"):
        _check_scans(encoded, header.layer[0][0])
    if (pixels := _decode_strictly(encoded, header.mode, header.size, divisor)) is not None:
        return pixels
    # Zeros decode as blocks, so a half-filled buffer passes for a picture until they are taken away.
    content = bytes(encoded).rstrip(b"\0")
    end = _END if content.endswith(_END) else b""
    content = content.removesuffix(_END).rstrip(b"\0") + _READ_AHEAD
    if len(content) < len(encoded):
        _decode_strictly(content + _END, header.mode, header.size, 8, is_trimmed=True)
    # Only the first warning is reported. But with no end marker in the way, Pillow notices if the data runs out.
    image = Image.open(io.BytesIO(content + end if header.info.get("progressive") else content), formats=("JPEG",))
    image.draft(None, (image.width // divisor, image.height // divisor))
    return image


def trimmed(pixels: Pixels, size: Size, divisor: int) -> Pixels:
    """Without a last row or column that is mostly padding."""
    width, height = reduced(size, divisor)
    return pixels[:height, :width]


def _check_scans(encoded: bytes | memoryview, component: int) -> None:
    """A progressive file that ends between two scans draws no warning. Its brightness is the last to be completed."""
    unfinished = set(range(64))
    for scan in _SCAN.finditer(encoded):
        *components, first, last, precision = encoded[scan.end() + 1 : scan.start() + 2 + scan[1][0]]
        if component in components[::2] and not precision & 15 and (first or not last):  # else a thumbnail's scan
            unfinished -= set(range(first, last + 1))
    if unfinished:
        raise ValueError("some of its scans are missing")


def _decode_strictly(encoded: bytes | memoryview, mode: str, size: Size, divisor: int, is_trimmed: bool = False) -> Any:
    """None unless libjpeg found no fault at all."""
    try:
        if mode == "CMYK":  # only checked, at an eighth of its size, since Pillow has its own way to RGB
            simplejpeg.decode_jpeg(encoded, "CMYK", min_height=1, min_width=1)
            return None
        width, height = (-(-size[0] // divisor), -(-size[1] // divisor)) if divisor > 1 else (0, 0)
        return simplejpeg.decode_jpeg(encoded, "GRAY" if mode == "L" else "RGB", min_height=height, min_width=width)
    except ValueError as error:
        left_over = _LEFT_OVER.search(str(error))
        is_padded = not is_trimmed and b"\0\0" in (encoded[-2:], encoded[-4:-2])
        if _DAMAGE.search(str(error)) or (left_over and not is_padded and int(left_over[1]) > _MOST_LEFT_OVER_BYTES):
            raise
        return None
