"""Brings large frames to a server's format before they are sent. Each is kept whole, in case that format changes."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from vedette.cores import thread_count
from vedette.images import FrameFormat
from vedette.runtime.transport import fitting
from vedette.runtime.transport.wire import Message

LARGE_BYTES = 16 * 1024
"""A payload up to this size is sent as it is, which costs less than asking."""

GATHER_S = 0.05
"""The longest that a shrunk frame waits for those behind it. A server spends far less on each frame of a batch."""

_AHEAD_FRAMES = 64
_MOST_THREADS = 4
_MOST_RETURNS = 2  # behind one address, servers of different formats could hand a frame back for ever


class Shrinker:
    def __init__(self, pending: Mapping[int, Message], is_on: bool) -> None:
        self._pending = pending
        self.is_on = is_on
        self._pool = ThreadPoolExecutor(min(_MOST_THREADS, thread_count()), "shrink")
        self._begun: dict[int, tuple[FrameFormat, Future[Message]]] = {}
        self._returns: Counter[int] = Counter()

    def shrink(self, number: int, frame_format: FrameFormat | None, upcoming: Iterable[int]) -> Message:
        """What to send for a frame, which is the first of `upcoming`. A backlog is shrunk on other threads."""
        if frame_format is None or not self._gains(number, frame_format):
            return self._pending[number]
        waiting = [each for each in itertools.islice(upcoming, _AHEAD_FRAMES) if each in self._pending]
        if len(waiting) > 1:
            for each in waiting:
                if each not in self._begun and self._gains(each, frame_format):
                    self._begun[each] = frame_format, self._pool.submit(_shrunk, self._pending[each], frame_format)
        begun_for, future = self._begun.pop(number, (None, None))
        if not future or begun_for != frame_format:
            return _shrunk(self._pending[number], frame_format)
        if not future.done():  # the other half keeps the threads busy meanwhile
            wait([self._begun[each][1] for each in waiting[: len(waiting) // 2] if each in self._begun], GATHER_S)
        return future.result()

    def note_return(self, number: int) -> None:
        if number in self._pending:
            self._returns[number] += 1

    def forget(self, number: int) -> None:
        if begun := self._begun.pop(number, None):
            begun[1].cancel()
        self._returns.pop(number, None)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _gains(self, number: int, frame_format: FrameFormat) -> bool:
        if not self.is_on or number not in self._pending or self._returns[number] >= _MOST_RETURNS:
            return False
        return len(self._pending[number][1]) > max(LARGE_BYTES, math.prod(frame_format.shape))


def _shrunk(message: Message, frame_format: FrameFormat) -> Message:
    try:
        return fitting.fitted(message, frame_format)
    except Exception:  # the server then says what is wrong with it, to its outputs and its metrics too
        return message
