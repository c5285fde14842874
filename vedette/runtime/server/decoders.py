"""Turning payloads into pixels. Compressed and large frames are decoded on other threads, a stream at a time."""

import math
import os
import threading
import time
from collections import deque

from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.decision import Decision
from vedette.runtime.server.batcher import Job, LaneKey
from vedette.runtime.transport import wire
from vedette.runtime.wakeup import Wakeup

_MOST_THREADS = 4


def decode(job: Job, payload: wire.Payload, frame_format: FrameFormat) -> None:
    try:
        job.pixels = wire.to_pixels(job.header, payload, frame_format).tobytes()
    except InputError as error:
        job.decision = Decision(status="error", reason=str(error))
    except Exception as error:  # such as running out of memory: it must cost this frame and no other
        job.decision = Decision(status="error", reason=f"the frame could not be decoded: {error!r}")


class DecoderPool:
    def __init__(self, on_decoded: Wakeup) -> None:
        self._on_decoded = on_decoded
        self._lanes: dict[LaneKey, deque[tuple[Job, FrameFormat]]] = {}
        self._changed = threading.Condition()
        self._closed = False
        count = min(_MOST_THREADS, os.cpu_count() or 1)
        self._threads = [threading.Thread(target=self._work, name="decode", daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, key: LaneKey, job: Job, frame_format: FrameFormat) -> None:
        with self._changed:
            lane = self._lanes.setdefault(key, deque())
            while lane and lane[0][0].payload is None:  # dropped while it waited
                lane.popleft()
            lane.append((job, frame_format))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while entry := self._next():
            _decode_unless_late(*entry)
            self._on_decoded.ring()

    def _next(self) -> tuple[Job, FrameFormat] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._lanes or self._closed)
            if self._closed:
                return None
            key = next(iter(self._lanes))
            lane = self._lanes.pop(key)
            entry = lane.popleft()
            if lane:
                self._lanes[key] = lane
            return entry


def _decode_unless_late(job: Job, frame_format: FrameFormat) -> None:
    payload, job.payload, expires_s = job.payload, None, job.expires_s
    if payload is None or expires_s < time.monotonic():
        return
    # Under overload every frame gets here just in time. If they could then expire, none would ever be scored.
    job.expires_s = math.inf
    decode(job, payload, frame_format)
    job.expires_s = max(expires_s, time.monotonic() + (job.account.deadline_s or 0))
