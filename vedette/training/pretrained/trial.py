"""How well some features serve a data set, by cross-validation and by leaving classes out in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette.calibration.distance import Distance, Features, Labels
from vedette.calibration.metrics import auroc
from vedette.runtime.cascade.fusion import Fused, scores_of, summarise
from vedette.training import probes
from vedette.training.pretrained import heads

_FOLDS = 5
_MOST_PARTS = 4  # of the classes, left out in turn
# Against the margin, in the familiarity. Look-alikes of tight classes fall between them, which the margin shows;
# those of loose classes only lie further out.
_CLOSENESS_WEIGHTS = 0.5, 16.0


@dataclass(frozen=True)
class Trial:
    accuracy: float
    closeness_weight: float = _CLOSENESS_WEIGHTS[-1]
    auroc: float | None = None  # against left-out classes; two classes leave none to spare
    lookalike_ranks: list[float] | None = None
    ranks_left_out: NDArray[np.float64] | None = None  # [folds, frames]: among known frames, with its class left out

    @property
    def errors(self) -> float:
        return 1 - self.accuracy + (0 if self.auroc is None else 1 - self.auroc)

    def __str__(self) -> str:
        rejection = "" if self.auroc is None else f", AUROC {self.auroc:.3f} against left-out classes"
        return f"{self.accuracy:.1%} right{rejection}"


def of(
    features: Features,
    labels: Labels,
    folds: NDArray[np.int64],
    seed: int,
    weights: Sequence[float] = _CLOSENESS_WEIGHTS,
) -> Trial:
    """Unlike a trained network, a distance forgets a class whole, so no probe is needed."""
    folds, classes = np.where(folds < 0, -1, folds % _FOLDS), np.unique(labels)
    known, _ = _cross_validated(features, labels, folds, np.ones(len(labels), bool))
    accuracy = float((known.logits.argmax(axis=1) == labels)[folds >= 0].mean())
    parts = np.array_split(np.random.default_rng(seed).permutation(classes), min(len(classes), _MOST_PARTS))
    masks = [~np.isin(labels, part) for part in parts] if len(classes) > 2 else []
    runs = [(mask, *_cross_validated(features, labels, folds, mask)) for mask in masks if (folds[mask] >= 0).any()]

    def with_weight(weight: float) -> Trial:
        aurocs, ranks, of_frames = [], [], np.zeros((_FOLDS, len(labels)))
        for is_known, of_known, by_fold in runs:
            known = _familiarity(of_known, weight)[is_known & (folds >= 0)]
            unknown, others = np.array([_familiarity(each, weight)[~is_known] for each in by_fold]), labels[~is_known]
            of_frames[:, ~is_known] = np.sort(known).searchsorted(unknown) / len(known)
            aurocs.append(auroc(known, unknown.ravel()))
            ranks += [probes.ranks_among(known, unknown[:, others == each].ravel()) for each in np.unique(others)]
        return Trial(accuracy, weight, float(np.mean(aurocs)), probes.pooled_ranks(ranks), of_frames)

    return min(map(with_weight, weights), key=lambda each: each.errors) if runs else Trial(accuracy, weights[-1])


def _cross_validated(
    features: Features, labels: Labels, folds: NDArray[np.int64], is_known: NDArray[np.bool_]
) -> tuple[Fused, list[Fused]]:
    """What untrained heads say of every frame: without the frame's own fold, and without each fold."""
    numbers = np.unique(labels[is_known]).searchsorted(labels)
    by_fold = []
    for fold in range(_FOLDS):
        rows = is_known & (folds != fold)
        distance = Distance.fit(features[rows], numbers[rows])
        squared, closeness = distance.read(features)
        logits = heads.CONTRAST_LOGITS * heads.contrasts(squared, distance)
        by_fold.append(Fused(logits.astype(np.float64), np.zeros(len(labels)), closeness.astype(np.float64)))
    own = (np.array(column)[folds, np.arange(len(labels))] for column in zip(*by_fold, strict=True))
    return Fused(*own), by_fold


def _familiarity(fused: Fused, closeness_weight: float) -> NDArray[np.float64]:
    return scores_of(summarise(fused._replace(closeness=closeness_weight * fused.closeness))[1])["familiarity"]
