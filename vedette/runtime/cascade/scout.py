"""The scout: a small network that estimates what the ensemble would say, and settles the frames that it is sure of.

It is sure when its statistics clear the thresholds as early_exit.py describes, with each frame's own σ. In the watchdog
paper's symbiotic form, the same engine call gives the autoencoder's pair and the gate's probability.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, ScoutRule, TierSpec
from vedette.runtime.backends.base import Device, Engine
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import Fused, Statistics, summarise
from vedette.runtime.cascade.outcome import ESTIMATE, Estimates, Outcome, Rows, Scores, Thresholds
from vedette.runtime.cascade.tier import Batch, Tier
from vedette.runtime.decision import Decision


def settled_by_scout(decision: Decision) -> bool:
    return not decision.members and "confidence" in decision.scores


class Settler:
    def __init__(self, rule: ScoutRule, thresholds: Thresholds) -> None:
        self._accept_above, self._reject_below = limits(thresholds)
        self._slopes, self._offsets = np.array(rule.slopes), np.array(rule.offsets)
        self._accept_widths = rule.accept_sigmas * np.array(rule.widenings)
        self._reject_widths = rule.reject_sigmas * np.array(rule.widenings)

    def __call__(self, estimates: Estimates) -> tuple[Statistics, NDArray[np.bool_]]:
        """The statistics in the ensemble's terms, and which frames they settle."""
        statistics, spreads = estimates["statistics"] * self._slopes + self._offsets, estimates["spreads"]
        accepted = (statistics - spreads * self._accept_widths > self._accept_above).all(axis=1)
        return statistics, accepted | (statistics + spreads * self._reject_widths < self._reject_below).any(axis=1)


class Scout(Tier):
    """Its engine gives `logits` and `scores`, after the guards' outputs if it has checks. See docs/bundle.md."""

    def __init__(self, spec: TierSpec, bundle: Bundle, engines: Mapping[str, Engine], device: Device) -> None:
        super().__init__(spec, bundle, engines, device)
        found = bundle.manifest.calibration
        self.settler = Settler(found.scout_rule, found.thresholds) if found and found.scout_rule else None

    @property
    def is_idle(self) -> bool:
        return not (self.settler or self.spec.checks)

    def score(self, batch: Batch, rows: Rows) -> Scores:
        *guards, logits, scores = self.engine(batch.read(self.spec.reads, rows))
        ssim = self.device.ssim(*guards[:2]) if guards else None  # queued before the first wait
        table = self.device.download(scores)
        fused = Fused(self.device.download(logits).astype(np.float64), table[:, 0], table[:, 1])
        batch.estimates = estimates = np.zeros(len(batch.rows), ESTIMATE)
        places = rows - batch.rows[0]
        estimates["label"][places], estimates["statistics"][places] = summarise(fused)
        estimates["spreads"][places] = table[:, 2:]
        return {"ssim": self.device.download(ssim), "gate": self.device.download(guards[2])} if guards else {}

    def decide(self, batch: Batch, rows: Rows, outcome: Outcome) -> Rows:
        if not self.is_idle:
            rows = super().decide(batch, rows, outcome)
        if not self.settler:
            return rows
        estimates = batch.estimates_of(rows)
        statistics, done = self.settler(estimates)
        outcome.conclude(rows[done], estimates["label"][done], statistics[done], members=0)
        return rows[~done]
