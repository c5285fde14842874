"""The decision rule, and the record of applying it to a run of frames."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check
from vedette.runtime.cascade.fusion import Statistics, scores_of
from vedette.runtime.decision import Decision

Rows = NDArray[np.intp]
PASSED = -1


class Outcome:
    def __init__(self, count: int, checks: Sequence[Check], thresholds: Mapping[Check, float]) -> None:
        self.checks = checks
        self.thresholds = thresholds
        self.scores = np.full((len(checks), count), np.nan)  # NaN in the tiers that a frame did not reach
        self.failed_check = np.full(count, PASSED)
        self.labels = np.zeros(count, np.intp)
        self.members = np.zeros(count, np.intp)

    def check(self, rows: Rows, scores: Mapping[Check, NDArray[np.floating]]) -> Rows:
        """Record one tier's scores, and return the rows that pass. A score that is not a finite number fails."""
        for name in reversed(list(scores)):  # so that the first check to fail is the one that stands
            index = self.checks.index(name)
            self.scores[index, rows] = values = scores[name].astype(np.float64)
            passes = (values >= self.thresholds.get(name, -math.inf)) & np.isfinite(values)
            self.failed_check[rows[~passes]] = index
        return rows[self.failed_check[rows] == PASSED]

    def conclude(self, rows: Rows, labels: Rows, statistics: Statistics, members: int) -> None:
        """Record the ensemble's word on these rows."""
        self.labels[rows] = labels
        self.members[rows] = members
        self.check(rows, scores_of(statistics))

    def under(self, thresholds: Mapping[Check, float]) -> "Outcome":
        """What other thresholds would decide, given a run in which every frame got every score."""
        outcome = Outcome(len(self.labels), self.checks, thresholds)
        outcome.labels, outcome.members = self.labels, self.members
        outcome.check(np.arange(len(self.labels)), self.scores_by_check)
        return outcome

    @property
    def scores_by_check(self) -> dict[Check, NDArray[np.float64]]:
        return dict(zip(self.checks, self.scores, strict=True))

    @property
    def answers(self) -> Rows:
        """Each frame's label, or -1 if it was not accepted."""
        return np.where(self.failed_check == PASSED, self.labels, -1)

    def decisions(self, bundle: Bundle) -> list[Decision]:
        classes, checks = bundle.manifest.classes, self.checks
        columns = self.scores.T.round(5), self.failed_check, self.labels, self.members
        decisions = []
        for values, failed, label, members in zip(*(column.tolist() for column in columns), strict=True):
            scores: dict[str, float] = {name: v for name, v in zip(checks, values, strict=True) if math.isfinite(v)}
            decision = Decision(status="accepted", scores=scores, members=members, bundle=bundle.id)
            if failed == PASSED:
                decision.label, decision.confidence = classes[label], scores["confidence"]
            elif checks[failed] in scores:
                decision.status, decision.reason = "rejected", checks[failed]
            else:
                decision.status = "error"
                decision.reason = f"the engine gave {values[failed]} for {checks[failed]}; expected a finite score"
            decisions.append(decision)
        return decisions
