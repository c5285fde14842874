"""`vedette eval`: run known and unknown frames through a cascade, and measure it."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ENSEMBLE_CHECKS, Check, Manifest
from vedette.calibration import thresholds
from vedette.calibration.evidence import Evidence
from vedette.calibration.fit import shares_of
from vedette.calibration.metrics import Separation, separation
from vedette.calibration.serving_engines import finite_scores
from vedette.data import large_arrays
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import scores_of, summarise
from vedette.runtime.cascade.outcome import Scores, passes


class Summary(msgspec.Struct):
    bundle: str
    backend: str
    precision: str
    known_frames: int
    unknown_frames: int
    accuracy: float  # of the whole ensemble's label, on every known frame
    cascade: Separation | None  # from sweeping `keep`; None with no unknown frames
    unguarded: Separation | None  # the same, without the autoencoder and the gate
    by_check: dict[str, Separation]  # each score alone
    # As served: with the bundle's thresholds, and early exit unless it was turned off.
    knowns_kept: float
    accuracy_when_kept: float | None
    unknowns_accepted: float | None
    knowns_rejected_by: dict[str, int]
    unknowns_rejected_by: dict[str, int]
    members_per_known_frame: float
    changed_by_early_exit: float  # the scout's and the members'
    knowns_settled_by_scout: float | None = None


def strictness_survived(
    scores: Scores, calibration: Scores, manifest: Manifest, checks: Sequence[Check]
) -> NDArray[np.float64]:
    """A score for a cascade of these checks: how far `keep` can be lowered before each frame is rejected.

    Frames that fail at the highest `keep` that calibration supports are ranked by how far they fall short.
    """
    settings = thresholds.sweep(thresholds.capped(calibration, manifest), shares_of(checks))
    survived = np.sum([passes(scores, each) for each in settings], axis=0)
    margins = [(scores[name] - settings[0][name]) / (calibration[name].std() + 1e-9) for name in checks]
    return np.where(survived > 0, survived, np.min(margins, axis=0))


class Rates(NamedTuple):
    knowns_kept: float
    accuracy_when_kept: float | None
    unknowns_accepted: float | None


class Evaluation:
    """A frame of `known` whose class the bundle lacks counts as unknown. There may be no unknown frames."""

    def __init__(self, cascade: Cascade, known: Dataset, unknown: Pixels) -> None:
        self.bundle = bundle = cascade.bundle
        self.backend, self.precision = str(cascade.options.backend), str(cascade.options.precision)
        self.backend_class = type(cascade.backend)
        self.frames = large_arrays.concatenate([known.frames, unknown])
        self.truth = np.r_[_labels_in(bundle.manifest.classes, known), np.full(len(unknown), -1)]
        self.is_known = self.truth >= 0
        self.has_unknowns = not self.is_known.all()
        self.complete, self.votes = finite_scores(cascade, self.frames)
        began_s = time.perf_counter()
        self.served = cascade.judge(self.frames, bundle.calibration.thresholds)
        self.frames_per_s = len(self.frames) / (time.perf_counter() - began_s)
        self.is_right = self.is_known & (self.complete.labels == self.truth)
        self.checks = list(bundle.calibration.thresholds)
        self.evidence = Evidence.stored_in(bundle)

    def strictness_survived(self, checks: Sequence[Check]) -> NDArray[np.float64]:
        return strictness_survived(self.complete.scores, self.evidence.known.card.scores, self.bundle.manifest, checks)

    @cached_property
    def curves(self) -> dict[str, NDArray[np.generic]]:
        unguarded = [check for check in self.checks if check in ENSEMBLE_CHECKS]
        return {
            "cascade": self.strictness_survived(self.checks),
            "unguarded": self.strictness_survived(unguarded),
            **self.complete.scores,
        }

    def measure(self, scores: NDArray[np.generic]) -> Separation:
        return separation(scores, self.is_known, self.is_right)

    def by_members(self, members: int) -> tuple[float, float | None]:
        """Accuracy, and the AUROC of the last check, when only the first members are averaged."""
        labels, statistics = summarise(self.votes[:, :members].mean())
        accuracy = float((labels == self.truth)[self.is_known].mean())
        return accuracy, self.measure(scores_of(statistics)[self.checks[-1]]).auroc if self.has_unknowns else None

    def rates(self, answers: NDArray[np.intp]) -> Rates:
        kept = self.is_known & (answers >= 0)
        return Rates(
            float(kept.sum() / self.is_known.sum()),
            float((self.truth == answers)[kept].mean()) if kept.any() else None,
            float((answers[~self.is_known] >= 0).mean()) if self.has_unknowns else None,
        )

    def names_of(self, labels: NDArray[np.integer]) -> NDArray[np.object_]:
        """None for -1."""
        return np.array([*self.bundle.manifest.classes, None], object)[labels]

    def summary(self) -> Summary:
        known, answers = self.is_known, self.served.answers
        measured = {name: self.measure(scores) for name, scores in self.curves.items()} if self.has_unknowns else {}
        by_scout = (self.served.members == 0) & np.isfinite(self.served.scores[-1])

        def rejected_by(rows: NDArray[np.bool_]) -> dict[str, int]:
            failed = self.served.failed_check[rows]
            return {check: int((failed == self.served.checks.index(check)).sum()) for check in self.checks}

        return Summary(
            bundle=self.bundle.id,
            backend=self.backend,
            precision=self.precision,
            known_frames=int(known.sum()),
            unknown_frames=int((~known).sum()),
            accuracy=float(self.is_right[known].mean()),
            cascade=measured.pop("cascade", None),
            unguarded=measured.pop("unguarded", None),
            by_check=measured,
            **self.rates(answers)._asdict(),
            knowns_rejected_by=rejected_by(known),
            unknowns_rejected_by=rejected_by(~known),
            members_per_known_frame=float(self.served.members[known].mean()),
            changed_by_early_exit=float((answers != self.complete.answers(self.served.thresholds)).mean()),
            knowns_settled_by_scout=float(by_scout[known].mean()) if self.bundle.manifest.scout else None,
        )


def _labels_in(classes: list[str], known: Dataset) -> NDArray[np.int64]:
    labels = known.labels_in(classes)
    if (labels < 0).all():
        raise InputError(
            f"the known frames have only classes that the bundle lacks, such as {known.classes[known.labels[0]]!r};"
            f" classes are matched by name, and the bundle's first is {classes[0]!r}"
        )
    return labels
