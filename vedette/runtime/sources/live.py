"""A source with no end: read all the time, with a new connection whenever it is lost."""

import math
import re
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple, Protocol

from vedette.errors import InputError
from vedette.runtime.sources.packets import Packets
from vedette.runtime.sources.timing import CaptureClock
from vedette.runtime.sources.video import Picture

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 4.0
_KEY_FRAME_WAIT_S = 10.0  # a stream that is joined midway starts with frames that cannot be decoded
_CATCHING_UP_S = 5.0  # after which only a new connection gets rid of the backlog
_WRONG_ANSWER = re.compile(r"Invalid data|Unauthorized|Forbidden|no video")


class Connection(Protocol):
    packets: Packets

    def pictures(self) -> Generator[Picture, None, None]: ...
    def close(self) -> None: ...


class Capture(NamedTuple):
    number: int
    picture: Picture  # whose time is that of its arrival, from the source's opening
    captured_s: float  # on the monotonic clock

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.captured_s

    @property
    def captured_at(self) -> float:
        return round(time.time() - self.age_s, 6)


class LiveReader:
    """Calls `on_capture` and `on_lost` on a thread of its own. No reason that it gives repeats the source."""

    def __init__(
        self,
        connect: Callable[[], Connection],
        on_capture: Callable[[Capture], None],
        on_lost: Callable[[str], None],
        max_age_s: float,
    ) -> None:
        self._connect = connect
        self._on_capture = on_capture
        self._on_lost = on_lost
        self.max_age_s = max_age_s
        self._started_s = time.monotonic()
        self._count = 0
        self._packets: Packets | None = None
        self._closed = threading.Event()
        self.usable_s = -math.inf  # when the last picture came that was whole and in time
        self.trouble: str | None = None  # since then

    def start(self, opened: Connection | None = None) -> None:
        threading.Thread(target=self._run, args=(opened,), name="camera", daemon=True).start()  # `main` knows the name

    def stop(self) -> None:
        """The connection is closed at its next picture or timeout."""
        self._closed.set()

    @property
    def is_answering(self) -> bool:
        """Whether something is there, even if it gives no picture."""
        packets = self._packets
        return packets.is_flowing if packets else bool(_WRONG_ANSWER.search(self.trouble or ""))

    def _run(self, connection: Connection | None) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            usable_before_s, reason = self.usable_s, "it ended"
            try:
                self._read(connection or self._connect())
            except InputError as error:
                reason = str(error)
            except Exception as error:  # its text may hold the URL
                reason = f"reading it raised {type(error).__name__}"
            self.trouble, self._packets = reason, None
            if self._closed.is_set():
                return
            if connection or self.usable_s > usable_before_s:
                self._on_lost(reason)
                retry_s = _FIRST_RETRY_S
            if self._closed.wait(retry_s):
                return
            connection, retry_s = None, min(2 * retry_s, _LONGEST_RETRY_S)

    def _read(self, connection: Connection) -> None:
        self._packets = packets = connection.packets
        with closing(connection), closing(connection.pictures()) as pictures:
            clock, in_time_s = CaptureClock(), time.monotonic()
            quiet_until_s = in_time_s + _KEY_FRAME_WAIT_S
            for picture in pictures:
                if self._closed.is_set():
                    return
                now_s = time.monotonic()
                captured_s = clock.captured_s(now_s, picture.time_s if packets.keep_time else None, packets.waited_s)
                if now_s - captured_s > self.max_age_s and not picture.damage:
                    self.trouble = f"a frame came {now_s - captured_s:.0f} s late"
                else:
                    in_time_s, self.trouble = now_s, picture.damage or None
                if not self.trouble:
                    self.usable_s = now_s
                if not (picture.damage and now_s < quiet_until_s):
                    arrived = picture._replace(time_s=round(now_s - self._started_s, 6))
                    self._on_capture(Capture(self._count, arrived, captured_s))
                    self._count, quiet_until_s = self._count + 1, 0
                if now_s - in_time_s > _CATCHING_UP_S:
                    raise InputError(self.trouble)
