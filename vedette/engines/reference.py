"""The reference: frames with their FP32 scores, against which every engine is checked on its own device.

No verdict depends on the value of a threshold, so changing the share that a bundle keeps never costs it an engine.
"""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ENSEMBLE_CHECKS, Bundle, Check
from vedette.errors import BundleError, EngineError
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes, scores_of
from vedette.runtime.cascade.outcome import ESTIMATE, Estimates, Rows, Scorecard

log = logging.getLogger(__name__)

MAX_CHANGED_SHARE = 0.02
# Errors are in spreads of their score.
MAX_MEAN_ERROR = {"int8": 0.1, "fp16": 0.05, "fp32": 0.05}
MAX_ROW_ERROR = {"int8": 1.5, "fp16": 0.5, "fp32": 0.5}
_MAX_LOGIT_ERROR = 0.15  # one class's root mean square, in the spread of all logits
_MAX_SLOT_GAP = 0.2  # between copies of one frame in one batch
SURE_CONFIDENCE = 2 / 3  # below this, rounding may swap the two likeliest classes
_FRAMES_PER_BUCKET = 32
_LOG_ERROR_SPREAD = 1.0  # a scout may expect errors a tenth larger or smaller in INT8
_OTHER_DEVICE_NOISE = 2.5  # of calibration's: TensorRT's signed levels, or a CPU's 7-bit weights, up to double it
_SURE_MARGIN_NOISES = 6


