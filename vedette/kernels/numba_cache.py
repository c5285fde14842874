"""Numba's cache, made safe to load. Numba checks nothing in it, and damaged machine code may do anything."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from vedette.storage import write_atomically


def compile_cached(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`function` is in this package. Cached code that is damaged, or older than any source here, is compiled again."""
    try:
        kernel = njit(cache=True, **options)(function)
        folder, stem = Path(kernel.stats.cache_path), f"{Path(function.__code__.co_filename).stem}.{function.__name__}"
        seal = folder / f"{stem}.sha256"

        def cached_files() -> list[Path]:
            return sorted(folder.glob(f"{stem}-*.nb[ic]"))

        if not seal.exists() or seal.read_bytes() != _checksum(cached_files()):
            for path in cached_files():
                path.unlink(missing_ok=True)
        kernel.compile(signature)
        if kernel.stats.cache_misses:
            write_atomically(seal, _checksum(cached_files()))
    except (RuntimeError, OSError):  # nowhere to keep the cache: a read-only install and home, or a full disk
        return njit(signature, **options)(function)
    kernel.disable_compile()
    return kernel


def _checksum(cached_files: list[Path]) -> bytes:
    sources = sorted(Path(__file__).parent.glob("*.py"))  # Numba watches only the function's own file
    return hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *cached_files))).digest()
