"""Where caches live, and writes that a kill cannot leave half done."""

import os
import uuid
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again, under $VEDETTE_CACHE or the user's cache directory."""
    folder = Path(os.environ.get("VEDETTE_CACHE") or platformdirs.user_cache_dir("vedette")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, even across a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