def spreads_of(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Along the last axis."""
    return np.maximum(scores.std(axis=-1), 0.05 * np.abs(scores).mean(axis=-1) + 1e-6)


class Noise(NamedTuple):
    """How far the INT8 engines that calibration approved were off. It widens the limits, for INT8 alone."""

    scores: NDArray[np.float64]  # the typical error of each of `compared`, or of all, in spreads
    logits: float = 0  # the worst class's root mean square, in the spread of all logits


@dataclass(frozen=True)
class Reference:
    frames: Pixels
    card: Scorecard
    spreads: NDArray[np.float64]  # each check's standard deviation on real frames; infinite if it is not judged
    are_stand_ins: bool
    logits: NDArray[np.floating] | None = None  # the members' mean; stand-ins' labels do not cover every class
    int8_noise: Noise | None = None
    slack: NDArray[np.float64] | float = 1  # multiplies the spread of each of `compared`
    sure_confidence: float = SURE_CONFIDENCE
    logit_limit: float = _MAX_LOGIT_ERROR

    @classmethod
    def of_real(cls, frames: Pixels, card: Scorecard) -> "Reference":
        return cls(frames, card, spreads_of(card.table), False)

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> "Reference":
        stored = bundle.arrays(bundle.calibration.reference)
        if (shape := stored["frames"].shape[1:]) != (stated := bundle.manifest.frame.shape):
            raise BundleError(f"{bundle.folder} states frames of {stated}, but was calibrated on {shape}")
        card = Scorecard.of_table(bundle.manifest.checks, stored["scores"], stored["labels"], stored.get("estimates"))
        if "spreads" not in stored:  # format 1
            return cls.of_real(stored["frames"], card).judging(bundle.calibration.thresholds)
        noise = Noise(stored["score_noise"], float(stored["logit_noise"])) if "score_noise" in stored else None
        are_stand_ins = bool(stored["are_stand_ins"])
        reference = cls(stored["frames"], card, stored["spreads"], are_stand_ins, stored.get("logits"), noise)
        return reference.judging(bundle.calibration.thresholds)

    def arrays(self) -> dict[str, Any]:
        """As a bundle stores it."""
        scored = {"frames": self.frames, **self.card.arrays()}
        optional: dict[str, Any] = {} if self.logits is None else {"logits": self.logits.astype(np.float32)}
        if self.int8_noise:
            optional |= {"score_noise": self.int8_noise.scores, "logit_noise": self.int8_noise.logits}
        return scored | optional | {"spreads": self.spreads, "are_stand_ins": self.are_stand_ins}

    def judging(self, checks: Collection[Check]) -> "Reference":
        """Any other score only has to be a finite number."""
        return replace(self, spreads=np.where([each in checks for each in self.card.scores], self.spreads, np.inf))

    def suited_to(self, cascade: Cascade) -> "Reference":
        """With the limits for its precision, and the offsets that it adds to its scores."""
        if offsets := cascade.ensemble.offsets:
            scores = {check: each + offsets.get(check, 0) for check, each in self.card.scores.items()}
            return replace(self, card=replace(self.card, scores=scores))
        if cascade.options.precision != "int8" or not (noise := self.int8_noise):
            return self
        margin = 0 if self.logits is None else _SURE_MARGIN_NOISES * noise.logits * float(self.logits.std())
        return replace(
            self,
            slack=np.maximum(1, _OTHER_DEVICE_NOISE * noise.scores / MAX_MEAN_ERROR["int8"]),
            int8_noise=None,
            sure_confidence=max(self.sure_confidence, 1 / (1 + math.exp(-margin))),
            logit_limit=max(self.logit_limit, _OTHER_DEVICE_NOISE * noise.logits),
        )

    def take(self, rows: Rows) -> "Reference":
        logits = None if self.logits is None else self.logits[rows]
        return replace(self, frames=self.frames[rows], card=self.card.take(rows), logits=logits)

    def errors(self, actual: Scorecard) -> NDArray[np.float64]:
        """[scores, frames], in spreads: one row for each of `compared`."""
        table, expected = (np.array(list(compared(card).values())) for card in (actual, self.card))
        spreads = np.r_[self.spreads, self.spreads[-len(ENSEMBLE_CHECKS) :], _LOG_ERROR_SPREAD][: len(table), None]
        spreads = spreads * np.reshape(self.slack, (-1, 1))
        return np.where(np.isfinite(table), np.abs(np.nan_to_num(table) - expected) / spreads, np.inf)

    def relabelled(self, actual: Scorecard) -> NDArray[np.bool_]:
        changed = (actual.labels != self.card.labels) & (self.card.scores["confidence"] >= self.sure_confidence)
        if actual.estimates is not None and self.card.estimates is not None:
            is_sure = compared(self.card)["scout's confidence"] >= self.sure_confidence
            changed |= (actual.estimates["label"] != self.card.estimates["label"]) & is_sure
        return changed

    def logit_errors(self, votes: Votes) -> NDArray[np.float64]:
        """[frames, classes], in the spread of all logits."""
        assert self.logits is not None
        return np.abs(votes.mean().logits - self.logits) / (self.logits.std() + 1e-6)


def compared(card: Scorecard) -> dict[str, NDArray[np.float64]]:
    """The checks' scores, and then any scout's estimates of the ensemble's, and of its own error."""
    if card.estimates is None:
        return card.scores
    estimated = scores_of(card.estimates["statistics"])
    with np.errstate(divide="ignore", invalid="ignore"):
        estimated["expected error"] = np.log(card.estimates["spreads"]).mean(axis=1)
    return card.scores | {f"scout's {name}": values for name, values in estimated.items()}


class _StrayedError(EngineError):
    """The engines ran, and their results are wrong."""


class Agreement(NamedTuple):
    frames: int
    changed: int  # frames whose label was sure, and is now another
    drift: float  # the worst of the checks' mean errors


def check(cascade: Cascade, reference: Reference | None = None) -> Agreement:
    """Raises EngineError if the engines stray from the reference, by default the bundle's.

    A bucket that strays while others do not is retired instead.
    """
    bundle = cascade.bundle
    reference = (reference or Reference.of_bundle(bundle)).suited_to(cascade)
    bucket_fault = retire_bad_buckets(cascade, reference)
    actual, votes = cascade.score(reference.frames)  # not `judge`, in which a broken tier could hide behind a sound one
    if (outputs := votes.logits.shape[2]) != len(classes := bundle.manifest.classes):
        raise BundleError(f"{bundle.folder} names {len(classes)} classes, but its members have {outputs}")
    agreement = compare(actual, reference, mean_limit(cascade), row_limit(cascade))
    if reference.logits is not None:
        _compare_logits(votes, reference, classes)
    if bucket_fault:
        raise EngineError(bucket_fault)
    return agreement


def compare(actual: Scorecard, reference: Reference, mean_limit: float, row_limit: float = math.inf) -> Agreement:
    frames, changed = len(actual.labels), int(reference.relabelled(actual).sum())
    if changed > max(1, MAX_CHANGED_SHARE * frames):
        raise _StrayedError(f"it changes {changed} of {frames} reference labels; at most {MAX_CHANGED_SHARE:.0%} may")
    errors = reference.errors(actual)
    for name, each in zip(compared(actual), errors, strict=True):
        if each.mean() > mean_limit:
            raise _StrayedError(f"its {name} scores are {each.mean():.2f} spreads off; at most {mean_limit:.2g} may be")
        if each.max() > row_limit:
            raise _StrayedError(f"one frame's {name} score is {each.max():.2f} spreads off; at most {row_limit} may be")
    return Agreement(frames, changed, float(errors.mean(axis=1).max()))


def _compare_logits(votes: Votes, reference: Reference, classes: list[str]) -> None:
    errors = np.sqrt(np.square(reference.logit_errors(votes)).mean(axis=0))
    if errors.max() > reference.logit_limit:
        off = f"its logits for {classes[errors.argmax()]!r} are {errors.max():.2f} spreads off"
        raise _StrayedError(f"{off}; at most {reference.logit_limit:.2g} may be")


def retire_bad_buckets(cascade: Cascade, reference: Reference) -> str | None:
    """A GPU runs other kernels for each batch size. Returns a fault that retiring cannot mend."""
    faults = {}
    for size in cascade.backend.buckets:
        try:
            _check_bucket(cascade, reference, size)
        except _StrayedError as error:
            faults[size] = f"in batches of {size}, {error}"
    if faults and not cascade.backend.retire(faults):
        return next(iter(faults.values()))
    for fault in faults.values():
        log.warning("%s will do without one batch size, because %s", cascade.options, fault)
    return None


def retire_dissenting_buckets(cascade: Cascade, frames: Pixels) -> None:
    """For the engines that make a reference, which only each other can check. Raises EngineError if none agree."""
    if len(cascade.backend.buckets) > 1:
        frames = frames[np.resize(np.arange(len(frames)), cascade.backend.max_batch)]
        cards = [_in_batches(cascade, frames, size) for size in cascade.backend.buckets]
        table, labels = np.median([each.table for each in cards], 0), np.median([each.labels for each in cards], 0)
        majority = Scorecard.of_table(list(cards[0].scores), table, labels.astype(np.intp), _median_estimates(cards))
        if fault := retire_bad_buckets(cascade, Reference.of_real(frames, majority)):
            raise EngineError(fault)


def _median_estimates(cards: list[Scorecard]) -> Estimates | None:
    if not (parts := [card.estimates for card in cards if card.estimates is not None]):
        return None
    median = np.empty_like(parts[0])
    for name in ESTIMATE.names or ():
        median[name] = np.median([part[name] for part in parts], axis=0)
    return median


def _in_batches(cascade: Cascade, frames: Pixels, size: int) -> Scorecard:
    return Scorecard.join([cascade.score(frames[start : start + size])[0] for start in range(0, len(frames), size)])


def _check_bucket(cascade: Cascade, reference: Reference, size: int) -> None:
    sample = reference.take(np.resize(np.arange(len(reference.frames)), size * math.ceil(_FRAMES_PER_BUCKET / size)))
    actual = _in_batches(cascade, sample.frames, size)
    compare(actual, sample, 2 * mean_limit(cascade), row_limit(cascade))  # looser, because the mean is of fewer frames
    if size > 1:
        copies = reference.take(np.full(size, np.argmax(reference.card.scores["confidence"])))
        card = cascade.score(copies.frames)[0]
        gaps = replace(copies, card=card.take(np.zeros(size, np.intp))).errors(card).max(axis=0)
        if gaps.max() > _MAX_SLOT_GAP or copies.relabelled(card).any():
            raise _StrayedError(f"copies of one frame differ from slot to slot, by {gaps.max():.2f} spreads")


def mean_limit(cascade: Cascade) -> float:
    return MAX_MEAN_ERROR[str(cascade.options.precision)]


def row_limit(cascade: Cascade) -> float:
    return MAX_ROW_ERROR[str(cascade.options.precision)]
