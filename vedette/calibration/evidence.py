"""All that thresholds and a verdict follow from. A bundle stores it, so that another keep needs no frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check
from vedette.runtime.cascade.fusion import Votes, summarise
from vedette.runtime.cascade.outcome import Scorecard

NO_LABEL = -1


@dataclass(frozen=True)
class Prefixes:
    """What the ensemble would say after each number of members."""

    labels: NDArray[np.intp]  # [members, frames]
    statistics: NDArray[np.floating]  # [members, frames, 3]

    @classmethod
    def of(cls, votes: Votes) -> "Prefixes":
        labels, statistics = zip(
            *(summarise(votes[:, : count + 1].mean()) for count in range(votes.members)), strict=True
        )
        return cls(np.stack(labels), np.stack(statistics).astype(np.float32))

    def take(self, frames: NDArray[Any]) -> "Prefixes":
        return Prefixes(self.labels[:, frames], self.statistics[:, frames])


@dataclass(frozen=True)
class Scored:
    card: Scorecard
    prefixes: Prefixes | None  # format 1 stored none

    def take(self, rows: NDArray[np.intp]) -> "Scored":
        return Scored(self.card.take(rows), self.prefixes and self.prefixes.take(rows))

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        arrays = self.card.arrays()
        if self.prefixes:
            arrays |= {"prefix_labels": self.prefixes.labels, "prefix_statistics": self.prefixes.statistics}
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]], prefix: str, checks: list[Check]) -> "Scored":
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        labels = own.get("labels", np.full(own["scores"].shape[1], NO_LABEL))
        prefixes = Prefixes(own["prefix_labels"], own["prefix_statistics"]) if "prefix_labels" in own else None
        return cls(Scorecard.of_table(checks, own["scores"], labels, own.get("estimates")), prefixes)


@dataclass(frozen=True)
class Evidence:
    checks: list[Check]  # those that get thresholds
    known: Scored
    truth: NDArray[np.int64]  # NO_LABEL where a frame came without one
    groups: NDArray[np.int64]
    unknown: Scored | None  # real ones
    auroc_against_noise: float | None  # of the ensemble's best score, against made frames that show nothing
    left_out: int = 0  # frames that did not belong

    def arrays(self) -> dict[str, Any]:
        arrays = self.known.arrays("") | (self.unknown.arrays("unknown_") if self.unknown else {})
        against_noise = {} if self.auroc_against_noise is None else {"auroc_against_noise": self.auroc_against_noise}
        return {**arrays, **against_noise, "truth": self.truth, "groups": self.groups, "left_out": self.left_out}

    @classmethod
    def stored_in(cls, bundle: Bundle) -> "Evidence":
        arrays, checks, frames = (
            bundle.arrays(bundle.calibration.scores),
            bundle.manifest.checks,
            bundle.calibration.frames,
        )
        return cls(
            [check for check in checks if check in bundle.calibration.thresholds],
            Scored.from_arrays(arrays, "", checks),
            arrays.get("truth", np.full(frames, NO_LABEL)),
            arrays.get("groups", np.arange(frames)),
            Scored.from_arrays(arrays, "unknown_", checks) if "unknown_scores" in arrays else None,
            float(arrays["auroc_against_noise"]) if "auroc_against_noise" in arrays else None,
            int(arrays.get("left_out", 0)),
        )
