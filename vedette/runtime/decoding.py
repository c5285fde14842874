"""Threads that decode frames. Lanes take turns, so one stream's backlog does not hold up another's."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from vedette.cores import thread_count
from vedette.errors import InputError

Item = TypeVar("Item")

_MOST_THREADS = 4


def as_refusal(error: Exception) -> InputError:
    """Any failure to decode, such as running out of memory, must cost its frame and no other."""
    return error if isinstance(error, InputError) else InputError(f"the frame could not be decoded: {error!r}")


class DecoderPool(Generic[Item]):
    """`decode` must not raise. Items that are no longer wanted are forgotten as their lane grows."""

    def __init__(self, decode: Callable[[Item], None], is_wanted: Callable[[Item], bool] = lambda item: True) -> None:
        self._decode = decode
        self._is_wanted = is_wanted
        self._lanes: dict[Hashable, deque[Item]] = {}
        self._in_hand = 0
        self._closed = False
        lock = threading.Lock()
        self._has_work, self._is_idle = threading.Condition(lock), threading.Condition(lock)
        count = min(_MOST_THREADS, thread_count())
        self._threads = [threading.Thread(target=self._work, name="decode", daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, item: Item, lane: Hashable = None) -> None:
        with self._has_work:
            waiting = self._lanes.setdefault(lane, deque())
            while waiting and not self._is_wanted(waiting[0]):
                waiting.popleft()
            waiting.append(item)
            self._has_work.notify()

    def wait_until_idle(self) -> None:
        with self._is_idle:
            self._is_idle.wait_for(lambda: not (self._lanes or self._in_hand))

    def close(self) -> None:
        with self._has_work:
            self._closed = True
            self._has_work.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while True:
            with self._has_work:
                self._has_work.wait_for(lambda: self._lanes or self._closed)
                if self._closed:
                    return
                item = self._take()
            self._decode(item)
            del item  # or an idle thread would keep a frame alive
            with self._is_idle:
                self._in_hand -= 1
                self._is_idle.notify()

    def _take(self) -> Item:
        lane = next(iter(self._lanes))
        waiting = self._lanes.pop(lane)
        item = waiting.popleft()
        if waiting:
            self._lanes[lane] = waiting
        self._in_hand += 1
        return item
