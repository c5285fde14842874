"""Calibration's first step: run the frames through the engines that will serve."""

import functools
import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ENSEMBLE_CHECKS, Bundle, Check, Manifest, Ranges
from vedette.calibration import checks, exit_rule, fitted_frames, serving_engines, strangers, wrong_data
from vedette.calibration.evidence import NO_LABEL, Evidence, Prefixes, Scored
from vedette.calibration.metrics import auroc
from vedette.calibration.serving_engines import finite_scores
from vedette.data import confusers, copies
from vedette.data.datasets import Dataset
from vedette.engines import build
from vedette.engines.reference import Reference
from vedette.images import Pixels
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS, EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Scorecard

if TYPE_CHECKING:
    from vedette.calibration.held_out import HeldOut

log = logging.getLogger(__name__)

_GENERATED_FRAMES = 64, 300  # large ones, or small ones


@dataclass(frozen=True)
class Measurements:
    evidence: Evidence
    member_order: list[int]
    engines: EngineOptions
    ranges: dict[str, Ranges]
    reference: Reference
    float_offsets: dict[Check, float]


def measure(
    bundle: Bundle,
    known: Dataset,
    unknown: Pixels | None,
    options: EngineOptions,
    anew: bool,
    store_frames: bool,
    held_out: "HeldOut | None" = None,
    measured_ranges: dict[str, Ranges] | None = None,
) -> Measurements:
    """`anew` measures the INT8 ranges and orders the members too, rather than keep the bundle's."""
    manifest = bundle.manifest
    known, truth = _with_truth(known, manifest.classes)
    generated = _GENERATED_FRAMES[manifest.frame.height * manifest.frame.width <= SMALL_FRAME_PIXELS]
    others = confusers.generate(known.frames, generated, seed=0) if unknown is None else unknown

    @functools.cache
    def scored(cascade: Cascade) -> list[tuple[Scorecard, Votes]]:
        of_known, of_others = (finite_scores(cascade, frames) for frames in (known.frames, others))
        return [held_out.applied(*of_known) if held_out else of_known, of_others]

    with serving_engines.choose(
        bundle,
        known.frames,
        truth,
        others,
        options,
        scored,
        anew=anew,
        store_frames=store_frames,
        measured=measured_ranges,
    ) as (cascade, ranges, reference, float_offsets):
        (card, votes), (unknown_card, unknown_votes) = scored(cascade)
        noise, _ = cascade.score(confusers.generate(known.frames, generated, seed=1, from_nothing=True))

    card = fitted_frames.without_taught_estimates(card, known.frames, bundle)
    used = checks.thresholded(manifest, card.scores, unknown_card.scores)
    if unknown is not None:
        wrong_data.refuse_swapped(card, unknown_card, used)
    wrong_data.refuse_foreign(bundle, card, truth)
    rows = strangers.rows_that_belong(known, card, noise, used[-1], card.labels == truth, manifest.is_symbiotic)
    card, votes, truth = card.take(rows), votes[rows], truth[rows]
    order = exit_rule.order_members(votes) if anew and not manifest.fusion else list(range(votes.members))
    evidence = Evidence(
        used,
        _in_order(manifest, card, votes, order),
        truth,
        copies.grouped(replace(known.take(rows), labels=np.where(truth == NO_LABEL, card.labels, truth))).groups,
        None if unknown is None else _in_order(manifest, unknown_card, unknown_votes, order),
        max(auroc(card.scores[check], noise.scores[check]) for check in ENSEMBLE_CHECKS),
        len(known) - len(rows),
    )
    return Measurements(evidence, order, cascade.options, ranges, reference, float_offsets)


def against_unknown(bundle: Bundle, unknown: Pixels) -> Evidence:
    """The evidence that the bundle stores, with these as its unknown frames."""
    evidence = Evidence.stored_in(bundle)
    with build.load(bundle.folder) as cascade:
        card, votes = finite_scores(cascade, unknown)
    wrong_data.refuse_swapped(evidence.known.card, card, evidence.checks)
    return replace(evidence, unknown=_in_order(bundle.manifest, card, votes, list(range(votes.members))))


def _with_truth(known: Dataset, classes: list[str]) -> tuple[Dataset, NDArray[np.int64]]:
    """Folders are labels if most frames' are named after classes. Any other folder is then of no known class."""
    truth = known.labels_in(classes)
    is_labelled = truth != NO_LABEL
    if is_labelled.all() or is_labelled.mean() < 0.5:
        return known, truth
    names = ", ".join(repr(known.classes[label]) for label in np.unique(known.labels[~is_labelled]))
    log.warning("leaving out the %d frames of %s: the bundle has no such class", (~is_labelled).sum(), names)
    return known.take(is_labelled), truth[is_labelled]


def _in_order(manifest: Manifest, card: Scorecard, votes: Votes, order: list[int]) -> Scored:
    return Scored(card, Prefixes.of(votes[:, order]) if len(order) > 1 and not manifest.fusion else None)
