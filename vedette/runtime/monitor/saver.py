"""`--save-rejected`: the serving loop queues frames, and another thread writes them. Nothing waits for a disk."""

import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import FrameFormat, Pixels, to_plain
from vedette.runtime.decision import Decision, TrackId
from vedette.runtime.monitor import pictures
from vedette.runtime.monitor.rejected_folder import BLOCK_BYTES, RejectedFolder
from vedette.runtime.monitor.view import Answered
from vedette.runtime.objects import Sighting
from vedette.runtime.tracks.table import DEFAULT_TIMEOUT_S
from vedette.runtime.transport import wire

log = logging.getLogger(__name__)

DEFAULT_QUOTA_MB = 100
QUEUE_FRAMES = 256
_MOST_OPEN_TRACKS = 1024
_MOST_ORIGINALS_BYTES = 64 * 2**20  # past this, a frame is saved as the networks saw it
_TRAINABLE_SIDE_PX, _SAVED_SIDE_PX = 112, 224  # the least and the most that `train` makes use of
_PAUSE_S = 0.05  # after each file: a covered lens rejects every frame, and writing them all would take a core
_LAST_WRITES_S = 2.0


def is_thumbnail(frame_format: FrameFormat) -> bool:
    """Whether such frames are too small to train a better bundle on, so that their originals are saved."""
    return min(frame_format.height, frame_format.width) < _TRAINABLE_SIDE_PX


class _Rejection(NamedTuple):
    frame: Pixels
    original: wire.Payload | None
    header: wire.Header
    box: Sequence[float] | None
    at_s: float
    reason: str
    track: TrackId | None


class Saver:
    def __init__(self, folder: RejectedFolder, track_timeout_s: float) -> None:
        self._folder = folder
        self._track_timeout_s = track_timeout_s
        self._queue: deque[_Rejection] = deque()
        # Tracks that have yet to settle, the longest unseen first: when each was seen, and what would be saved of it.
        self._open: dict[Hashable, tuple[float, _Rejection | None]] = {}
        self._originals_bytes = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self.counts = {"saved": 0, "skipped": 0, "failed": 0}
        self._thread = threading.Thread(target=self._write_until_closed, name="saver", daemon=True)
        self._thread.start()

    def observe(self, bundle: Bundle, jobs: Sequence[Answered]) -> None:
        with self._lock:
            for job in jobs:
                if isinstance(job, Sighting) and job.key and job.answer:
                    self._follow(job, job.answer, bundle)
                elif job.decision and job.decision.status == "rejected":
                    self._enqueue(self._rejection(job, job.decision, bundle))

    def _follow(self, sighting: Sighting, answer: Decision, bundle: Bundle) -> None:
        """A track is saved once, with its latest frame, when it settles or ends as unknown."""
        if sighting.begins_track:  # so any other with its id has ended
            self._enqueue(self._open.pop(sighting.key, (0, None))[1])
        if answer.status == "error" or (answer.settled and sighting.key not in self._open):
            return
        self._release(self._open.pop(sighting.key, (0, None))[1])
        rejection = self._rejection(sighting, answer, bundle) if answer.status == "rejected" else None
        if answer.settled:
            self._enqueue(rejection)
        elif len(self._open) < _MOST_OPEN_TRACKS:
            self._open[sighting.key] = time.monotonic(), rejection
        else:
            self._release(rejection)
            self.counts["skipped"] += bool(rejection)

    def _rejection(self, job: Answered, decision: Decision, bundle: Bundle) -> _Rejection:
        assert job.pixels and decision.reason
        frame, original = np.frombuffer(job.pixels, np.uint8).reshape(bundle.manifest.frame.shape), job.original
        if original is None or job.header.fitted or self._originals_bytes + len(original) > _MOST_ORIGINALS_BYTES:
            original = None
        self._originals_bytes += 0 if original is None else len(original)
        box, track = (job.box, job.track) if isinstance(job, Sighting) else (None, None)
        return _Rejection(frame, original, job.header, box or job.header.roi, time.time(), decision.reason, track)

    def _release(self, rejection: _Rejection | None) -> None:
        if rejection and rejection.original is not None:
            self._originals_bytes -= len(rejection.original)

    def _enqueue(self, rejection: _Rejection | None) -> None:
        if rejection and len(self._queue) < QUEUE_FRAMES:
            self._queue.append(rejection)
        elif rejection:
            self._release(rejection)
            self.counts["skipped"] += 1

    def _end_tracks(self, seen_before_s: float) -> None:
        with self._lock:
            for key in list(itertools.takewhile(lambda key: self._open[key][0] < seen_before_s, self._open)):
                self._enqueue(self._open.pop(key)[1])

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_WRITES_S)
        self._queue.clear()
        self._thread.join(_LAST_WRITES_S)  # for the file in hand, unless the disk has hung

    def _write_until_closed(self) -> None:
        while True:
            closing = self._closing.wait(_PAUSE_S)
            self._end_tracks(math.inf if closing else time.monotonic() - self._track_timeout_s)
            try:
                rejection = self._queue.popleft()
            except IndexError:
                if closing:
                    return
            else:
                self._write(rejection)
                with self._lock:
                    self._release(rejection)

    def _write(self, rejection: _Rejection) -> None:
        png = pictures.to_png(pictures.to_image(_picture(rejection)))
        stream = wire.stream_name(rejection.header.stream)
        try:
            self._folder.add(png, rejection.at_s, rejection.reason, stream, rejection.track)
        except OSError as error:
            log.warning("could not save a rejected frame, and will try the next: %s", error)
            self.counts["failed"] += 1
        else:
            self.counts["saved"] += 1


def _picture(rejection: _Rejection) -> Pixels:
    """From the original, if there is one: its box, with the shorter side at most 224 pixels."""
    if rejection.original is None:
        return rejection.frame
    header = rejection.header
    try:
        pixels, color = to_plain(wire.to_image(header, rejection.original), wire.layout_of(header))
    except InputError:  # at full scale, it may need more memory than is allowed
        return rejection.frame
    whole = 0, 0, pixels.shape[1], pixels.shape[0]
    width, height = np.clip((rejection.box or whole)[2:], 1, whole[2:])
    scale = min(1, _SAVED_SIDE_PX / min(width, height))
    size = FrameFormat(round(height * scale), round(width * scale), "gray" if color == "gray" else "rgb", "fast")
    (picture,) = size.fit_boxes(pixels, color, [rejection.box or whole])
    return rejection.frame if isinstance(picture, InputError) else picture


@contextmanager
def saving(path: Path, quota_mb: float | None, track_timeout_s: float = DEFAULT_TIMEOUT_S) -> Iterator[Saver]:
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
        saver = Saver(folder, track_timeout_s)
        stack.callback(saver.close)
        yield saver
