"""When a live source's pictures were taken, and which of them a lower rate keeps."""

import math

MAX_AGE_S = 2.0
"""By default, a camera's picture is stale when it is older than this."""

_STALL_S = 1.0


class CaptureClock:
    """For one connection. Arrival alone would make a picture that was held up, in a buffer or a parser, look new.

    So time advances as the stream's timestamps do, but never past the present. Cameras' clocks also run slow, so it
    advances too while the reader is idle, which shows that nothing is queued; unless that wait was a stall.
    """

    def __init__(self) -> None:
        self._last: tuple[float, float, float] | None = None

    def captured_s(self, now_s: float, stream_s: float | None, waited_s: float) -> float:
        """`waited_s` is all the time so far that was spent waiting for the stream's data."""
        if stream_s is None:
            return now_s
        captured_s = now_s
        if self._last:
            last_captured_s, last_stream_s, last_waited_s = self._last
            step_s, idle_s = max(0.0, stream_s - last_stream_s), waited_s - last_waited_s
            captured_s = min(now_s, last_captured_s + step_s + (idle_s if idle_s < step_s + _STALL_S else 0))
        self._last = captured_s, stream_s, waited_s
        return captured_s


class Pacer:
    def __init__(self, fps: float | None) -> None:
        self._period_s = 1 / fps if fps else 0.0
        self._due_s = -math.inf

    def keeps(self, captured_s: float) -> bool:
        """Half a period of slack lets a camera at just this rate keep every frame, in spite of jitter."""
        if self._period_s and captured_s < self._due_s - self._period_s / 2:
            return False
        self._due_s = max(self._due_s, captured_s) + self._period_s
        return True
