"""Choosing the engines that will serve: their INT8 ranges, the reference, and the check that loading will repeat."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check, Ranges
from vedette.calibration import checks, int8_loss, stand_ins
from vedette.calibration.int8_loss import Pair
from vedette.engines import build, reference
from vedette.engines.reference import Noise, Reference
from vedette.errors import EngineError
from vedette.images import Pixels
from vedette.runtime import backends
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS, EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Rows, Scorecard

if TYPE_CHECKING:
    from vedette.calibration.int8_plans import Plans

log = logging.getLogger(__name__)

Scorer = Callable[[Cascade], Sequence[tuple[Scorecard, Votes]]]

# Known frames, and others: for large frames, and for small ones.
_REFERENCE_FRAMES = (40, 10), (160, 40)
_COMPARED_FRAMES = (96, 32), (1000, 300)
_LEAST_SURE_SHARE = 0.04  # of the known frames; rounding changes hardly any other label
_RANGE_FRAMES = 256
_EXACT_GPU_BATCH = 32  # few buckets to build, and enough for a majority
_HEADROOM = 0.7  # the share of the check's limits that the engines may use where the reference is made
_LEAST_KEPT_SHARE = 0.25
_MEAN_PER_MEDIAN = 1.2  # of the size of normal errors
_MOST_REFERENCE_NOISE = 0.3  # spreads; with more, the check would let too much through


class ServingEngines(NamedTuple):
    cascade: Cascade
    ranges: dict[str, Ranges]
    reference: Reference
    float_offsets: dict[Check, float]


class _ReplannedError(Exception):
    """INT8 lost too much, and there is another plan to try."""


@contextmanager
def choose(
    bundle: Bundle,
    known: Pixels,
    truth: NDArray[np.int64],
    others: Pixels,
    options: EngineOptions,
    scored: Scorer,
    *,
    anew: bool,
    store_frames: bool = False,
    measured: dict[str, Ranges] | None = None,
) -> Iterator[ServingEngines]:
    """The fastest engines that lose no accuracy or rejection to FP32, and that pass the reference as it will be stored.

    `scored` gives a candidate's scores of `known`, whose labels are `truth`, and of `others`. `anew` measures the INT8
    ranges, but for those already `measured`, rather than keep the bundle's. `store_frames` puts
    real frames in the reference.
    """
    unstaged = Bundle(bundle.folder, replace(bundle.manifest, calibration=None))
    judge = _Judge(known, truth, others, scored)
    agrees_with_itself = functools.partial(reference.retire_dissenting_buckets, frames=judge.sample)
    with build.first_that_passes(unstaged, _exact_options(options), check=agrees_with_itself) as exact:
        judge.make_reference(exact, store_frames)
        plans = None
        if anew:
            from vedette.calibration.int8_plans import Plans  # ONNX's libraries are slow to import

            plans = Plans(bundle, *judge.shuffled(_RANGE_FRAMES, _RANGE_FRAMES), type(exact.backend), measured or {})
        cascade = None
        while not cascade:
            ranges = plans.ranges if plans else bundle.ranges()
            with suppress(_ReplannedError):
                cascade = build.first_that_passes(bundle, options, ranges, functools.partial(judge.check, exact, plans))
    with cascade:
        yield ServingEngines(cascade, ranges, judge.passed, judge.float_offsets)


class _Judge:
    real: Reference
    offered: Reference
    # These two are of the last candidate.
    passed: Reference
    float_offsets: dict[Check, float]

    def __init__(self, known: Pixels, truth: NDArray[np.int64], others: Pixels, scored: Scorer) -> None:
        self._pools, self._truth, self._scored = (known, others), truth, scored
        self._rng = np.random.default_rng(0)
        self._orders = [self._rng.permutation(len(pool)) for pool in self._pools]
        self._are_small = known.shape[1] * known.shape[2] <= SMALL_FRAME_PIXELS
        self.sample = np.concatenate(self.shuffled(*_REFERENCE_FRAMES[self._are_small]))

    def shuffled(self, known_count: int, other_count: int) -> tuple[Pixels, Pixels]:
        known, others = self._pools
        return known[self._orders[0][:known_count]], others[self._orders[1][:other_count]]

    def make_reference(self, exact: Cascade, store_frames: bool) -> None:
        card, votes = finite_scores(exact, self.sample)
        self.real = dataclasses.replace(Reference.of_real(self.sample, card), logits=votes.mean().logits)
        self.offered = self.real if store_frames else stand_ins.make(self.real, exact, len(self.sample), self._rng)

    def check(self, exact: Cascade, plans: "Plans | None", cascade: Cascade) -> None:
        if len(cascade.backend.buckets) > 1:  # before a bad one can spoil a measurement
            noisy = Noise(np.array([int8_loss.MOST_NOISE]))
            reference.retire_bad_buckets(cascade, dataclasses.replace(self.real, int8_noise=noisy).suited_to(cascade))
        judged = checks.thresholded(cascade.bundle.manifest, *(card.scores for card, _ in self._scored(cascade)))
        real, of_sample = self.real.judging(judged), cascade.score(self.sample)[0]
        try:
            if cascade.options.precision == "int8":
                int8_loss.check_guards(real.errors(of_sample), list(reference.compared(of_sample)))
                self.float_offsets = self._check_ensemble(exact, cascade, judged)
            else:
                reference.compare(of_sample, real, reference.mean_limit(cascade))
                self.float_offsets = {}
        except int8_loss.LossError as error:
            if not plans or not plans.advance(error.check):
                raise
            log.info("trying finer INT8 engines, because %s", error)
            raise _ReplannedError from error
        self.passed = _with_headroom(self.offered.judging(judged), cascade)
        reference.check(cascade, self.passed)

    def _check_ensemble(self, exact: Cascade, cascade: Cascade, judged: list[Check]) -> dict[Check, float]:
        """Returns the offsets for floating point."""
        narrow_known, narrow_others = (card for card, _ in self._scored(cascade))
        counts = _COMPARED_FRAMES[self._are_small]
        known_rows, other_rows = (order[:count] for order, count in zip(self._orders, counts, strict=True))
        least_sure = np.argsort(narrow_known.scores["confidence"])[: math.ceil(_LEAST_SURE_SHARE * len(self._truth))]
        label_rows = np.union1d(known_rows, least_sure)
        sampling = _Sampling(exact, zip(self._pools, (label_rows, other_rows), strict=True))
        exact_known, exact_others = (card for card, _ in self._scored(sampling))
        known, others = Pair(narrow_known, exact_known, known_rows), Pair(narrow_others, exact_others, other_rows)
        int8_loss.check_accuracy(known._replace(rows=label_rows), self._truth)
        int8_loss.check_rejection(known, others, judged)
        return int8_loss.float_offsets(known, judged)


class _Sampling(Cascade):
    """Scores only the given rows of each pool of frames, since FP32 is slow. Any other row repeats one of those."""

    def __init__(self, exact: Cascade, rows_of_pools: Iterable[tuple[Pixels, Rows]]) -> None:
        super().__init__(exact.bundle, exact.backend, exact.options, exact.engines)
        self._rows = {id(pool): rows for pool, rows in rows_of_pools}

    def score(self, frames: Pixels) -> tuple[Scorecard, Votes]:
        rows = self._rows.get(id(frames), np.arange(len(frames)))
        card, votes = super().score(frames[rows])
        places = np.arange(len(frames)) % len(rows)
        places[rows] = np.arange(len(rows))
        return card.take(places), votes[places]


def _exact_options(options: EngineOptions) -> EngineOptions:
    """On the backend that will serve, so that no other library is loaded. ONNX Runtime aborts on some Jetsons."""
    first, _ = backends.candidates(options.backend, options.precision)[0]
    max_batch = min(options.max_batch or _EXACT_GPU_BATCH, _EXACT_GPU_BATCH) if first.on_gpu else options.max_batch
    return EngineOptions(options.backend, "fp32", max_batch)


def finite_scores(cascade: Cascade, frames: Pixels) -> tuple[Scorecard, Votes]:
    card, votes = cascade.score(frames)
    if not np.isfinite(card.table).all():
        raise EngineError(f"the {cascade.options} engines gave a score that is not a number")
    return card, votes


def _with_headroom(offered: Reference, cascade: Cascade) -> Reference:
    """With these engines' noise, and without the frames that they get least right. Real frames have shown them
    sound, and a frame beyond the INT8 ranges would only have them refused later."""
    actual, votes = cascade.score(offered.frames)
    if cascade.options.precision == "int8":
        scores = _MEAN_PER_MEDIAN * np.median(offered.errors(actual), axis=1)
        logits = float(np.sqrt(np.square(offered.logit_errors(votes)).mean(axis=0)).max())
        noise = Noise(scores.clip(max=_MOST_REFERENCE_NOISE), logits)
        offered = dataclasses.replace(offered, int8_noise=noise)
    limited = offered.suited_to(cascade)
    errors = np.where(limited.relabelled(actual), np.inf, limited.errors(actual))
    order = np.argsort(errors.max(axis=0), kind="stable")
    means = errors[:, order].cumsum(axis=1) / np.arange(1, len(order) + 1)
    fits = means.max(axis=0) <= _HEADROOM * reference.mean_limit(cascade)
    fits &= errors.max(axis=0)[order] <= _HEADROOM * reference.row_limit(cascade)
    count = max(np.flatnonzero(fits).max(initial=0) + 1, round(_LEAST_KEPT_SHARE * len(order)))
    return offered.take(np.sort(order[:count]))
