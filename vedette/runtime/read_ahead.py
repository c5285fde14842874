"""Reads a source on its own thread, so that while it blocks, finished work can still be handed on."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from vedette.runtime.wakeup import Wakeup

Item = TypeVar("Item")

_MOST_BYTES = 32 * 1024 * 1024
_JOIN_S = 1.0


class ReadAhead(Generic[Item]):
    def __init__(self, items: Iterable[Item], size_bytes: Callable[[Item], int], most_items: int) -> None:
        self._most_items = most_items
        self.wakeup = Wakeup()  # rings when there is something new to take
        self._ready: list[Item] = []
        self._ready_bytes = 0
        self._changed = threading.Condition()
        self._ended = self._closed = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._read, args=(items, size_bytes), name="source", daemon=True)
        self._thread.start()

    def take(self, wait: bool) -> list[Item] | None:
        """All that is ready, or None after the last item. The source's exception is raised where it occurred."""
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._ended or not wait)
            taken, self._ready, self._ready_bytes = self._ready, [], 0
            self._changed.notify()
            if taken or not self._ended:
                return taken
        if self._error:
            raise self._error
        return None

    def close(self) -> None:
        with self._changed:
            self._closed, self._ready, self._ready_bytes = True, [], 0
            self._changed.notify()
        self._thread.join(_JOIN_S)
        self.wakeup.close()

    def _read(self, items: Iterable[Item], size_bytes: Callable[[Item], int]) -> None:
        try:
            for item in items:
                with self._changed:
                    if self._closed:
                        return
                    self._ready.append(item)
                    self._ready_bytes += size_bytes(item)
                    if len(self._ready) == 1:
                        self._announce()
                    while len(self._ready) >= self._most_items or self._ready_bytes >= _MOST_BYTES:
                        self._changed.wait()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._announce()

    def _announce(self) -> None:
        self._changed.notify()
        self.wakeup.ring()
