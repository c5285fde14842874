"""Open-set metrics. Known frames are the positive class, and a higher score is more familiar."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import auc, roc_auc_score, roc_curve

Mask = NDArray[np.bool_]


class Separation(msgspec.Struct):
    auroc: float
    oscr: float
    unknowns_accepted_at_95_kept: float
    unknowns_accepted_at_99_kept: float


def separation(scores: NDArray[Any], is_known: Mask, is_right: Mask) -> Separation:
    """OSCR (Dhamija et al. 2018) is the area under: knowns accepted and labelled right, against unknowns accepted."""
    accepted, kept, _ = roc_curve(is_known, scores, drop_intermediate=False)
    oscr = 0.0
    if is_right.any():
        counted = is_right | ~is_known
        oscr = auc(*roc_curve(is_known[counted], scores[counted])[:2]) * is_right.sum() / is_known.sum()
    return Separation(
        auroc=float(roc_auc_score(is_known, scores)),
        oscr=float(oscr),
        unknowns_accepted_at_95_kept=float(accepted[kept >= 0.95 - 1e-12][0]),
        unknowns_accepted_at_99_kept=float(accepted[kept >= 0.99 - 1e-12][0]),
    )
