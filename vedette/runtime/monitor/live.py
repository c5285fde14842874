"""The numbers on the live page. The serving loop only counts and appends; the HTTP threads do the arithmetic."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from vedette.bundle import Bundle
from vedette.runtime.monitor import drift
from vedette.runtime.monitor.senders import Senders
from vedette.runtime.monitor.tally import Tally
from vedette.runtime.monitor.view import Answered, ServerView

SAMPLE_INTERVAL_S = 1.0
HISTORY_SAMPLES = 300
SCORED_FRAMES = 2048
_MOST_LATENCIES = 32_768  # between two samples
_BINS = 40


class _Sample(NamedTuple):
    at_s: float
    decisions: Counter[tuple[str, str]]  # since the sample before
    per_s: dict[str, float]  # by status
    latency_ms: list[float] | None  # the median and the 99th percentile


class Live:
    def __init__(self, server: ServerView, tally: Tally) -> None:
        self._server = server
        self._tally = tally
        self._senders = tally.senders = Senders()
        self._bundle: Bundle | None = None
        self._scores: deque[dict[str, float]] = deque(maxlen=SCORED_FRAMES)
        self._latencies_ms: deque[float | None] = deque(maxlen=_MOST_LATENCIES)
        self._history: deque[_Sample] = deque(maxlen=HISTORY_SAMPLES)
        self._sampled_s = time.monotonic()
        self._sampled_decisions: Counter[tuple[str, str]] = Counter()

    def observe(self, bundle: Bundle, jobs: Sequence[Answered]) -> None:
        if bundle is not self._bundle:
            self._scores.clear()
            self._bundle = bundle
        self._scores.extend([job.decision.scores for job in jobs if job.decision])
        self._latencies_ms.extend([job.decision.latency_ms for job in jobs if job.decision])

    def sample_if_due(self) -> None:
        now_s = time.monotonic()
        if (seconds := now_s - self._sampled_s) < SAMPLE_INTERVAL_S:
            return
        latencies_ms, self._latencies_ms = self._latencies_ms, deque(maxlen=_MOST_LATENCIES)
        totals = Counter(dict(self._tally.decisions))
        decisions = totals - self._sampled_decisions
        self._sampled_s, self._sampled_decisions = now_s, totals
        per_s: dict[str, float] = {}
        for (status, _), count in decisions.items():
            per_s[status] = per_s.get(status, 0) + count / seconds
        percentiles = np.percentile(np.array(list(latencies_ms), float), [50, 99]).tolist() if latencies_ms else None
        self._history.append(_Sample(now_s, decisions, per_s, percentiles))
        if cascade := self._tally.cascade:
            self._senders.judge(now_s, cascade.bundle.calibration.keep)

    def state(self) -> dict[str, Any] | None:
        """None until a bundle is serving."""
        cascade, drifting = self._tally.cascade, self._tally.drift
        if not (cascade and drifting):
            return None
        bundle, now_s, history = cascade.bundle, time.monotonic(), list(self._history)
        found, failure = cascade.calibration, self._tally.failed_reload
        scores = list(self._scores) if self._bundle is bundle else []
        recent: Counter[tuple[str, str]] = Counter()
        for sample in history:
            recent.update(sample.decisions)
        return {
            "bundle": {
                "name": _printable(bundle.folder.absolute().name),
                "id": bundle.id,
                "engines": str(cascade.options),
                "classes": bundle.manifest.classes,
                "keep": found.keep,
                "quality": bundle.manifest.quality or None,
            },
            "failed_reload": failure and {"error": _printable(failure[0]), "age_s": now_s - failure[1]},
            "cameras": self._rows(),
            "totals": self._tally.by_status(),
            "history": [
                {"age_s": now_s - each.at_s, "per_s": each.per_s, "latency_ms": each.latency_ms} for each in history
            ],
            "exits": _exits(bundle, recent),
            "scores": [
                {"check": check, "threshold": found.thresholds.get(check), "deciles": found.deciles[check]}
                | histogram(
                    [each[check] for each in scores if check in each], found.thresholds.get(check), found.deciles[check]
                )
                for check in bundle.manifest.checks
            ],
            "drift": {"firing": drifting.firing, "limit": drift.THRESHOLD, "shifts": drifting.measured_shifts},
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "is_sender": is_sender, **asdict(view)}
            | ({"state": "ended"} if is_sender and name in self._senders.ended else {})
            for is_sender, views in ((False, self._server.cameras), (True, self._senders.views))
            for name, view in views.items()
        ]


def _printable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def histogram(scores: list[float], threshold: float | None, deciles: list[float]) -> dict[str, Any]:
    """The bins span the deciles too, and one edge is the threshold, so no bin mixes passes with failures."""
    edge = deciles[0] if threshold is None else threshold
    marks = np.array([edge, *deciles, *scores])
    width = float(np.ptp(marks)) / _BINS or 1.0
    bins = np.floor((marks - edge) / width).astype(int)
    first = min(int(bins.min()), -1)
    counts = np.bincount(bins[1 + len(deciles) :] - first, minlength=bins.max() - first + 1)
    return {"start": edge + first * width, "bin_width": width, "counts": counts.tolist()}


def _exits(bundle: Bundle, decisions: Counter[tuple[str, str]]) -> list[dict[str, Any]]:
    """Where frames left the cascade, in its order."""
    exits = [
        (check if check == tier.kind else f"{tier.kind}: {check}", "rejected", decisions["rejected", check])
        for tier in bundle.manifest.tiers
        for check in tier.checks
        if check in bundle.calibration.thresholds
    ]
    for status in ("accepted", "dropped", "error"):
        exits.append((status, status, sum(count for (each, _), count in decisions.items() if each == status)))
    return [{"name": name, "status": status, "frames": frames} for name, status, frames in exits]
