"""`--show-frames`: the latest frames. They become pictures only when the live page asks."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from vedette.bundle import Bundle
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.monitor import pictures
from vedette.runtime.monitor.view import Answered, ServerView
from vedette.runtime.transport import wire

log = logging.getLogger(__name__)

Card = dict[str, Any]

SHOWN_FRAMES = 8  # of each status
_ENGINE_PATIENCE_S = 1.0
_CORE_SHARE = 0.01  # the most that drawing may take, so large frames and slow devices are redrawn less often


class Gallery:
    def __init__(self, server: ServerView) -> None:
        self._server = server
        self._latest: tuple[Bundle, dict[str, deque[Answered]]] | None = None  # one value, as a reload changes both
        self._drawn: dict[str, list[tuple[float, Card]]] = {"accepted": [], "rejected": []}
        self._redraw_s = 0.0

    def observe(self, bundle: Bundle, jobs: Sequence[Answered]) -> None:
        if not self._latest or self._latest[0] is not bundle:
            self._latest = bundle, {status: deque(maxlen=SHOWN_FRAMES) for status in ("accepted", "rejected")}
        by_status = self._latest[1]
        for job in jobs:
            if job.decision and job.decision.status in by_status:
                by_status[job.decision.status].append(job)

    def cards(self) -> dict[str, list[Card]]:
        """By status, newest first."""
        if self._latest and time.monotonic() >= self._redraw_s:
            (bundle, by_status), began_cpu_s = self._latest, time.thread_time()
            self._drawn = {status: self._cards(bundle, list(jobs)[::-1], status) for status, jobs in by_status.items()}
            self._redraw_s = time.monotonic() + (time.thread_time() - began_cpu_s) / _CORE_SHARE
        now_s = time.monotonic()
        return {
            status: [card | {"age_s": now_s - arrived_s} for arrived_s, card in cards]
            for status, cards in self._drawn.items()
        }

    def _cards(self, bundle: Bundle, jobs: Sequence[Answered], status: str) -> list[tuple[float, Card]]:
        """Each with the time that its frame came."""
        values = np.frombuffer(bytearray().join(job.pixels or b"" for job in jobs), np.uint8)
        frames = values.reshape(-1, *bundle.manifest.frame.shape)
        rebuilt = dict(enumerate(self._reconstruct(bundle, frames) if status == "rejected" else ()))
        return [(job.arrived_s, _card(bundle, job, frames[row], rebuilt.get(row))) for row, job in enumerate(jobs)]

    def _reconstruct(self, bundle: Bundle, frames: Pixels) -> list[pictures.Reconstruction]:
        """With the serving engine only: loading ONNX Runtime beside it would abort the server on some Jetsons."""
        if not (len(frames) and pictures.has_picture_engine(bundle)):
            return []

        def unless_reloaded(cascade: Cascade) -> list[pictures.Reconstruction]:
            return pictures.reconstruct(cascade, frames) if cascade.bundle is bundle else []

        try:
            return self._server.between_batches(unless_reloaded).result(_ENGINE_PATIENCE_S)
        except Exception as error:  # with a stuck or failing engine, the rest of the page is needed all the more
            log.warning("the live page got no reconstructions: %r", error)
            return []


def _card(bundle: Bundle, job: Answered, frame: Pixels, rebuilt: pictures.Reconstruction | None) -> Card:
    assert job.decision
    check = job.decision.reason or "confidence"
    return {
        "stream": wire.stream_name(job.header.stream),
        "label": job.decision.label,
        "check": check,
        "score": job.decision.scores[check],
        "threshold": bundle.calibration.thresholds.get(check),
        "pictures": pictures.view_urls(frame, rebuilt),
    }
