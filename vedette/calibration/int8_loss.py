"""What INT8 costs in accuracy and in rejection, from the same frames scored in INT8 and in FP32.

Thresholds are set on the engines that serve, so a shift of a score costs nothing. It is measured instead, for the
devices that serve in floating point.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ENSEMBLE_CHECKS, Check
from vedette.calibration.evidence import NO_LABEL
from vedette.engines.reference import MAX_MEAN_ERROR, SURE_CONFIDENCE, spreads_of
from vedette.errors import EngineError
from vedette.runtime.cascade.ensemble import SHIFTABLE
from vedette.runtime.cascade.outcome import Rows, Scorecard

MOST_ACCURACY_LOST, MOST_AUROC_LOST = 0.005, 0.005
# The mean absolute error, in spreads. Normal noise of this size (0.2 RMS) costs at most MOST_AUROC_LOST against any
# normal population of unknowns, so it also stands for the look-alikes that calibration does not have.
MOST_NOISE = 0.16
_STANDARD_ERRORS = 1.5  # a smaller loss is as likely luck: rounding turns frames on a boundary both ways
_NEAR_THRESHOLD_SHARE = 1 / 3
_LEAST_OFFSET = 0.02  # spreads


class LossError(EngineError):
    def __init__(self, check: Check, message: str) -> None:
        super().__init__(message)
        self.check = check


class Pair(NamedTuple):
    """Only `rows` were scored in FP32."""

    int8: Scorecard
    fp32: Scorecard
    rows: Rows

    def scores(self, check: Check) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self.int8.scores[check][self.rows], self.fp32.scores[check][self.rows]


def check_guards(errors: NDArray[np.float64], checks: Sequence[Check]) -> None:
    """Their scores get no offset, nor do a scout's estimates. `errors` is [checks, frames], in spreads."""
    limit = MAX_MEAN_ERROR["int8"]
    for check, error in zip(checks, errors.mean(axis=1), strict=True):
        if check not in ENSEMBLE_CHECKS and error > limit:
            raise LossError(check, f"its {check} scores are {error:.2f} spreads off; at most {limit} may be")


def check_accuracy(known: Pair, truth: NDArray[np.int64]) -> None:
    """A frame with no label counts as labelled by FP32, where that is sure. `rows` must hold the least sure frames."""
    narrow, exact, truth = known.int8.labels[known.rows], known.fp32.take(known.rows), truth[known.rows]
    truth = np.where((truth == NO_LABEL) & (exact.scores["confidence"] >= SURE_CONFIDENCE), exact.labels, truth)
    change = (exact.labels == truth).astype(int) - (narrow == truth)
    frames = len(known.int8.labels)
    if change.sum() > max(MOST_ACCURACY_LOST * frames, _STANDARD_ERRORS * math.sqrt(np.abs(change).sum())):
        lost = f"it labels {change.sum()} fewer of {frames} frames right"
        raise LossError("confidence", f"{lost}; at most {MOST_ACCURACY_LOST:.1%} may be lost")


def check_rejection(known: Pair, others: Pair, checks: Collection[Check]) -> None:
    """`rows` must be random."""
    for check in (each for each in checks if each in ENSEMBLE_CHECKS):
        narrow, exact = known.scores(check)
        errors = (narrow - exact) / spreads_of(exact)
        if (noise := np.abs(errors - (errors.mean() if check in SHIFTABLE else 0)).mean()) > MOST_NOISE:
            raise LossError(check, f"its {check} scores are {noise:.2f} spreads off; at most {MOST_NOISE} may be")
        rivals = zip((narrow, exact), others.scores(check), strict=True)
        narrow_wins, exact_wins = (np.sign(ours[:, None] - theirs) / 2 for ours, theirs in rivals)
        lost = exact_wins - narrow_wins
        luck = math.sqrt(sum(lost.mean(axis).var() / lost.shape[1 - axis] for axis in (0, 1)))  # DeLong et al. 1988
        if lost.mean() > max(MOST_AUROC_LOST, _STANDARD_ERRORS * luck):
            raise LossError(check, f"its {check} scores lose {lost.mean():.3f} of AUROC; at most {MOST_AUROC_LOST} may")


def float_offsets(known: Pair, checks: Collection[Check]) -> dict[Check, float]:
    """How much higher INT8 scores the known frames that score lowest, where that is more than chance."""
    offsets = {}
    for check in (each for each in checks if each in SHIFTABLE):
        narrow, exact = known.scores(check)
        lowest = np.argsort(narrow + exact)[: math.ceil(_NEAR_THRESHOLD_SHARE * len(exact))]
        gaps = (narrow - exact)[lowest]
        if abs(gaps.mean()) > max(_LEAST_OFFSET * spreads_of(exact), _STANDARD_ERRORS * gaps.std() / len(gaps) ** 0.5):
            offsets[check] = float(gaps.mean())
    return offsets
