"""Reference outputs: frames with their FP32 scores, against which every engine is checked on its own device."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.errors import BundleError, EngineError
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.outcome import Scorecard, Thresholds

MAX_CHANGED_SHARE = 0.02
MAX_SCORE_DRIFT = 0.1
_FRAMES_PER_BUCKET = 32


class Agreement(NamedTuple):
    frames: int
    changed: int  # frames with another label, or accepted on one side only
    drift: float  # the worst of the checks' mean absolute errors, in standard deviations of that check


def check(cascade: Cascade) -> Agreement:
    """Raises EngineError if the engines stray from the bundle's reference."""
    bundle = cascade.bundle
    stored, classes = bundle.arrays(bundle.calibration.reference), bundle.manifest.classes
    expected = Scorecard.of_table(bundle.manifest.checks, stored["scores"], stored["labels"])
    actual, votes = cascade.score(stored["frames"])  # not `judge`, in which a broken tier could hide behind a sound one
    if (outputs := votes.logits.shape[2]) != len(classes):
        raise BundleError(f"{bundle.folder} names {len(classes)} classes, but its members have {outputs}")
    agreement = compare(actual, expected, bundle.calibration.thresholds)
    _check_buckets(cascade, stored["frames"], expected.table)
    return agreement


def compare(actual: Scorecard, expected: Scorecard, thresholds: Thresholds) -> Agreement:
    frames = len(actual.labels)
    differs = actual.answers(thresholds) != expected.answers(thresholds)
    changed = int(differs.sum()) if thresholds else 0  # with nothing rejected, unknowns get arbitrary labels
    if changed > max(1, MAX_CHANGED_SHARE * frames):
        raise EngineError(f"it changes {changed} of {frames} reference decisions; at most {MAX_CHANGED_SHARE:.0%} may")
    drifts = np.abs(actual.table - expected.table).mean(axis=1) / _spreads(expected.table)
    for name, drift in zip(actual.scores, drifts, strict=True):
        if not drift <= MAX_SCORE_DRIFT:
            raise EngineError(
                f"its {name} scores are {drift:.2f} standard deviations off; at most {MAX_SCORE_DRIFT} may"
            )
    return Agreement(frames, changed, float(drifts.max()))


def _check_buckets(cascade: Cascade, frames: Pixels, expected: NDArray[np.float64]) -> None:
    """A GPU runs other kernels for each batch size, and the reference as a whole reaches only one or two of them."""
    for size in cascade.backend.buckets:
        batches = np.resize(np.arange(len(frames)), (math.ceil(_FRAMES_PER_BUCKET / size), size))
        errors = np.hstack([cascade.score(frames[rows])[0].table - expected[:, rows] for rows in batches])
        drift = (np.abs(errors).mean(axis=1) / _spreads(expected)).max()
        if not drift <= 2 * MAX_SCORE_DRIFT:  # looser, because the mean is over fewer frames
            raise EngineError(f"in batches of {size}, its scores are {drift:.2f} standard deviations off")


def _spreads(table: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(table.std(axis=1), 0.05 * np.abs(table).mean(axis=1) + 1e-6)
