"""Cross-validation, so that the same frames can fit a distance or a head and set its thresholds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette.calibration.distance import Distance, Features, Labels
from vedette.data.datasets import Dataset
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.outcome import Estimates, Rows, Scorecard

FOLDS = 10
_AMPLE_FRAMES = 4000


def plain_split(data: Dataset, seed: int) -> tuple[Dataset, Dataset | None]:
    """(to fit on, to calibrate on). Only a set so large that it will not miss them sets any frames aside."""
    return (data, None) if len(data) <= _AMPLE_FRAMES else data.split(min(0.3, _AMPLE_FRAMES / 2 / len(data)), seed)


def folds_of(data: Dataset, seed: int) -> NDArray[np.int64]:
    """Each frame's fold. Groups stay whole and a class's groups take turns. A class's only group is in none: -1."""
    rng, folds, turn = np.random.default_rng(seed), np.full(len(data), -1), 0
    for label in range(len(data.classes)):
        rows = np.flatnonzero(data.labels == label)
        groups, group_of_row = np.unique(data.groups[rows], return_inverse=True)
        if len(groups) > 1:
            folds[rows] = (turn + rng.permutation(len(groups))[group_of_row]) % FOLDS
            turn += len(groups)
    return folds


def distances(
    features: Features, labels: Labels, folds: NDArray[np.int64], left_out: Iterable[int] = range(FOLDS + 1)
) -> list[Distance]:
    """One fitted without each of these folds. No frame is in fold FOLDS, so that one is fitted on all."""
    return [Distance.fit(features[folds != fold], labels[folds != fold]) for fold in left_out]


def closeness_columns(fits: Sequence[Distance], features: Features, folds: NDArray[np.int64]) -> NDArray[np.float32]:
    """[3, frames]: `HeldOut`'s fitted closeness, unseen closeness and sensitivity."""
    fitted = fits[-1].read(features)
    unseen, nearest = fitted.closeness.copy(), fitted.squared.min(axis=1)
    for fold in range(FOLDS):
        reading = fits[fold].read(features[folds == fold])
        unseen[folds == fold], nearest[folds == fold] = reading.closeness, reading.squared.min(axis=1)
    return np.stack([fitted.closeness, unseen, fitted.squared.min(axis=1) / nearest])


@dataclass(frozen=True)
class HeldOut:
    """What turns the engines' scores of frames that were fitted into those that new frames like them would get."""

    fitted: Votes  # in FP32
    unseen: Votes  # the same, from members that were fitted without the frame's fold
    # Rounding adds about as much to any squared distance, so it moves a frame that lies further out by less.
    sensitivity: NDArray[np.float32]  # [frames, members]
    taught_to_guards: NDArray[np.bool_] | None = None
    of_scout: "HeldOut | None" = None  # if it was fitted to the same frames

    def take(self, rows: Rows) -> "HeldOut":
        taught = None if self.taught_to_guards is None else self.taught_to_guards[rows]
        of_scout = self.of_scout and self.of_scout.take(rows)
        return HeldOut(self.fitted[rows], self.unseen[rows], self.sensitivity[rows], taught, of_scout)

    def applied(self, card: Scorecard, votes: Votes) -> tuple[Scorecard, Votes]:
        votes = Votes(
            self.unseen.logits + (votes.logits - self.fitted.logits),
            self.unseen.magnitudes + (votes.magnitudes - self.fitted.magnitudes),
            self.unseen.closeness + (votes.closeness - self.fitted.closeness) * self.sensitivity,
        )
        labels, statistics = summarise(votes.mean())
        of_ensemble = scores_of(statistics)
        scores = {
            check: of_ensemble[check] if check in of_ensemble else self._as_untaught(values)
            for check, values in card.scores.items()
        }
        estimates = self.of_scout._as_unseen(card.estimates) if self.of_scout else card.estimates
        return Scorecard(scores, labels, estimates), votes

    def _as_unseen(self, estimates: Estimates | None) -> Estimates:
        assert estimates is not None
        rounding, estimates = estimates["statistics"] - summarise(self.fitted.mean())[1], estimates.copy()
        rounding[:, 2] *= self.sensitivity[:, 0]
        estimates["label"], estimates["statistics"] = summarise(self.unseen.mean())
        estimates["statistics"] += rounding
        return estimates

    def _as_untaught(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """A frame that a guard learned takes the score of the same rank among those that it did not."""
        taught = self.taught_to_guards
        if taught is None or taught.all():
            return scores
        scores = scores.copy()
        ranks = (scores[taught].argsort().argsort() + 0.5) / taught.sum()
        scores[taught] = np.quantile(scores[~taught], ranks)
        return scores
