"""Image files, and folders of them, as frames."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vedette import images
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources.names import display_name
from vedette.runtime.transport.wire import MAX_PAYLOAD_BYTES


def folder_frames(folder: Path, stream: str) -> Iterator[Frame]:
    """Raises InputError at once if it holds no image."""
    if not (files := images.find(folder)):
        raise InputError(f"{folder} holds no image; expected JPEG, PNG or other files that Pillow reads")
    return (frame for file in files for frame in file_frames(file, stream))


def file_frames(path: Path, stream: str) -> Iterator[Frame]:
    """A frame for each page. If there are several, `meta` numbers them from 0."""
    meta = {"file": display_name(path)}
    if content := _sendable_content(path):
        yield Frame(content, stream=stream, meta=meta)
        return
    is_paged = images.count_pages(path) > 1
    for number, page in enumerate(images.read_pages(path)):
        yield Frame(page, stream=stream, meta={**meta, "page": number} if is_paged else meta)


def _sendable_content(path: Path) -> bytes | None:
    """Left encoded where it can be: it is smaller to send, and whoever scores it decodes it."""
    with suppress(OSError):  # reading its pages will say why
        if path.stat().st_size <= MAX_PAYLOAD_BYTES and images.is_sendable(content := path.read_bytes()):
            return content
    return None
