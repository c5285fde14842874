"""Where caches live, and writes that a kill cannot leave half done."""

import hashlib
import logging
import os
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LEAST_FILE_BYTES = 2**16  # what a file counts for when pruning, so that small ones cannot pile up


def cache_path(name: str) -> Path:
    """A place for things that can be made again, under $VEDETTE_CACHE or the user's cache directory."""
    return Path(os.environ.get("VEDETTE_CACHE") or platformdirs.user_cache_dir("vedette")) / name


def cache_folder(name: str) -> Path:
    """That place, made."""
    cache_path(name).mkdir(parents=True, exist_ok=True)
    return cache_path(name)


def read_cached(path: Path) -> bytes | None:
    """What `write_cached` put there, unless it is gone or damaged. Machine code that is damaged may do anything."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        with suppress(OSError):
            path.unlink()
            log.warning("%s was damaged, and will be made again", path)
        return None
    with suppress(OSError):
        os.utime(path)  # for `prune`
    return content


def write_cached(path: Path, content: bytes) -> None:
    """A cache that is full or read-only costs only time."""
    try:
        write_atomically(path, _checksum(path, content) + content)
    except OSError as error:
        log.warning("starts will stay slow, because %s cannot be written (%s); set VEDETTE_CACHE", path, error.strerror)


def prune(folder: Path, most_bytes: int) -> None:
    """Remove the files that were used longest ago, until the rest fit."""
    with suppress(OSError):  # another process is pruning, or nothing may be removed
        for stat, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda e: -e[0].st_mtime):
            most_bytes -= max(stat.st_size, _LEAST_FILE_BYTES)
            if most_bytes < 0 and path.is_file():
                path.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(content)
    return checksum.digest()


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
