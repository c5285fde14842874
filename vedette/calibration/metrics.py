"""Open-set metrics. Known frames are the positive class, and a higher score is more familiar."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Separation(msgspec.Struct):
    auroc: float
    oscr: float
    unknowns_accepted_at_95_kept: float
    unknowns_accepted_at_99_kept: float


def auroc(known: NDArray[Any], unknown: NDArray[Any]) -> float:
    """The chance that a known frame outscores an unknown one, with a tie counting half."""
    ordered = np.sort(unknown)
    beaten = ordered.searchsorted(known, "left") + ordered.searchsorted(known, "right")
    return float(beaten.mean() / (2 * len(unknown)))


def separation(scores: NDArray[Any], is_known: Mask, is_right: Mask) -> Separation:
    """OSCR (Dhamija et al. 2018) is the area under: knowns accepted and labelled right, against unknowns accepted."""
    known, unknown = np.sort(scores[is_known]), scores[~is_known]

    def accepted_at(kept: float) -> float:
        return float((unknown >= known[int((1 - kept) * len(known) + 1e-9)]).mean())

    return Separation(
        auroc=auroc(known, unknown),
        oscr=auroc(scores[is_right], unknown) * int(is_right.sum()) / len(known) if is_right.any() else 0.0,
        unknowns_accepted_at_95_kept=accepted_at(0.95),
        unknowns_accepted_at_99_kept=accepted_at(0.99),
    )


def deciles(scores: Mapping[str, NDArray[np.floating]], rows: NDArray[np.bool_]) -> dict[str, list[float]]:
    return {check: np.quantile(each[rows], np.arange(1, 10) / 10).tolist() for check, each in scores.items()}
