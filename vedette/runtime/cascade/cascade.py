"""The cascade: a list of tiers, of which each sees only the frames that the last one let go on."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vedette.bundle import Bundle, TierSpec
from vedette.errors import BundleError
from vedette.images import Color, Pixels
from vedette.runtime.backends.base import Backend, Engine, EngineOptions
from vedette.runtime.cascade.ensemble import Ensemble
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.gate import Gate
from vedette.runtime.cascade.outcome import Outcome, Scorecard, Thresholds
from vedette.runtime.cascade.tier import Batch, Tier
from vedette.runtime.cascade.trunk import Trunk
from vedette.runtime.cascade.watchdog import Watchdog
from vedette.runtime.decision import Decision
from vedette.runtime.frame import decide_each

TIERS: dict[str, type[Tier]] = {
    "autoencoder": Watchdog,
    "gate": Gate,
    "trunk": Trunk,
}
"""By their kind in the manifest. The ensemble follows them."""


class Cascade:
    """A bundle, loaded onto a device. On a CPU, threads may share it and take turns; on a GPU, only its loader may."""

    def __init__(self, bundle: Bundle, backend: Backend, options: EngineOptions, engines: Mapping[str, Engine]) -> None:
        self.bundle = bundle
        self.backend = backend
        self.options = options  # with nothing left open
        self.engines = engines
        *specs, last = bundle.manifest.tiers
        self.front = [_class_of(spec)(spec, bundle, engines, backend.device) for spec in specs]
        self.ensemble = Ensemble(last, bundle, engines, backend.device, options.early_exit)
        self.seconds_by_tier: dict[str, float] = Counter()  # type: ignore[assignment]
        self._tiers: list[Tier | Ensemble] = [*self.front, self.ensemble]
        self._buffers_in_use = threading.Lock()
        self._checks = bundle.manifest.checks

    def classify(self, frames: Any, color: Color = "rgb") -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes."""
        return decide_each(frames, color, self.bundle, self.decide)

    def decide(self, frames: Pixels) -> list[Decision]:
        """As `classify`, for frames that are already in the bundle's format."""
        return self.judge(frames, self.bundle.calibration.thresholds).decisions(self.bundle)

    def judge(self, frames: Pixels, thresholds: Thresholds) -> Outcome:
        """Each frame goes only as far as its decision needs."""
        outcome = Outcome(len(frames), self._checks, thresholds)
        with self._buffers_in_use:
            for batch in self._batches(frames):
                rows = batch.rows
                for tier in self._tiers:
                    began_s = time.perf_counter()
                    rows = tier.decide(batch, rows, outcome)
                    self.seconds_by_tier[tier.spec.kind] += time.perf_counter() - began_s
                    if not len(rows):
                        break
        return outcome

    def score(self, frames: Pixels) -> tuple[Scorecard, Votes]:
        """Every frame, of which there must be one, gets every tier's scores and every member's vote."""
        scores = {check: np.empty(len(frames)) for check in self._checks}
        parts = []
        with self._buffers_in_use:
            for batch in self._batches(frames):
                for tier in self.front:
                    for check, values in tier.score(batch, batch.rows).items():
                        scores[check][batch.rows] = values
                parts.append(self.ensemble.votes(batch, batch.rows))
        votes = Votes.join(parts, axis=0)
        labels, statistics = summarise(self.ensemble.fusion(votes))
        return Scorecard(scores | scores_of(statistics), labels), votes

    def _batches(self, frames: Pixels) -> Iterator[Batch]:
        """Stays one upload ahead, so that a GPU copies the next batch while it scores this one."""
        size, device = self.backend.max_batch, self.backend.device
        upcoming = device.upload(frames[:size]) if len(frames) else None
        for start in range(0, len(frames), size):
            current, rest = upcoming, frames[start + size : start + 2 * size]
            upcoming = device.upload(rest) if len(rest) else None
            yield Batch(device, current, np.arange(start, min(start + size, len(frames))))

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Cascade":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _class_of(spec: TierSpec) -> type[Tier]:
    if spec.kind not in TIERS:
        raise BundleError(f"the bundle has a {spec.kind!r} tier, which this release lacks; upgrade Vedette")
    return TIERS[spec.kind]
