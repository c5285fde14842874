"""From the members' outputs to one label and the ensemble's scores."""

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check

Votes = NDArray[np.float32]  # [frames, members, classes + 2]: each member's logits, magnitude and closeness
Statistics = NDArray[np.float64]  # [frames, 3]: magnitude, margin and familiarity

MARGIN_WEIGHT = 0.07  # chosen on held-out training classes of signs and of radar chips


def stack_votes(earlier: Votes | None, logits: Votes, magnitudes: Votes, closeness: Votes) -> Votes:
    votes = np.concatenate([logits, magnitudes[..., None], closeness[..., None]], axis=2)
    return votes if earlier is None else np.concatenate([earlier, votes], axis=1)


class Fusion:
    """The fused logits z are the members' mean (Unweighted Model Averaging), or what a small network makes of all
    their logits (Weighted Model Calibration). See `summarise` for what follows from them.
    """

    def __init__(self, bundle: Bundle) -> None:
        stored = bundle.arrays(bundle.manifest.fusion) if bundle.manifest.fusion else {}
        self._layers = [(stored[f"weight{index}"], stored[f"bias{index}"]) for index in range(len(stored) // 2)]

    def __call__(self, votes: Votes) -> tuple[NDArray[np.intp], Statistics]:
        return summarise(self.means(votes))

    def means(self, votes: Votes) -> NDArray[np.float64]:
        """For each frame: the fused logits, then the members' mean magnitude and closeness."""
        means = votes.sum(axis=1, dtype=np.float64) / votes.shape[1]
        if self._layers:
            hidden = votes[..., :-2].reshape(len(votes), -1).astype(np.float64)
            for weight, bias in self._layers:
                logits = hidden @ weight + bias
                hidden = np.maximum(logits, 0)
            means[:, :-2] = logits
        return means


def summarise(means: NDArray[np.float64]) -> tuple[NDArray[np.intp], Statistics]:
    """label         argmax_c z_c
    magnitude     mean_m ‖F_m‖
    margin        z_label − log Σ_(c ≠ label) exp z_c, the log-odds of the confidence
    familiarity   mean_m closeness_m + 0.07 · margin
    """
    others = means[:, :-2].copy()
    labels = others.argmax(axis=1)
    rows = np.arange(len(labels))
    others -= others[rows, labels, None]
    others[rows, labels] = -np.inf
    margin = -np.log(np.exp(others).sum(axis=1) + 1e-300)
    statistics = np.empty((len(labels), 3))
    statistics[:, 0], statistics[:, 1] = means[:, -2], margin
    statistics[:, 2] = means[:, -1] + MARGIN_WEIGHT * margin
    return labels, statistics


def scores_of(statistics: Statistics) -> dict[Check, NDArray[np.float64]]:
    magnitude, margin, familiarity = statistics.T
    return {"magnitude": magnitude, "confidence": 1 / (1 + np.exp(-margin)), "familiarity": familiarity}
