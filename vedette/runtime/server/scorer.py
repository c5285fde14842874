"""A cascade as the server uses it: a fault gives `error` decisions, and a self-test tells whether it will pass."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from vedette.errors import EngineError
from vedette.images import Pixels
from vedette.runtime import objects
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decision import Decision
from vedette.runtime.monitor.view import Answered
from vedette.runtime.objects import Sighting
from vedette.runtime.server.batcher import Job
from vedette.runtime.tracks.table import Tracks

log = logging.getLogger(__name__)

_SELF_TEST_FRAMES = 32
_DEADLINE_SHARE = 0.35  # the most that one batch should take. Less would cost throughput, as small batches are dear
_LEAD_MARGIN = 1.25  # a batch may take longer than the last one did
_SPARE_SHARE = 0.1
_MOST_LEAD_SHARE = 0.9


class Scorer:
    def __init__(self, cascade: Cascade, deadline_s: float | None) -> None:
        self.cascade = cascade
        self.frame_format = cascade.bundle.manifest.frame
        self.fatal_fault: EngineError | None = None
        self.seconds_per_frame = self._last_batch_s = self._last_ended_s = 0.0
        self._deadline_s = deadline_s
        self._capacity = 2 * cascade.backend.max_batch  # a GPU copies one batch while it scores the other
        self._frames = np.empty((self._capacity, *self.frame_format.shape), np.uint8)
        self._frame_bytes = math.prod(self.frame_format.shape)
        self._buffer = self._frames.data.cast("B")
        self._self_test_frames = cascade.bundle.arrays(cascade.bundle.calibration.reference)["frames"][
            :_SELF_TEST_FRAMES
        ].copy()
        if fault := self._self_test():  # which also warms the engines up
            raise fault

    @property
    def batch_limit(self) -> int:
        """With a deadline, few enough frames to score well within it."""
        if self._deadline_s is None or not self.seconds_per_frame:
            return self._capacity
        in_time = self._deadline_s * _DEADLINE_SHARE / self.seconds_per_frame
        efficient = min(self._capacity // 16, int(2 * in_time))
        return min(self._capacity, max(int(in_time), efficient, 1))

    @property
    def lead_s(self) -> float:
        """How long before its deadline a frame has to be started."""
        deadline_s = self._deadline_s
        if deadline_s is None or time.monotonic() - self._last_ended_s > deadline_s:
            return 0.0  # or after one slow batch, no frame might ever be tried again
        return min(_LEAD_MARGIN * self._last_batch_s + _SPARE_SHARE * deadline_s, _MOST_LEAD_SHARE * deadline_s)

    def decide(self, jobs: list[Job], tracks: Tracks) -> Sequence[Answered]:
        """Gives each job its decision, and returns the frames and the objects that went through the cascade."""
        started_s, size, buffer = time.monotonic(), self._frame_bytes, self._buffer
        plain = [job for job in jobs if job.sightings is None]
        for row, job in enumerate(plain):
            buffer[row * size : (row + 1) * size] = job.pixels  # type: ignore[assignment]
        if plain:
            decisions = self._guarded(self.cascade.decide, self._frames[: len(plain)])
            for job, decision in zip(plain, decisions, strict=True):
                job.decision = decision
        scored: Sequence[Answered] = plain
        if len(plain) < len(jobs):
            scored = [*plain, *self._decide_objects(jobs, tracks)]
        self._last_ended_s = time.monotonic()
        self._last_batch_s = self._last_ended_s - started_s
        if scored:
            self.seconds_per_frame += (self._last_batch_s / len(scored) - self.seconds_per_frame) / 4
        return scored

    def _decide_objects(self, jobs: list[Job], tracks: Tracks) -> list[Sighting]:
        sightings = [sighting for job in jobs for sighting in job.sightings or ()]
        tracks.decide(sightings, self.cascade.bundle, self._judge)
        for job in jobs:
            if job.sightings is not None:
                for sighting in job.sightings if job.original is not None else ():
                    sighting.original = job.original
                job.decision = objects.reply(job.header, job.sightings)
                if job.decision.status == "error" and not any(each.pixels for each in job.sightings):
                    job.pixels = None  # which counts it as the sender's fault, and not the engine's
        return [each for each in sightings if each.decision]

    def _judge(self, frames: Pixels) -> tuple[list[Decision], list[str]]:
        guesses = [""] * len(frames)

        def decide(frames: Pixels) -> list[Decision]:
            decisions, guesses[:] = self.cascade.decide_with_guesses(frames)
            return decisions

        return self._guarded(decide, frames), guesses

    def _guarded(self, decide: Callable[[Pixels], list[Decision]], frames: Pixels) -> list[Decision]:
        if self.fatal_fault:
            return _errors(len(frames), str(self.fatal_fault))
        try:
            decisions = decide(frames)
        except Exception as error:  # each library has its own
            decisions = _errors(len(frames), f"the engine failed: {error}")
        for decision in decisions:
            if decision.status == "error":
                log.error("%s", decision.reason)
                self.fatal_fault = self._self_test()
                break
        return decisions

    def _self_test(self) -> EngineError | None:
        try:
            reasons = [each.reason for each in self.cascade.decide(self._self_test_frames) if each.status == "error"]
        except Exception as error:
            reasons = [str(error)]
        return EngineError(f"the engine fails on the bundle's own reference frames: {reasons[0]}") if reasons else None


def _errors(count: int, reason: str) -> list[Decision]:
    return [Decision(status="error", reason=reason[:300]) for _ in range(count)]
