"""Calibration's first step: run the frames through the engines that will serve."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check, Ranges
from vedette.calibration import checks, serving_engines
from vedette.data import confusers
from vedette.data.datasets import Dataset
from vedette.engines.reference import Reference
from vedette.images import Pixels
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Scorecard

_GENERATED_FRAMES = 300


@dataclass(frozen=True)
class Scored:
    card: Scorecard
    votes: Votes


@dataclass(frozen=True)
class Measurements:
    known: Scored
    groups: NDArray[np.int64]  # of the known frames
    others: Scored
    others_are_real: bool  # or generated
    engines: EngineOptions
    ranges: dict[str, Ranges]
    reference: Reference


def score(cascade: Cascade, frames: Pixels) -> Scored:
    return Scored(*serving_engines.finite_scores(cascade, frames))


def measure(
    bundle: Bundle,
    known: Dataset,
    unknown: Pixels | None,
    options: EngineOptions,
    anew: bool,
    store_frames: bool = False,
) -> Measurements:
    """`anew` measures the INT8 ranges too, rather than keep the bundle's."""
    others = confusers.generate(known.frames, _GENERATED_FRAMES, seed=0) if unknown is None else unknown

    @functools.cache
    def scored(cascade: Cascade) -> tuple[Scored, Scored]:
        return score(cascade, known.frames), score(cascade, others)

    def thresholded(cascade: Cascade) -> list[Check]:
        return checks.thresholded(bundle.manifest, *(each.card.scores for each in scored(cascade)))

    with serving_engines.choose(
        bundle, known.frames, others, options, thresholded, anew=anew, store_frames=store_frames
    ) as (cascade, ranges, reference):
        of_known, of_others = scored(cascade)
    return Measurements(of_known, known.groups, of_others, unknown is not None, cascade.options, ranges, reference)
