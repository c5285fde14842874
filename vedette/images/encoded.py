"""The bytes of an image file as pixels, within the memory budget."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image

from vedette.errors import InputError
from vedette.images import budget, formats, jpeg, page, png
from vedette.images.resizing import Reduction, Size
from vedette.images.samples import Pixels

Encoded = bytes | memoryview

MOST_SERVER_BYTES = 640 * 1024 * 1024
"""For one file and its decoding."""

_MOST_COPIED_BYTES = 256 * 1024
_COPIES_WHILE_OPENING = 3  # WebP's, of the whole file; and any format's, of its metadata
_MOST_SMALL_BYTES, _MOST_SMALL_PIXELS = 32 * 1024, 128 * 128


def decode(encoded: Encoded, suffix: str = "", reduction: Reduction | None = None) -> Pixels:
    """An upright RGB or grey HWC image."""
    if (small := decode_small(encoded, reduction)) is not None:
        return small
    with decoding(encoded, suffix, None, reduction) as pixels:
        return pixels


def small_size(encoded: Encoded) -> Size | None:
    """Of a simple JPEG or PNG that decodes in less time than Pillow takes to open it, or a thread to wake."""
    if not 0 < len(encoded) <= _MOST_SMALL_BYTES:
        return None
    size = (jpeg if encoded[0] == 0xFF else png).simple_size(encoded)
    return size if size and 0 < size[0] * size[1] <= _MOST_SMALL_PIXELS else None


def decode_small(encoded: Encoded, reduction: Reduction | None) -> Pixels | None:
    """What `decoding` would give; or None, and then it must be asked."""
    if not (size := small_size(encoded)):
        return None
    if encoded[0] == 0xFF:
        return jpeg.decode_simple(encoded, reduction(size) if reduction else 1)
    return png.decode_simple(encoded)


@contextmanager
def decoding(encoded: Encoded, suffix: str | None, bits: int | None, reduction: Reduction | None) -> Iterator[Pixels]:
    """The budget is held until the block ends. With a suffix of None, it takes only what a server does."""
    with budget.holding(_COPIES_WHILE_OPENING * len(encoded)), formats.as_input_errors():
        image, working_bytes = _open(encoded, suffix)
        kept = image if len(encoded) <= _MOST_COPIED_BYTES else None  # or its copies would wait outside the budget
        del image
    if working_bytes + len(encoded) > MOST_SERVER_BYTES:
        reduction = None  # a sender decodes such a file itself, in full
    with budget.holding(working_bytes):
        with formats.as_input_errors():
            pixels = page.decode(kept or _open(encoded, suffix)[0], encoded, bits, reduction)
        yield pixels


def _open(encoded: Encoded, suffix: str | None) -> tuple[Image.Image, int]:
    is_cheap = isinstance(encoded, bytes) or len(encoded) <= _MOST_COPIED_BYTES
    file: Any = io.BytesIO(encoded) if is_cheap else _Uncopied(memoryview(encoded))
    image = formats.open_image(file, suffix)
    if formats.has_pages(image):
        raise InputError(f"got a {image.format} of several pages; expected one picture: give each page as a frame")
    working_bytes = page.working_bytes(image, len(encoded))
    if suffix is None and working_bytes + len(encoded) > MOST_SERVER_BYTES:
        raise InputError(
            f"got a {image.format} of {image.width}×{image.height} that may take {working_bytes >> 20:,} MiB to "
            f"decode; expected at most {MOST_SERVER_BYTES >> 20} MiB with the file: send it smaller, or as raw pixels"
        )
    return image, working_bytes


class _Uncopied(io.RawIOBase):
    """BytesIO would copy anything but bytes."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        taken = self._content[self._position : None if size < 0 else self._position + size]
        self._position += len(taken)
        return bytes(taken)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._content))[whence])
        return self._position

    def getvalue(self) -> memoryview:
        """Pillow hands this to libtiff."""
        return self._content


def is_sendable(encoded: bytes) -> bool:
    """Whether it is one picture that every server decodes."""
    if len(encoded) <= _MOST_COPIED_BYTES:  # the usual cases, which opening would slow
        if encoded.startswith((b"\xff\xd8\xff", b"BM", b"P5", b"P6")):
            return True
        if encoded.startswith(b"\x89PNG") and encoded.find(b"acTL", 0, encoded.find(b"IDAT")) < 0:  # not animated
            return True
    try:
        with formats.as_input_errors():
            _open(encoded, None)
    except InputError:
        return False
    return True
