"""The threshold for objects, where the known frames come in tracks.

Each track is played through the rule that will serve, early settling and all. Cutting away ⌊(1 − keep)(n + 1)⌋ of n
tracks keeps that share of new ones, as with frames in thresholds.py.
"""

import math

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ObjectRule
from vedette.calibration.evidence import Evidence
from vedette.calibration.thresholds import cuts_for
from vedette.runtime.cascade.outcome import Thresholds, passes
from vedette.runtime.tracks.evidence import TrackEvidence

LEAST_AUTO_KEEP = 0.98
"""So that 97% of objects are kept when a detector's boxes are looser than the calibration's crops."""

_LEAST_TRACK_FRAMES = 3  # a smaller group is more likely copies of one picture
_MOST_TRACKS = 2000
_MOST_LIKENESS = 0.9
_OUTLIER_SHARE = 0.01
_HALVINGS = 16

_Rows = NDArray[np.intp]


def fit(evidence: Evidence, thresholds: Thresholds, keep: float) -> ObjectRule | None:
    """None if there are too few tracks to keep that share. A track's frames are taken in the order of the data."""
    order = np.argsort(evidence.groups, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(evidence.groups[order])) + 1)
    tracks = [rows for rows in groups if len(rows) >= _LEAST_TRACK_FRAMES]
    if sum(map(len, tracks)) < len(order) / 2:
        return None
    tracks = tracks[:: 1 + len(tracks) // _MOST_TRACKS]
    # Frames that calibration left out as strangers may be hard objects, which a camera will meet too.
    strangers = round(len(tracks) * evidence.left_out / len(order))
    cuts = cuts_for(len(tracks) + strangers, keep)
    if not cuts:
        return None
    most_lost = max(0, cuts - strangers - 1)  # the last cut is the track that lies on the threshold

    card, (*guards, check) = evidence.known.card, thresholds
    spread, likeness = _variation(card.scores[check], tracks)
    scores = np.where(passes(card.scores, {each: thresholds[each] for each in guards}), card.scores[check], -np.inf)
    frames = [list(zip(card.labels[rows].tolist(), scores[rows].tolist(), strict=True)) for rows in tracks]

    def rule(threshold: float) -> ObjectRule:
        return ObjectRule(keep, len(tracks), threshold, spread, likeness)

    # A track that is lost at any sensible threshold must not drive it down to where everything passes.
    lenient, strict = map(float, np.quantile(card.scores[check], [(1 - keep) / 2, 1]))
    most_lost = max(most_lost, _lost(rule(lenient), frames))
    for _ in range(_HALVINGS):
        middle = (lenient + strict) / 2
        lenient, strict = (middle, strict) if _lost(rule(middle), frames) <= most_lost else (lenient, middle)
    return rule(lenient)


def _lost(rule: ObjectRule, tracks: list[list[tuple[int, float]]]) -> int:
    lost = 0
    for frames in tracks:
        evidence = TrackEvidence(rule)
        for label, score in frames:
            evidence.add(label, score)
            if evidence.is_settled:
                break
        lost += not evidence.is_accepted
    return lost


def _variation(scores: NDArray[np.float64], tracks: list[_Rows]) -> tuple[float, float]:
    """Within tracks: the scores' standard deviation, and the correlation of each with the next."""
    scores = scores.clip(min=np.quantile(scores, _OUTLIER_SHARE))
    residuals = [scores[rows] - scores[rows].mean() for rows in tracks]
    variance = float(np.mean(np.concatenate(residuals) ** 2))
    covariance = float(np.mean(np.concatenate([each[1:] * each[:-1] for each in residuals])))
    return math.sqrt(variance), min(max(covariance / variance, 0.0), _MOST_LIKENESS) if variance else _MOST_LIKENESS
