"""From the members' outputs to one label and the ensemble's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check
from vedette.errors import BundleError

Statistics = NDArray[np.float64]  # [frames, 3]: magnitude, margin and familiarity

MARGIN_WEIGHT = 0.07  # chosen on held-out training classes of signs and of radar chips


class Fused(NamedTuple):
    """The members' word on each frame, taken together."""

    logits: NDArray[np.float64]  # [frames, classes]
    magnitude: NDArray[np.float64]
    closeness: NDArray[np.float64]


@dataclass(slots=True)
class Votes:
    """Each member's word on each frame."""

    logits: NDArray[np.float32]  # [frames, members, classes]
    magnitudes: NDArray[np.float32]  # [frames, members]
    closeness: NDArray[np.float32]

    @classmethod
    def join(cls, parts: Sequence["Votes"], axis: int) -> "Votes":
        """A copy, with further frames (axis 0) or further members (axis 1)."""
        return cls(
            np.concatenate([part.logits for part in parts], axis),
            np.concatenate([part.magnitudes for part in parts], axis),
            np.concatenate([part.closeness for part in parts], axis),
        )

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, frames_and_members: Any) -> "Votes":
        index = frames_and_members
        return Votes(self.logits[index], self.magnitudes[index], self.closeness[index])

    @property
    def members(self) -> int:
        return self.logits.shape[1]

    def mean(self) -> Fused:
        count = self.members
        return Fused(
            self.logits.sum(1, np.float64) / count,
            self.magnitudes.sum(1, np.float64) / count,
            self.closeness.sum(1, np.float64) / count,
        )


class Fusion:
    """The fused logits z are the members' mean (Unweighted Model Averaging), or what a small network makes of all
    their logits (Weighted Model Calibration). See `summarise` for what follows from them.
    """

    def __init__(self, bundle: Bundle) -> None:
        stored = bundle.arrays(bundle.manifest.fusion) if bundle.manifest.fusion else {}
        self._layers = [(stored[f"weight{index}"], stored[f"bias{index}"]) for index in range(len(stored) // 2)]
        if stored and len(stored["weight0"]) != len(bundle.manifest.members) * len(bundle.manifest.classes):
            raise BundleError(f"{bundle.folder} names other members or classes than its fusion was trained on")

    def __call__(self, votes: Votes) -> Fused:
        if not self._layers:
            return votes.mean()
        hidden = votes.logits.reshape(len(votes), -1).astype(np.float64)
        for weight, bias in self._layers:
            logits = hidden @ weight + bias
            hidden = np.maximum(logits, 0)
        return votes.mean()._replace(logits=logits)


def summarise(fused: Fused) -> tuple[NDArray[np.intp], Statistics]:
    """label         argmax_c z_c
    magnitude     mean_m ‖F_m‖
    margin        z_label − log Σ_(c ≠ label) exp z_c, the log-odds of the confidence
    familiarity   mean_m closeness_m + 0.07 · margin
    """
    labels = fused.logits.argmax(axis=1)
    rows = np.arange(len(labels))
    others = fused.logits - fused.logits[rows, labels, None]
    others[rows, labels] = -np.inf
    margin = -np.log(np.exp(others).sum(axis=1) + 1e-300)
    statistics = np.empty((len(labels), 3))
    statistics[:, 0], statistics[:, 1] = fused.magnitude, margin
    statistics[:, 2] = fused.closeness + MARGIN_WEIGHT * margin
    return labels, statistics


def scores_of(statistics: Statistics) -> dict[Check, NDArray[np.float64]]:
    magnitude, margin, familiarity = statistics.T
    return {"magnitude": magnitude, "confidence": 1 / (1 + np.exp(-margin)), "familiarity": familiarity}
