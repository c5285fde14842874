"""What a track's frames add up to, and when more of them would not change it.

Each frame gives its best label the amount by which its score clears a floor. The track's score is the floor plus the
leading label's mean, so a frame that names another label, or that a guard refuses, counts as the floor.
The constants were chosen on GTSRB's tracks, with networks that were trained without half of the classes.
"""

import math
from collections.abc import Hashable

from vedette.bundle import Calibration, Check, ObjectRule

MOST_FRAMES = 30
"""By this much evidence, any track has settled."""

_FLOOR_SPREADS = 2  # below the threshold, so that a few hidden or blurred frames cannot outweigh the rest
# An object is at its worst as it comes into view, so giving up on one needs more proof than accepting it.
_ACCEPT_SIGMAS, _REJECT_SIGMAS = 2, 3
_LEAST_FRAMES_TO_ACCEPT, _LEAST_FRAMES_TO_REJECT = 2, 5
_USUAL_LIKENESS = 0.5
_DECILE_RANGE_SIGMAS, _THRESHOLD_SIGMAS = 2.56, 3  # two guesses at a spread, from the frames that were accepted
_LEAST_SPREAD = 1e-4


def check_of(calibration: Calibration) -> Check:
    """The score that adds up: the last to have a threshold."""
    return list(calibration.thresholds)[-1]


def rule_of(calibration: Calibration) -> ObjectRule:
    """A bundle that was calibrated on no tracks holds a track's score to the threshold of a frame's."""
    if calibration.objects:
        return calibration.objects
    check = check_of(calibration)
    threshold, deciles = calibration.thresholds[check], calibration.deciles[check]
    spread = max((deciles[-1] - deciles[0]) / _DECILE_RANGE_SIGMAS, (deciles[4] - threshold) / _THRESHOLD_SIGMAS)
    return ObjectRule(calibration.keep, 0, threshold, spread, _USUAL_LIKENESS)


class TrackEvidence:
    __slots__ = ("_excess_by_label", "_frames", "label", "rule")

    def __init__(self, rule: ObjectRule) -> None:
        self.rule = rule
        self.label: Hashable = None  # the leading one, once a frame has cleared the floor
        self._frames = 0.0
        self._excess_by_label: dict[Hashable, float] = {None: 0.0}

    def add(self, label: Hashable, score: float, weight: float = 1.0) -> None:
        """The score is -inf if an earlier check refused the frame."""
        self._frames += weight
        if score > self._floor:
            totals = self._excess_by_label
            totals[label] = totals.get(label, 0.0) + weight * (score - self._floor)
            self.label = label if totals[label] > totals[self.label] else self.label

    @property
    def score(self) -> float:
        return self._floor + self._excess_by_label[self.label] / self._frames

    @property
    def is_accepted(self) -> bool:
        return self.score >= self.rule.threshold

    @property
    def is_settled(self) -> bool:
        least_frames = _LEAST_FRAMES_TO_ACCEPT if self.is_accepted else _LEAST_FRAMES_TO_REJECT
        return self._frames >= least_frames and self.is_beyond_doubt

    @property
    def is_beyond_doubt(self) -> bool:
        """Whether the score is too far from the threshold for the rest of MOST_FRAMES to carry it across."""
        variance = 1 / self._independent(self._frames) - 1 / self._independent(MOST_FRAMES)
        doubt = self.rule.spread * math.sqrt(max(variance, 0))
        return not -_REJECT_SIGMAS * doubt < self.score - self.rule.threshold < _ACCEPT_SIGMAS * doubt

    def _independent(self, frames: float) -> float:
        """How many unrelated frames would say as much, when each is this alike to the last."""
        return 1 + (frames - 1) * (1 - self.rule.likeness) / (1 + self.rule.likeness)

    @property
    def _floor(self) -> float:
        return self.rule.threshold - _FLOOR_SPREADS * max(self.rule.spread, _LEAST_SPREAD)
