"""JPEG, refusing a damaged one. libjpeg fills in what is missing with only a warning, which Pillow does not pass on."""

import io
import re
from typing import Any

import simplejpeg
from PIL import Image

from vedette.images.samples import Pixels

_END = b"\xff\xd9"
_DAMAGE = re.compile(r"premature end of data segment|bad \w+ code|instead of RST|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79a]|c4)")  # one that may follow a scan's data
_SCAN = re.compile(rb"\xff\xda\x00([\x08\x0a\x0c\x0e])")
_MOST_LEFT_OVER_BYTES = 64  # many webcams leave a few after sound data
_READ_AHEAD = bytes(8)  # what the decoder looks at beyond the last block


def decode(encoded: bytes | memoryview, header: Any) -> Pixels | Image.Image:
    """The pixels; or, for a sound file with a quirk, an image for Pillow to load. Raises ValueError for damage."""
    if header.info.get("progressive"):
        _check_scans(encoded, header.layer[0][0])
    if (pixels := _decode_strictly(encoded, header.mode)) is not None:
        return pixels
    # Zeros decode as blocks, so a half-filled buffer passes for a picture until they are taken away.
    content = bytes(encoded).rstrip(b"\0")
    end = _END if content.endswith(_END) else b""
    content = content.removesuffix(_END).rstrip(b"\0") + _READ_AHEAD
    if len(content) < len(encoded):
        _decode_strictly(content + _END, header.mode, is_trimmed=True)
    # Only the first warning is reported. But with no end marker in the way, Pillow notices if the data runs out.
    return Image.open(io.BytesIO(content + end if header.info.get("progressive") else content), formats=("JPEG",))


def _check_scans(encoded: bytes | memoryview, component: int) -> None:
    """A progressive file that ends between two scans draws no warning. Its brightness is the last to be completed."""
    unfinished = set(range(64))
    for scan in _SCAN.finditer(encoded):
        *components, first, last, precision = encoded[scan.end() + 1 : scan.start() + 2 + scan[1][0]]
        if component in components[::2] and not precision & 15 and (first or not last):  # else a thumbnail's scan
            unfinished -= set(range(first, last + 1))
    if unfinished:
        raise ValueError("some of its scans are missing")


def _decode_strictly(encoded: bytes | memoryview, mode: str, is_trimmed: bool = False) -> Any:
    """None unless libjpeg found no fault at all."""
    try:
        if mode == "CMYK":  # only checked, at an eighth of its size, since Pillow has its own way to RGB
            simplejpeg.decode_jpeg(encoded, "CMYK", min_height=1, min_width=1)
            return None
        return simplejpeg.decode_jpeg(encoded, "GRAY" if mode == "L" else "RGB")
    except ValueError as error:
        left_over = _LEFT_OVER.search(str(error))
        is_padded = not is_trimmed and b"\0\0" in (encoded[-2:], encoded[-4:-2])
        if _DAMAGE.search(str(error)) or (left_over and not is_padded and int(left_over[1]) > _MOST_LEFT_OVER_BYTES):
            raise
        return None
