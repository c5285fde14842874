"""Calibration's first step: run the frames through the engines that will serve."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Ranges
from vedette.calibration import ranges
from vedette.data import confusers
from vedette.data.datasets import Dataset
from vedette.engines import build, reference
from vedette.errors import EngineError
from vedette.images import Pixels
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Scorecard

log = logging.getLogger(__name__)

_RANGE_FRAMES = 256
_REFERENCE_FRAMES = 160, 40  # known, and unknown
_REFERENCE_BYTES = 8 * 2**20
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
    reference_frames: Pixels
    reference: Scorecard  # in FP32


def score(cascade: Cascade, frames: Pixels) -> Scored:
    card, votes = cascade.score(frames)
    if not np.isfinite(card.table).all():
        raise EngineError(f"the {cascade.options} engines gave a score that is not a number")
    return Scored(card, votes)


def measure(bundle: Bundle, known: Dataset, unknown: Pixels | None, options: EngineOptions, anew: bool) -> Measurements:
    """`anew` measures the INT8 ranges too, rather than keep the bundle's."""
    rng = np.random.default_rng(0)
    others = confusers.generate(known.frames, _GENERATED_FRAMES, seed=0) if unknown is None else unknown
    if anew:
        log.info("measuring INT8 ranges")
        int8_ranges = ranges.measure(bundle, known.frames[rng.permutation(len(known))[:_RANGE_FRAMES]])
    else:
        int8_ranges = bundle.ranges()
    sample = _reference_frames(known.frames, others, rng)
    with build.first_that_passes(bundle, EngineOptions("onnxruntime", "fp32")) as exact:
        expected = score(exact, sample).card

    def check(cascade: Cascade) -> None:
        reference.compare(cascade.score(sample)[0], expected, {})

    with build.first_that_passes(bundle, options, int8_ranges, check) as serving:
        of_known, of_others = score(serving, known.frames), score(serving, others)
    return Measurements(
        of_known, known.groups, of_others, unknown is not None, serving.options, int8_ranges, sample, expected
    )


def _reference_frames(known: Pixels, unknown: Pixels, rng: np.random.Generator) -> Pixels:
    scale = min(1, max(0.25, _REFERENCE_BYTES / (sum(_REFERENCE_FRAMES) * known[0].nbytes)))
    pools = zip((known, unknown), _REFERENCE_FRAMES, strict=True)
    return np.concatenate([pool[rng.permutation(len(pool))[: round(scale * count)]] for pool, count in pools])
