"""Whether a file is a still image or a video, by its content."""

import io
import mmap
import re
from pathlib import Path

from PIL import Image

from vedette.errors import InputError
from vedette.images import formats

_NEXT_JPEG = re.compile(rb"\xff\xd9.{0,256}?(\xff\xd8\xff)", re.DOTALL)  # cameras pad, or put a MIME header between
_JPEG_HEADER_BYTES = 256 * 1024


def is_still(path: Path) -> bool:
    """False for whatever is left for FFmpeg to try."""
    if not path.is_file():  # what is read from a pipe cannot be put back
        return formats.format_of_suffix(path.suffix) is not None
    with path.open("rb") as file:
        if formats.is_heic(file.read(12)):  # FFmpeg would give one tile of the photo
            return True
        try:
            image = formats.open_image(file, path.suffix)
        except InputError:
            return False
        except Exception:  # an image, though a damaged or huge one: its reader will say so
            return True
        return not (image.format == "JPEG" and "mp" not in image.info and _is_motion_jpeg(file, image.size))


def _is_motion_jpeg(file: io.BufferedReader, size: tuple[int, int]) -> bool:
    """Whether a second picture of the same size follows. A photo's previews and depth maps are smaller."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = _NEXT_JPEG.search(content, file.tell())
        if not found:
            return False
        header = content[found.start(1) : found.start(1) + _JPEG_HEADER_BYTES]
    try:
        return Image.open(io.BytesIO(header), formats=["JPEG"]).size == size
    except (OSError, Image.DecompressionBombError):
        return False
