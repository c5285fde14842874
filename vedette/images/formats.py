"""Which kinds of file are images, and which of a file's pages are pictures in their own right."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

from PIL import Image

from vedette.errors import InputError

FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP")
"""All that a server decodes. Other formats are decoded by whoever holds the file."""

# EPS runs Ghostscript, and IPTC opens whatever it wraps. Pillow recognises the others, but cannot decode them.
_UNREAD = frozenset({"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"})
_PAGED = frozenset({"TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF", "DCX", "FLI"})  # not a JPEG's previews, nor layers
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101


@cache
def _readable() -> tuple[str, ...]:
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in Image.ID if name not in _UNREAD)


@cache
def format_of_suffix(suffix: str) -> str | None:
    readable, name = _readable(), Image.registered_extensions().get(suffix.lower())
    return name if name in readable else None


def formats_for(suffix: str = "") -> list[str]:
    """What a local file may be. A format with no signature, such as TGA, would match other data, so it takes a name."""
    return [name for name in _readable() if Image.OPEN[name][1] or name == format_of_suffix(suffix)]


def is_heic(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"got too large an image ({error}); expected at most 8192×8192 pixels") from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise InputError(f"got a damaged image ({error}); expected a whole one") from error


def open_image(file: IO[bytes], suffix: str | None) -> Image.Image:
    """Reads only the header. With no suffix, not even an empty one, the file came over the wire."""
    for formats in _candidates(suffix):
        with suppress(Image.UnidentifiedImageError):
            return Image.open(file, formats=tuple(formats))
    file.seek(0)
    if is_heic(file.read(12)) and (suffix is None or "HEIF" not in _readable()):
        raise InputError(
            "got a HEIC image; expected the program that holds it to decode it, which takes an extra: "
            'in Vedette\'s source folder, run pip install ".[heic]"'
        )
    expected = ", ".join(FORMATS) + ("" if suffix is None else ", or another format that Pillow reads")
    raise InputError(f"got {file.seek(0, 2):,} bytes that are no image; expected {expected}")


def _candidates(suffix: str | None) -> Iterator[Sequence[str]]:
    yield FORMATS
    if suffix is not None:
        yield formats_for(suffix)


def turn_pages(image: Any) -> Iterator[None]:
    """Leaves the image at each of its pages in turn."""
    if image.format not in _PAGED or not getattr(image, "is_animated", False):
        yield
        return
    for index in itertools.count():
        if image.format != "TIFF" and index == image.n_frames:  # a TIFF's count fails if any page is missing
            return
        try:
            image.seek(index)
        except EOFError:
            if image.format == "TIFF":
                return
            raise
        if not (index and image.format == "TIFF" and image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK):
            yield


def has_pages(image: Image.Image) -> bool:
    """Whether it has more than one. It is left at the first."""
    if image.format not in _PAGED or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    count = len(list(itertools.islice(turn_pages(image), 2)))
    image.seek(0)
    return count > 1
