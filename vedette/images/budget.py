"""The memory that all of a process's threads may use at once for decoding and converting images."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from PIL import Image

from vedette import memory

_MIB = 1024 * 1024
_FREE_BYTES = _MIB  # too little to count, so the server's own thread never waits
_SMALL_BYTES = 48 * _MIB  # 1920×1200, in any format
_SMALL_SHARE_BYTES, _LARGE_SHARE_BYTES = 64 * _MIB, 384 * _MIB

# glibc keeps freed blocks of up to 32 MiB for the thread that had them, so each would come to hold a whole image.
Image.core.set_block_size(256 * _MIB)


class Share:
    """First come, first served. A job that is larger than the whole share runs alone."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self.reset()

    def reset(self) -> None:
        self._held_bytes = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        room_bytes, ticket = max(0, self._size_bytes - size_bytes), object()
        with self._changed:
            self._queue.append(ticket)
            try:
                self._changed.wait_for(lambda: self._queue[0] is ticket and self._held_bytes <= room_bytes)
                self._held_bytes += size_bytes
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            if not room_bytes:
                memory.release_freed()
            yield
        finally:
            with self._changed:
                self._held_bytes -= size_bytes
                self._changed.notify_all()


_small, _large = Share(_SMALL_SHARE_BYTES), Share(_LARGE_SHARE_BYTES)
_free = nullcontext()
if hasattr(os, "register_at_fork"):  # the threads that held a share do not exist in the child
    os.register_at_fork(after_in_child=_small.reset)
    os.register_at_fork(after_in_child=_large.reset)


def holding(size_bytes: int) -> AbstractContextManager[None]:
    """Waits for room. Small jobs have a share of their own, so they never wait for large ones. Never nest it."""
    if size_bytes <= _FREE_BYTES:
        return _free
    return (_small if size_bytes <= _SMALL_BYTES else _large).holding(size_bytes)
