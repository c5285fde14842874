"""A source with no end: always its newest picture, and a new connection whenever it is lost."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Protocol

from vedette.errors import InputError
from vedette.runtime.sources.video import Picture

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 8.0
_KEY_FRAME_WAIT_S = 10.0  # a stream that is joined midway starts with frames that cannot be decoded


class Connection(Protocol):
    def pictures(self) -> Generator[Picture, None, None]: ...
    def close(self) -> None: ...


class LiveReader:
    """Reads all the time and keeps only the newest picture, so that a slow consumer skips frames and does not lag."""

    def __init__(self, name: str, connection: Connection, reconnect: Callable[[], Connection]) -> None:
        self._name = name
        self._reconnect = reconnect
        self._started_s = time.monotonic()
        self._count = 0
        self._newest: tuple[int, Picture] | Exception | None = None
        self._arrived = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(connection,), name="camera", daemon=True)
        self._thread.start()

    def newest(self) -> tuple[int, Picture]:
        """With its number. Its time is that of its arrival, as cameras' clocks jump and MJPEG has none."""
        with self._arrived:
            while self._newest is None:
                self._arrived.wait()
            newest, self._newest = self._newest, None
        if isinstance(newest, Exception):
            raise newest
        return newest

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _run(self, first: Connection) -> None:
        connection: Connection | None = first
        retry_s = _FIRST_RETRY_S
        while True:
            count_before, reason = self._count, "it ended"
            try:
                self._read(connection or self._reconnect())
            except InputError as error:
                reason = str(error)
            except Exception as error:  # or the consumer would wait for ever
                return self._offer(error)
            if self._closed.is_set():
                return None
            if connection or self._count > count_before:
                log.warning("lost %s (%s); trying until it is back", self._name, reason)
                retry_s = _FIRST_RETRY_S
            if self._closed.wait(retry_s):
                return None
            connection, retry_s = None, min(2 * retry_s, _LONGEST_RETRY_S)

    def _read(self, connection: Connection) -> None:
        with closing(connection), closing(connection.pictures()) as pictures:
            quiet_until_s = time.monotonic() + _KEY_FRAME_WAIT_S
            for picture in pictures:
                if self._closed.is_set():
                    return
                now_s = time.monotonic()
                if picture.damage and now_s < quiet_until_s:
                    continue
                self._offer((self._count, picture._replace(time_s=round(now_s - self._started_s, 6))))
                self._count, quiet_until_s = self._count + 1, 0

    def _offer(self, newest: tuple[int, Picture] | Exception) -> None:
        with self._arrived:
            self._newest = newest
            self._arrived.notify()
