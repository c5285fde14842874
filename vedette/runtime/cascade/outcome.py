"""The decision rule, and the record of applying it to a run of frames."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check
from vedette.runtime.cascade.fusion import Statistics, scores_of
from vedette.runtime.decision import Decision

Rows = NDArray[np.intp]
Scores = Mapping[Check, NDArray[np.floating]]
Thresholds = Mapping[Check, float]
PASSED = -1

ESTIMATE = np.dtype([("label", np.int64), ("statistics", np.float64, 3), ("spreads", np.float64, 3)])
"""A scout's word on one frame: the ensemble's label and statistics, and how far off it expects those to be."""
Estimates = NDArray[Any]


def clears(scores: NDArray[np.floating], threshold: float) -> NDArray[np.bool_]:
    """The threshold rule. A tie passes, and a score that is not a finite number fails."""
    return (scores >= threshold) & np.isfinite(scores)


def passes(scores: Scores, thresholds: Thresholds) -> NDArray[np.bool_]:
    """Which frames clear every threshold."""
    passing = np.ones(len(next(iter(scores.values()))), bool)
    for check, threshold in thresholds.items():
        passing &= clears(scores[check], threshold)
    return passing


@dataclass(frozen=True)
class Scorecard:
    """Every score and the whole ensemble's label, for every frame."""

    scores: dict[Check, NDArray[np.float64]]  # in the order that they are checked
    labels: Rows
    estimates: Estimates | None = None

    @classmethod
    def of_table(
        cls, checks: Sequence[Check], table: NDArray[np.float64], labels: Rows, estimates: Estimates | None = None
    ) -> "Scorecard":
        return cls(dict(zip(checks, table, strict=True)), labels, estimates)

    @classmethod
    def join(cls, parts: Sequence["Scorecard"]) -> "Scorecard":
        scores = {check: np.concatenate([part.scores[check] for part in parts]) for check in parts[0].scores}
        estimates = [part.estimates for part in parts if part.estimates is not None]
        labels = np.concatenate([part.labels for part in parts])
        return cls(scores, labels, np.concatenate(estimates) if estimates else None)

    def take(self, rows: Rows) -> "Scorecard":
        scores = {check: values[rows] for check, values in self.scores.items()}
        return Scorecard(scores, self.labels[rows], None if self.estimates is None else self.estimates[rows])

    def arrays(self) -> dict[str, NDArray[Any]]:
        """As a bundle stores it."""
        optional = {} if self.estimates is None else {"estimates": self.estimates}
        return {"scores": self.table, "labels": self.labels, **optional}

    @property
    def table(self) -> NDArray[np.float64]:
        """[checks, frames], as a bundle stores them."""
        return np.array(list(self.scores.values()))

    def answers(self, thresholds: Thresholds) -> Rows:
        """Each frame's label, or -1 if these thresholds reject it."""
        return np.where(passes(self.scores, thresholds), self.labels, -1)


class Outcome:
    """What the tiers have decided so far."""

    def __init__(self, count: int, checks: Sequence[Check], thresholds: Thresholds) -> None:
        self.checks = checks
        self.thresholds = thresholds
        self.scores = np.full((len(checks), count), np.nan)  # NaN in the tiers that a frame did not reach
        self.failed_check = np.full(count, PASSED)
        self.labels = np.zeros(count, np.intp)
        self.members = np.zeros(count, np.intp)
        self._unchecked: list[tuple[Rows, Statistics]] = []

    def check(self, rows: Rows, scores: Scores) -> Rows:
        """Record one tier's scores, and return the rows that pass."""
        for name in reversed(list(scores)):  # so that the first check to fail is the one that stands
            index = self.checks.index(name)
            self.scores[index, rows] = values = scores[name].astype(np.float64)
            self.failed_check[rows[~clears(values, self.thresholds.get(name, -math.inf))]] = index
        return rows[self.failed_check[rows] == PASSED]

    def conclude(self, rows: Rows, labels: Rows, statistics: Statistics, members: int) -> None:
        """Record the last word on these rows. It counts once `check_conclusions` has been called."""
        self.labels[rows] = labels
        self.members[rows] = members
        self._unchecked.append((rows, statistics))

    def check_conclusions(self) -> None:
        """All at once, since a small batch spends more on NumPy's calls than in them."""
        if self._unchecked:
            rows, statistics = map(np.concatenate, zip(*self._unchecked, strict=True))
            self._unchecked.clear()
            self.check(rows, scores_of(statistics))

    @property
    def answers(self) -> Rows:
        """Each frame's label, or -1 if it was not accepted."""
        return np.where(self.failed_check == PASSED, self.labels, -1)

    def decisions(self, bundle: Bundle, rows: slice = slice(None)) -> list[Decision]:
        classes, checks = bundle.manifest.classes, self.checks
        table = self.scores.T[rows].round(5)
        columns = table, np.isfinite(table).all(axis=1), self.failed_check[rows], self.labels[rows], self.members[rows]
        decisions, bundle_id = [], bundle.id
        for values, has_all, failed, label, members in zip(*(column.tolist() for column in columns), strict=True):
            scores: dict[str, float] = dict(zip(checks, values, strict=False))
            if not has_all:
                scores = {name: value for name, value in scores.items() if math.isfinite(value)}
            decision = Decision(status="accepted", scores=scores, members=members, bundle=bundle_id)
            if failed == PASSED:
                decision.label, decision.confidence = classes[label], scores["confidence"]
            elif checks[failed] in scores:
                decision.status, decision.reason = "rejected", checks[failed]
            else:
                decision.status = "error"
                decision.reason = f"the engine gave {values[failed]} for {checks[failed]}; expected a finite score"
            decisions.append(decision)
        return decisions
