"""`--save-rejected`: the serving loop queues frames, and another thread writes them. Nothing waits for a disk."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.monitor import pictures
from vedette.runtime.monitor.rejected_folder import BLOCK_BYTES, RejectedFolder
from vedette.runtime.monitor.view import Answered
from vedette.runtime.transport import wire

log = logging.getLogger(__name__)

DEFAULT_QUOTA_MB = 100
QUEUE_FRAMES = 256
_PAUSE_S = 0.05  # after each file: a covered lens rejects every frame, and writing them all would take a core
_LAST_WRITES_S = 2.0


class _Rejection(NamedTuple):
    frame: Pixels
    at_s: float
    reason: str
    stream: str


class Saver:
    def __init__(self, folder: RejectedFolder) -> None:
        self._folder = folder
        self._queue: deque[_Rejection] = deque()
        self._closing = threading.Event()
        self.counts = {"saved": 0, "skipped": 0, "failed": 0}
        self._thread = threading.Thread(target=self._write_until_closed, name="saver", daemon=True)
        self._thread.start()

    def observe(self, bundle: Bundle, jobs: Sequence[Answered]) -> None:
        rejected = [job for job in jobs if job.decision and job.decision.status == "rejected"]
        room = QUEUE_FRAMES - len(self._queue)
        self.counts["skipped"] += max(0, len(rejected) - room)
        for job in rejected[:room]:
            assert job.pixels and job.decision and job.decision.reason
            frame = np.frombuffer(job.pixels, np.uint8).reshape(bundle.manifest.frame.shape)
            self._queue.append(_Rejection(frame, time.time(), job.decision.reason, wire.stream_name(job.header.stream)))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_WRITES_S)
        self._queue.clear()
        self._thread.join(_LAST_WRITES_S)  # for the file in hand, unless the disk has hung

    def _write_until_closed(self) -> None:
        while True:
            closing = self._closing.wait(_PAUSE_S)
            try:
                rejection = self._queue.popleft()
            except IndexError:
                if closing:
                    return
            else:
                self._write(rejection)

    def _write(self, rejection: _Rejection) -> None:
        png = pictures.to_png(pictures.to_image(rejection.frame))
        try:
            self._folder.add(png, rejection.at_s, rejection.reason, rejection.stream)
        except OSError as error:
            log.warning("could not save a rejected frame, and will try the next: %s", error)
            self.counts["failed"] += 1
        else:
            self.counts["saved"] += 1


@contextmanager
def saving(path: Path, quota_mb: float | None) -> Iterator[Saver]:
    quota_mb = DEFAULT_QUOTA_MB if quota_mb is None else quota_mb
    if not BLOCK_BYTES <= quota_mb * 1e6 < math.inf:
        raise InputError(f"got a quota of {quota_mb:g} MB; expected room for at least one frame, such as 100")
    folder = RejectedFolder(path, int(quota_mb * 1e6))
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path / ".vedette.lock", timeout=0))  # two would each fill the quota
            folder.take_stock()
        except filelock.Timeout:
            raise InputError(f"another server is saving to {path}; give each its own --save-rejected folder") from None
        except OSError as error:
            raise InputError(f"cannot save to {path} ({error.strerror}); name a folder that can be written") from error
        saver = Saver(folder)
        stack.callback(saver.close)
        yield saver
