"""What the server has done, as plain numbers. Names cannot make it grow."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence

from vedette.bundle import Bundle
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.scout import settled_by_scout
from vedette.runtime.monitor.drift import Drift
from vedette.runtime.monitor.senders import Senders
from vedette.runtime.monitor.view import Answered, Received

log = logging.getLogger(__name__)


class Histogram:
    """Takes a batch at a time and no lock; prometheus_client's would cost more than receiving the frame."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, values: Sequence[float]) -> None:
        bounds, counts = self.bounds, self.counts
        for value in values:
            counts[bisect_left(bounds, value)] += 1
        self.total += sum(values)


class Tally:
    def __init__(self) -> None:
        self.decisions: Counter[tuple[str, str]] = Counter()  # by status and reason
        self.tracks: Counter[tuple[str, str]] = Counter()  # their events, by status and cause
        self.reloads = {"ok": 0, "failed": 0}
        self.failed_reload: tuple[str, float] | None = None  # why and when, until one succeeds
        self.queued_s = Histogram((0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5))
        self.batch_frames = Histogram([2**power for power in range(10)])
        self.members = Histogram((1, 2, 3, 4, 6, 8, 12, 16, 24, 32))
        self.settled_by_scout = 0
        self.rejected_files: dict[str, int] = {}  # by result, if they are being saved
        self.cascade: Cascade | None = None
        self.drift: Drift | None = None
        self.senders: Senders | None = None  # only for the live page
        self.observers: list[
            Callable[[Bundle, Sequence[Answered]], None]
        ] = []  # of each scored batch; they must not wait
        self._earlier_seconds_by_tier: dict[str, float] = {}

    def follow(self, cascade: Cascade) -> None:
        self._earlier_seconds_by_tier, self.cascade = self.seconds_by_tier, cascade
        self.drift = Drift(cascade.calibration)
        self.decisions.update(dict.fromkeys(_outcomes(cascade), 0))  # a series that starts at 1 has no first increase

    @property
    def seconds_by_tier(self) -> dict[str, float]:
        totals = Counter(self._earlier_seconds_by_tier)
        totals.update(dict(self.cascade.seconds_by_tier) if self.cascade else {})
        return dict(totals)

    def record(self, jobs: Sequence[Received], scored: Sequence[Answered], scoring_began_s: float) -> None:
        counts, accepted = self.decisions, 0
        for job in jobs:
            decision = job.decision
            assert decision is not None
            reason = decision.reason
            if reason is None:
                accepted += 1
                continue
            if decision.status == "error" and job.pixels is None:
                log.warning("refused a frame: %r", reason)
                reason = "input"
            elif decision.status == "error":
                reason = "engine"
            elif reason == "stale":
                if counts["dropped", reason] % 1000 == 0:
                    log.warning(
                        "dropping stale frames: a camera is frozen or late, a clock is wrong, or this is overloaded"
                    )
            elif decision.status == "dropped" and counts["dropped", reason] % 1000 == 0:
                log.warning("dropping frames that come faster than they can be scored (%s)", reason)
            counts[decision.status, reason] += 1
        counts["accepted", ""] += accepted
        if self.senders:
            self.senders.record(jobs)
        if scored and self.drift and self.cascade:
            decisions = [job.decision for job in scored if job.decision]
            self.queued_s.observe([scoring_began_s - job.arrived_s for job in scored])
            self.batch_frames.observe([len(scored)])
            self.members.observe([decision.members for decision in decisions if decision.members])
            self.settled_by_scout += sum(map(settled_by_scout, decisions))
            # Of a track, only the first and the doubtful frames are scored, which are no fair sample.
            self.drift.observe([decision for decision in decisions if decision.track is None])
            for observe in self.observers:
                observe(self.cascade.bundle, scored)

    def by_status(self) -> dict[str, int]:
        totals = dict.fromkeys(("accepted", "rejected", "dropped", "error"), 0)
        for (status, _), count in list(self.decisions.items()):
            totals[status] += count
        return totals


def _outcomes(cascade: Cascade) -> list[tuple[str, str]]:
    faults = [("dropped", reason) for reason in ("overload", "deadline", "stale")]
    faults += [("error", "input"), ("error", "engine")]
    return [("accepted", ""), *(("rejected", check) for check in cascade.bundle.manifest.checks), *faults]
