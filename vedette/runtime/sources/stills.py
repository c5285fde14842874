"""Image files, and folders of them, as frames."""

from collections.abc import Iterator
from pathlib import Path

from vedette import images
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources.names import display_name
from vedette.runtime.transport.wire import MAX_PAYLOAD_BYTES


def folder_frames(folder: Path, stream: str) -> Iterator[Frame]:
    """Raises InputError at once if it holds no image."""
    if not (files := images.find(folder)):
        raise InputError(f"{folder} holds no image; expected {', '.join(images.FORMATS)} files")
    return (frame for file in files for frame in file_frames(file, stream))


def file_frames(path: Path, stream: str) -> Iterator[Frame]:
    yield _image_frame(path, stream)


def _image_frame(path: Path, stream: str) -> Frame:
    """Left encoded: it is smaller to send, and whoever scores it decodes it."""
    content: bytes | InputError
    try:
        size_bytes = path.stat().st_size
        too_large = InputError(f"got a file of {size_bytes:,} bytes; expected at most {MAX_PAYLOAD_BYTES:,}")
        content = too_large if size_bytes > MAX_PAYLOAD_BYTES else path.read_bytes()
    except OSError as error:
        content = InputError(f"the file cannot be read: {error.strerror}")
    return Frame(content, stream=stream, meta={"file": display_name(path)})
