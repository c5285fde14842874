"""Live sources as one run of frames: the newest of each, in turn. A slow consumer skips frames and does not lag."""

import logging
import threading
import weakref
from collections.abc import Iterator
from functools import partial

from vedette.runtime.frame import Frame, StaleError
from vedette.runtime.sources import streams
from vedette.runtime.sources.live import Capture, Connection, LiveReader
from vedette.runtime.sources.timing import MAX_AGE_S, Pacer

log = logging.getLogger(__name__)


class NewestFrames(Iterator[Frame]):
    """The sources are read until this is dropped."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._waiting = _Waiting()  # apart, so that the readers do not keep this alive

    def add(self, source: str, stream: str, opened: Connection | None) -> None:
        """Without a connection, it is tried until there is one."""
        reader = LiveReader(
            streams.connector(source),
            partial(self._waiting.offer, stream, Pacer(self._fps)),
            partial(log.warning, "lost %s (%s); trying until it is back", stream),
            MAX_AGE_S,
        )
        reader.start(opened)
        weakref.finalize(self, reader.stop)

    def __next__(self) -> Frame:
        stream, capture = self._waiting.take()
        frame = streams.as_frame(capture.number, capture.picture, stream)
        frame.captured_at = capture.captured_at
        if capture.age_s > MAX_AGE_S:
            frame.image = StaleError()
        return frame


class _Waiting:
    def __init__(self) -> None:
        self._newest: dict[Pacer, tuple[str, Capture]] = {}  # by source, the one that has waited longest first
        self._arrived = threading.Condition()

    def offer(self, stream: str, pacer: Pacer, capture: Capture) -> None:
        with self._arrived:
            if pacer.keeps(capture.captured_s) or pacer in self._newest:
                self._newest[pacer] = stream, capture
                self._arrived.notify()

    def take(self) -> tuple[str, Capture]:
        with self._arrived:
            self._arrived.wait_for(lambda: self._newest)
            return self._newest.pop(next(iter(self._newest)))
