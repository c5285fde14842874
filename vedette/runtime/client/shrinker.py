"""Brings large frames to a server's format before they are sent. Each is kept whole, in case that format changes."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from vedette.cores import thread_count
from vedette.images import FrameFormat
from vedette.runtime.transport import fitting
from vedette.runtime.transport.wire import Message

LARGE_BYTES = 16 * 1024
"""A payload up to this size is sent as it is, which costs less than asking."""

AHEAD_FRAMES = 4
_MOST_RETURNS = 2  # behind one address, servers of different formats could hand a frame back for ever


class Shrinker:
    def __init__(self, pending: Mapping[int, Message], is_on: bool) -> None:
        self._pending = pending
        self._is_on = is_on
        self._pool = ThreadPoolExecutor(min(AHEAD_FRAMES, thread_count()), "shrink")
        self._begun: dict[int, tuple[FrameFormat, Future[Message]]] = {}
        self._returns: Counter[int] = Counter()

    def shrink(self, number: int, frame_format: FrameFormat | None, upcoming: Iterable[int]) -> Message:
        """What to send for a frame. Meanwhile, other threads begin on the next few."""
        if frame_format is None or not self._gains(number, frame_format):
            return self._pending[number]
        for later in itertools.islice(upcoming, AHEAD_FRAMES + 1):
            if later != number and later not in self._begun and self._gains(later, frame_format):
                self._begun[later] = frame_format, self._pool.submit(_shrunk, self._pending[later], frame_format)
        begun = self._begun.pop(number, None)
        return begun[1].result() if begun and begun[0] == frame_format else _shrunk(self._pending[number], frame_format)

    def note_return(self, number: int) -> None:
        if number in self._pending:
            self._returns[number] += 1

    def forget(self, number: int) -> None:
        self._begun.pop(number, None)
        self._returns.pop(number, None)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _gains(self, number: int, frame_format: FrameFormat) -> bool:
        if not self._is_on or number not in self._pending or self._returns[number] >= _MOST_RETURNS:
            return False
        return len(self._pending[number][1]) > max(LARGE_BYTES, math.prod(frame_format.shape))


def _shrunk(message: Message, frame_format: FrameFormat) -> Message:
    try:
        return fitting.fitted(message, frame_format)
    except Exception:  # the server then says what is wrong with it, to its outputs and its metrics too
        return message
