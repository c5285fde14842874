"""Whole data sets that are not what they were given as. Calibrating on one would turn the bundle inside out."""

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check
from vedette.calibration import thresholds
from vedette.calibration.evidence import NO_LABEL, Evidence
from vedette.calibration.fit import shares_of
from vedette.calibration.metrics import auroc
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import Scorecard, passes

_STRICT_KEEP = 0.9  # whatever the bundle's own, at which most look-alikes might pass
_LEAST_PASSING = 0.3
_PROVING_ACCURACY = 0.6


def refuse_swapped(known: Scorecard, unknown: Scorecard, checks: list[Check]) -> None:
    if all(auroc(known.scores[check], unknown.scores[check]) < 0.5 for check in checks):
        raise InputError(
            "the unknown frames look more familiar than the known ones; are --known and --unknown swapped?"
        )


def refuse_foreign(bundle: Bundle, card: Scorecard, truth: NDArray[np.int64]) -> None:
    """A new site may score far below the old one too. Only labels can tell that from a wrong folder."""
    if not bundle.manifest.calibration:
        return
    before = Evidence.stored_in(bundle)
    cuts = max(len(before.checks), round((1 - _STRICT_KEEP) * len(before.groups)))
    scores = thresholds.capped(before.known.card.scores, bundle.manifest)
    passing = passes(card.scores, thresholds.by_cuts(scores, shares_of(before.checks), cuts)).mean()
    if passing >= _LEAST_PASSING:
        return
    # By class, since a network gives most strange frames one label, which may be the largest folder's.
    right = [(card.labels[truth == label] == label).mean() for label in np.unique(truth[truth != NO_LABEL])]
    if len(right) > 1 and np.mean(right) >= _PROVING_ACCURACY:
        return
    remedy = (
        f"and {np.mean(right):.0%} get their folder's name. If they are of its classes, train on frames like them"
        if len(right) > 1
        else "so they do not seem to be of its classes. If they are, show it by sorting them into class folders"
    )
    raise InputError(
        f"only {passing:.0%} of the --known frames look like those that {bundle.folder} was calibrated on, {remedy};"
        " nothing was changed"
    )
