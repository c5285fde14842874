"""Threads that decode frames. Lanes take turns, so one stream's backlog does not hold up another's."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from vedette.cores import thread_count
from vedette.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4


def as_refusal(error: Exception) -> InputError:
    """Any failure to decode, such as running out of memory, must cost its frame and no other."""
    return error if isinstance(error, InputError) else InputError(f"the frame could not be decoded: {error!r}")


class _Lane(Generic[Item]):
    """It lasts while it has items, waiting or in hand."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.waiting: deque[Item] = deque()
        self.in_hand = 0
        self.expected_s = 0.0  # to decode an item
        self.next_is_large = False


class DecoderPool(Generic[Item]):
    """None of the functions may raise.

    `passes_over` is asked about a lane's oldest item while a newer one waits, with the seconds that decoding should
    take. Decoding cannot be interrupted, so with `is_small` one more thread takes small items when all are busy.
    """

    def __init__(
        self,
        decode: Callable[[Item], None],
        passes_over: Callable[[Item, float], bool] = lambda item, expected_s: False,
        is_small: Callable[[Item], bool] | None = None,
    ) -> None:
        self._decode = decode
        self._passes_over = passes_over
        self._lanes: dict[Hashable, _Lane[Item]] = {}
        self._turns: dict[_Lane[Item], None] = {}  # the lanes with items waiting, next to be served first
        self._free_threads = min(_MOST_THREADS, thread_count())
        self._closed = False
        self._lock = threading.Lock()
        self._has_work, self._is_stuck, self._is_idle = (threading.Condition(self._lock) for _ in range(3))
        duties: list[Callable[[], None]] = [self._work] * self._free_threads
        if is_small:
            duties.append(partial(self._overtake, is_small))
        self._threads = [threading.Thread(target=duty, name="decode", daemon=True) for duty in duties]
        for thread in self._threads:
            thread.start()

    def submit(self, item: Item, lane: Hashable = None) -> None:
        with self._lock:
            joined = self._lanes.get(lane) or self._lanes.setdefault(lane, _Lane(lane))
            joined.waiting.append(item)
            self._thin(joined)
            self._turns[joined] = None
            self._has_work.notify()
            if not (self._free_threads or joined.in_hand or joined.next_is_large):
                self._is_stuck.notify()

    def wait_until_idle(self) -> None:
        with self._lock:
            self._is_idle.wait_for(lambda: not self._lanes)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._has_work.notify_all()
            self._is_stuck.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        with self._lock:
            while self._has_work.wait_for(lambda: self._turns or self._closed) and not self._closed:
                self._free_threads -= 1
                self._decode_next(next(iter(self._turns)))
                self._free_threads += 1

    def _overtake(self, is_small: Callable[[Item], bool]) -> None:
        with self._lock:
            while not self._closed:
                lane = self._stuck_lane()
                if lane is None:
                    self._is_stuck.wait()
                else:
                    self._decode_next_if(is_small, lane)

    def _stuck_lane(self) -> _Lane[Item] | None:
        if self._free_threads:
            return None
        return next((lane for lane in self._turns if not (lane.in_hand or lane.next_is_large)), None)

    def _decode_next_if(self, is_small: Callable[[Item], bool], lane: _Lane[Item]) -> None:
        self._thin(lane)
        item = lane.waiting[0]
        small = self._unlocked(is_small, item)
        if lane.waiting and lane.waiting[0] is item:
            lane.next_is_large = not small
            if small:
                self._decode_oldest(lane)

    def _decode_next(self, lane: _Lane[Item]) -> None:
        self._thin(lane)
        self._decode_oldest(lane)

    def _thin(self, lane: _Lane[Item]) -> None:
        while len(lane.waiting) > 1 and self._passes_over(lane.waiting[0], lane.expected_s):
            lane.waiting.popleft()

    def _decode_oldest(self, lane: _Lane[Item]) -> None:
        item = lane.waiting.popleft()
        lane.in_hand += 1
        lane.next_is_large = False
        del self._turns[lane]
        if lane.waiting:
            self._turns[lane] = None
        if len(self._turns) > bool(lane.waiting) and not self._free_threads:
            self._is_stuck.notify()
        began_s = time.monotonic()
        self._unlocked(self._decode, item)
        lane.expected_s = max(time.monotonic() - began_s, lane.expected_s * 3 / 4)  # a guess too low wastes a frame
        lane.in_hand -= 1
        if not (lane.in_hand or lane.waiting):
            del self._lanes[lane.key]
            self._is_idle.notify()

    def _unlocked(self, function: Callable[[Item], Result], item: Item) -> Result:
        self._lock.release()
        try:
            return function(item)
        finally:
            self._lock.acquire()
