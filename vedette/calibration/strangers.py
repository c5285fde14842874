"""Frames that do not belong among the known ones. Each would use up a cut, and open the thresholds to its kind."""

import logging

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Check
from vedette.calibration.metrics import auroc
from vedette.data.datasets import Dataset
from vedette.images import Pixels
from vedette.runtime.cascade.outcome import Rows, Scorecard, Scores

log = logging.getLogger(__name__)

Mask = NDArray[np.bool_]

_BLANK_LEVELS = 2
_DARK_LEVEL, _GLARING_LEVEL, _CLIPPED_SHARE = 10, 250, 0.6
_MOST_UNUSABLE_SHARE = 0.15  # more than this is the data's nature, such as scans on white
_LOW_SCORE_SHARE = 0.1
_LEAST_SEPARATION = 0.98  # the AUROC against noise, of the better half of the frames, for a score worth listening to
_FENCE = 0.4  # of the way from typical noise to a good known frame
_OUTLIER_DEVIATIONS = 4.0
_MOST_NAMED = 100


def rows_that_belong(
    known: Dataset, card: Scorecard, noise: Scorecard, last_check: Check, is_right: Mask, shares_a_trunk: bool
) -> Rows:
    """The others are named in the log. A frame that is given its own label, and surely, belongs however odd it is.

    Guards that share a trunk with a classifier are no second opinion on a hard frame: then the gate must refuse it.
    """
    is_refused = card.scores["gate"] < 0.5 if shares_a_trunk else True
    scores_low = card.scores[last_check] <= np.quantile(card.scores[last_check], _LOW_SCORE_SHARE)
    is_doubtful = ~(is_right & (card.scores["confidence"] > 0.5))
    causes = {
        "it is blank": _blank(known.frames),
        "it is mostly black or white": _clipped(known.frames) & scores_low & is_doubtful,
        "it is like none of the classes": _foreign(card.scores, noise.scores) & is_doubtful & is_refused,
    }
    is_stranger = np.any(list(causes.values()), axis=0)
    if is_stranger.any():
        named = np.flatnonzero(is_stranger)[:_MOST_NAMED]
        lines = [f"  {known.name(row)}: {next(cause for cause in causes if causes[cause][row])}" for row in named]
        lines += [f"  and {is_stranger.sum() - len(named)} more"] if is_stranger.sum() > len(named) else []
        log.warning("leaving out %d frames that do not belong:\n%s", is_stranger.sum(), "\n".join(lines))
    return np.flatnonzero(~is_stranger)


def _blank(frames: Pixels) -> Mask:
    return _unless_common((frames.max(axis=(1, 2)) - frames.min(axis=(1, 2))).max(axis=1) <= _BLANK_LEVELS)


def _clipped(frames: Pixels) -> Mask:
    shares = [max((frame <= _DARK_LEVEL).mean(), (frame >= _GLARING_LEVEL).mean()) for frame in frames]
    return _unless_common(np.array(shares) >= _CLIPPED_SHARE)


def _unless_common(odd: Mask) -> Mask:
    return odd & (odd.mean() < _MOST_UNUSABLE_SHARE)


def _foreign(known: Scores, noise: Scores) -> Mask:
    """Nearer to made frames that show nothing than to the good known frames, and far outside those.

    Each score is scaled so that the median noise is 0 and the known frames' upper quartile 1, and these are averaged.
    Everything is measured on the better frames, where no stranger is.
    """
    scaled = []
    for check, scores in known.items():
        better_half, lowest = scores[scores >= np.median(scores)], np.median(noise[check])
        if check != "confidence" and auroc(better_half, noise[check]) >= _LEAST_SEPARATION:  # which piles up at 1
            scaled.append((scores - lowest) / (np.median(better_half) - lowest))
    if not scaled:
        return np.zeros(len(known["confidence"]), bool)
    standing = np.mean(scaled, axis=0)
    good, best = np.quantile(standing, [0.75, 0.95])  # a standard deviation apart
    return standing < min(_FENCE, good - _OUTLIER_DEVIATIONS * (best - good))
