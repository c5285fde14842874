"""How well some features serve a data set, by cross-validation and by leaving classes out in turn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette.calibration.distance import Distance, Features, Labels
from vedette.calibration.metrics import auroc
from vedette.training import probes

_FOLDS = 5
_MOST_PARTS = 4  # of the classes, left out in turn


@dataclass(frozen=True)
class Trial:
    accuracy: float
    auroc: float | None  # against left-out classes; two classes leave none to spare
    lookalike_ranks: list[float]

    @property
    def errors(self) -> float:
        return 1 - self.accuracy + (0 if self.auroc is None else 1 - self.auroc)

    def __str__(self) -> str:
        rejection = "" if self.auroc is None else f", AUROC {self.auroc:.3f} against left-out classes"
        return f"{self.accuracy:.1%} right{rejection}"


def of(features: Features, labels: Labels, folds: NDArray[np.int64], seed: int) -> Trial:
    """Unlike a trained network, a distance forgets a class whole, so no probe is needed."""
    folds = np.where(folds < 0, -1, folds % _FOLDS)
    classes = np.unique(labels)

    def cross_validated(is_known: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Features, Features]:
        """For the held-out known frames, whether each is right and its closeness; then that of the others."""
        numbers = np.unique(labels[is_known]).searchsorted(labels)
        right, known, unknown = [], [], []
        for fold in np.unique(folds[is_known & (folds >= 0)]):
            held = is_known & (folds == fold)
            distance = Distance.fit(features[is_known & ~held], numbers[is_known & ~held])
            reading = distance.read(features[held])
            right.append(reading.squared.argmin(axis=1) == numbers[held])
            known.append(reading.closeness)
            unknown.append(distance.read(features[~is_known]).closeness)
        return np.concatenate(right), np.concatenate(known), np.array(unknown)

    right, _, _ = cross_validated(np.ones(len(labels), bool))
    aurocs, ranks = [], []
    parts = np.array_split(np.random.default_rng(seed).permutation(classes), min(len(classes), _MOST_PARTS))
    for left_out in parts if len(classes) > 2 else []:
        is_known = ~np.isin(labels, left_out)
        if (folds[is_known] >= 0).any():
            _, known, unknown = cross_validated(is_known)
            aurocs.append(auroc(known, unknown.ravel()))
            ranks += [probes.ranks_among(known, unknown[:, labels[~is_known] == each].ravel()) for each in left_out]
    return Trial(float(right.mean()), float(np.mean(aurocs)) if aurocs else None, probes.pooled_ranks(ranks))
