"""Choosing the engines that will serve: their INT8 ranges, the reference, and the check that loading will repeat."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.bundle import Bundle, Ranges
from vedette.calibration import checks, ranges, stand_ins
from vedette.engines import build, reference
from vedette.engines.reference import Reference
from vedette.errors import EngineError
from vedette.images import Pixels
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Scorecard

log = logging.getLogger(__name__)

_RANGE_FRAMES = 256
_REFERENCE_FRAMES = 160, 40  # known, and unknown
_REFERENCE_BYTES = 8 * 2**20
_EXACT_GPU_BATCH = 32  # few buckets to build, and enough for a majority
_HEADROOM = 0.7  # the share of the check's limits that the engines may use where the reference is made
_LEAST_KEPT_SHARE = 0.25


class ServingEngines(NamedTuple):
    cascade: Cascade
    ranges: dict[str, Ranges]
    reference: Reference


@contextmanager
def choose(
    bundle: Bundle,
    known: Pixels,
    truth: NDArray[np.int64],
    others: Pixels,
    options: EngineOptions,
    scored: Callable[[Cascade], Sequence[tuple[Scorecard, Votes]]],
    *,
    anew: bool,
    store_frames: bool = False,
) -> Iterator[ServingEngines]:
    """The fastest engines that agree with FP32 on real frames, and that pass the reference as it will be stored.

    `scored` gives a candidate's scores of `known`, whose labels are `truth`, and of `others`. `anew` measures the INT8
    ranges, rather than keep the bundle's. `store_frames` puts real frames in the reference.
    """
    rng = np.random.default_rng(0)
    unstaged = Bundle(bundle.folder, replace(bundle.manifest, calibration=None))
    sample = _sample(known, others, rng)
    agrees_with_itself = functools.partial(reference.retire_dissenting_buckets, frames=sample)
    with build.first_that_passes(unstaged, _exact_options(options), check=agrees_with_itself) as exact:
        real = Reference.of_real(sample, finite_scores(exact, sample)[0])
        offered = real if store_frames else stand_ins.make(real, exact, len(sample), rng)
        offered = dataclasses.replace(offered, logits=exact.score(offered.frames)[1].logits.mean(axis=1))
    if anew:
        log.info("measuring INT8 ranges")
        int8_ranges = ranges.measure(bundle, known[rng.permutation(len(known))[:_RANGE_FRAMES]], type(exact.backend))
    else:
        int8_ranges = bundle.ranges()
    passed = {}

    def check(cascade: Cascade) -> None:
        reference.retire_bad_buckets(cascade, real)  # before they can spoil a measurement
        judged = checks.thresholded(bundle.manifest, *(card.scores for card, _ in scored(cascade)))
        reference.compare(cascade.score(sample)[0], real.judging(judged), reference.mean_limit(cascade))
        passed[cascade] = _with_headroom(offered.judging(judged), cascade)
        reference.check(cascade, passed[cascade])

    with build.first_that_passes(bundle, options, int8_ranges, check) as cascade:
        yield ServingEngines(cascade, int8_ranges, passed[cascade])


def _exact_options(options: EngineOptions) -> EngineOptions:
    """On the backend that will serve, so that no other library is loaded. ONNX Runtime aborts on some Jetsons."""
    first, _ = backends.candidates(options.backend, options.precision)[0]
    max_batch = min(options.max_batch or _EXACT_GPU_BATCH, _EXACT_GPU_BATCH) if first.on_gpu else options.max_batch
    return EngineOptions(options.backend, "fp32", max_batch)


def _sample(known: Pixels, unknown: Pixels, rng: np.random.Generator) -> Pixels:
    scale = min(1, max(0.25, _REFERENCE_BYTES / (sum(_REFERENCE_FRAMES) * known[0].nbytes)))
    pools = zip((known, unknown), _REFERENCE_FRAMES, strict=True)
    return np.concatenate([pool[rng.permutation(len(pool))[: round(scale * count)]] for pool, count in pools])


def finite_scores(cascade: Cascade, frames: Pixels) -> tuple[Scorecard, Votes]:
    card, votes = cascade.score(frames)
    if not np.isfinite(card.table).all():
        raise EngineError(f"the {cascade.options} engines gave a score that is not a number")
    return card, votes


def _with_headroom(offered: Reference, cascade: Cascade) -> Reference:
    """Without the frames that these engines get least right. Real frames have shown them sound, and a frame beyond
    the INT8 ranges would only have them refused later."""
    actual, _ = cascade.score(offered.frames)
    errors = np.where(offered.relabelled(actual), np.inf, offered.errors(actual))
    order = np.argsort(errors.max(axis=0), kind="stable")
    means = errors[:, order].cumsum(axis=1) / np.arange(1, len(order) + 1)
    fits = means.max(axis=0) <= _HEADROOM * reference.mean_limit(cascade)
    fits &= errors.max(axis=0)[order] <= _HEADROOM * reference.row_limit(cascade)
    count = max(np.flatnonzero(fits).max(initial=0) + 1, round(_LEAST_KEPT_SHARE * len(order)))
    return offered.take(np.sort(order[:count]))
