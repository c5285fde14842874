"""`vedette calibrate`: INT8 ranges, thresholds, the early-exit rule and the reference outputs."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from vedette.bundle import ENSEMBLE_CHECKS, Bundle, Calibration, Check, Manifest, Ranges, store, store_arrays
from vedette.calibration import exit_rule, ranges, thresholds
from vedette.data import confusers
from vedette.data.datasets import Dataset
from vedette.engines import build, reference
from vedette.errors import EngineError, InputError
from vedette.images import Pixels
from vedette.runtime.backends import candidates
from vedette.runtime.backends.base import Precision
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import Votes
from vedette.runtime.cascade.outcome import Outcome

log = logging.getLogger(__name__)

DEFAULT_KEEP = 0.99
_MOST_FRAMES = 100_000  # of each kind; more would fill memory with votes, and move no threshold
_BLANK_LEVELS, _MOST_BLANK_SHARE = 2, 0.05
_RANGE_FRAMES = 256
_REFERENCE_FRAMES = 160, 40  # known, and unknown
_REFERENCE_BYTES = 8 * 2**20
_GENERATED_FRAMES = 300
_STRICTER_REJECTION = 0.05
# The guards and the magnitude catch what is far from every class even with lenient thresholds. Look-alike classes are
# caught only by the last check, so it gets most of the known frames that may be rejected.
_LAST_CHECK_SHARE = 36.0


class Scored(NamedTuple):
    outcome: Outcome
    votes: Votes


def score(cascade: Cascade, frames: Pixels) -> Scored:
    """Every score and every member's vote, for every frame."""
    votes: list[Votes] = []
    outcome = cascade.run(frames, {}, votes)
    if not np.isfinite(outcome.scores).all():
        raise EngineError(f"the {cascade.backend_name} {cascade.precision} engines gave a score that is not a number")
    return Scored(outcome, np.concatenate(votes))


def shares_of(checks: Iterable[Check]) -> dict[Check, float]:
    shares = dict.fromkeys(checks, 1.0)
    return shares | {list(shares)[-1]: _LAST_CHECK_SHARE}


def least_cuts(guards: int, objectosphere: bool, exits_early: bool) -> int:
    return guards + objectosphere + 1 + exits_early


def calibrate(
    bundle: Bundle,
    known: Dataset,
    unknown: Pixels | None = None,
    keep: float | None = DEFAULT_KEEP,
    *,
    exit_budget: float = exit_rule.DEFAULT_BUDGET,
    remeasure: bool = False,
    backend: str | None = None,
    precision: Precision | None = None,
) -> Bundle:
    """Save new thresholds, set on the engines that will serve. `known` must be frames that the networks never saw.

    With `keep` None, the share with the largest TPR − FPR against `unknown` is taken. A bundle that was calibrated
    before keeps its INT8 ranges and members' order, and so its engines, unless `remeasure` is set.
    """
    manifest = bundle.manifest
    known = _usable(known)
    unknown = None if unknown is None else unknown[:: 1 + len(unknown) // _MOST_FRAMES]
    exits_early = len(manifest.members) > 1 and manifest.fusion is None and exit_budget > 0
    guards = manifest.checks[: -len(ENSEMBLE_CHECKS)]
    needed_cuts = least_cuts(len(guards), manifest.objectosphere, exits_early)
    if keep is None and unknown is None:
        raise InputError("the largest TPR − FPR can only be found against unknown frames; give --unknown DATA")
    cuts = thresholds.cuts_allowed(len(known), 0.5 if keep is None else keep, needed_cuts) - exits_early

    rng = np.random.default_rng(0)
    others = confusers.generate(known.frames, _GENERATED_FRAMES, seed=0) if unknown is None else unknown
    fresh = remeasure or manifest.calibration is None
    int8_ranges = _measure_ranges(bundle, known.frames, rng) if fresh else bundle.ranges()
    sample = _reference_frames(known.frames, others, rng)
    with build.first_that_passes(bundle, {}, lambda _: None, candidates("onnxruntime", "fp32")) as exact:
        expected = score(exact, sample).outcome

    def check(cascade: Cascade) -> None:
        reference.compare(cascade.run(sample, {}), expected, {})

    with build.first_that_passes(bundle, int8_ranges, check, candidates(backend, precision)) as serving:
        of_known, of_others = score(serving, known.frames), score(serving, others)

    known_scores, other_scores = of_known.outcome.scores_by_check, of_others.outcome.scores_by_check
    shares = shares_of([*guards, *_ensemble_checks(manifest, known_scores, other_scores)])
    if keep is None:
        cuts = thresholds.best_youden_cuts(known_scores, other_scores, shares)
        keep = round(1 - (cuts + exits_early) / (len(known) + 1), 4)
    if unknown is not None and all(
        thresholds.separation(known_scores[each], other_scores[each]) < 0.5 for each in shares
    ):
        raise InputError(
            "the unknown frames look more familiar than the known ones; are --known and --unknown swapped?"
        )
    uncorrected = thresholds.passes(known_scores, thresholds.by_cuts(known_scores, shares, cuts))
    interval = thresholds.keep_interval(uncorrected, known.groups, cuts + exits_early)
    cuts = thresholds.allowing_for_groups(known_scores, shares, cuts, known.groups)
    chosen = thresholds.by_cuts(known_scores, shares, cuts)
    kept = thresholds.passes(known_scores, chosen)
    if (
        manifest.calibration
        and (before := thresholds.passes(known_scores, manifest.calibration.thresholds).mean()) < 0.5
    ):
        log.warning(
            "the old thresholds kept only %.0f%% of these frames; are they of the bundle's classes?", 100 * before
        )

    rule, order = None, list(range(len(manifest.members)))
    if exits_early:
        guarded = {check: chosen[check] if check in guards else -np.inf for check in chosen}
        known_votes = of_known.votes[thresholds.passes(known_scores, guarded)]
        unknown_votes = of_others.votes[thresholds.passes(other_scores, guarded) & (unknown is not None)]
        order = exit_rule.order_members(known_votes) if fresh else order
        stricter = thresholds.by_cuts(known_scores, shares, max(cuts, round(_STRICTER_REJECTION * len(known))))
        rule = exit_rule.fit(known_votes[:, order], unknown_votes[:, order], chosen, stricter, exit_budget)

    folder = bundle.folder
    calibration = Calibration(
        keep=keep,
        keep_interval=interval,
        thresholds=chosen,
        deciles={name: np.quantile(each[kept], np.arange(1, 10) / 10).tolist() for name, each in known_scores.items()},
        frames=len(known),
        backend=serving.backend_name,
        precision=serving.precision,
        exit_rule=rule,
        ranges=store(folder, "ranges", "json", msgspec.json.encode(int8_ranges)),
        reference=store_arrays(folder, "reference", frames=sample, scores=expected.scores, labels=expected.labels),
        scores=store_arrays(folder, "scores", scores=of_known.outcome.scores),
    )
    members = [manifest.members[index] for index in order]
    calibrated = Bundle(folder, replace(manifest, members=members, calibration=calibration))
    calibrated.save()
    if unknown is not None:
        accepted = thresholds.passes(other_scores, chosen).mean()
        log.info("these thresholds accept %.1f%% of the %d unknown frames", 100 * accepted, len(unknown))
    return calibrated


def _usable(known: Dataset) -> Dataset:
    if len(known) > _MOST_FRAMES:
        known = known.take(np.sort(np.random.default_rng(0).permutation(len(known))[:_MOST_FRAMES]))
    # One dropped camera frame would set a threshold that lets every blank through. Many are the data's nature.
    blank = (known.frames.max(axis=(1, 2)) - known.frames.min(axis=(1, 2))).max(axis=1) <= _BLANK_LEVELS
    if 0 < blank.mean() < _MOST_BLANK_SHARE:
        log.warning("leaving out %d blank frames", blank.sum())
        return known.take(~blank)
    return known


def _measure_ranges(bundle: Bundle, frames: Pixels, rng: np.random.Generator) -> dict[str, Ranges]:
    log.info("measuring INT8 ranges")
    sample = frames[rng.permutation(len(frames))[:_RANGE_FRAMES]]
    return {graph.name: ranges.measure(bundle.read(graph), sample) for graph in bundle.manifest.graphs}


def _reference_frames(known: Pixels, unknown: Pixels, rng: np.random.Generator) -> Pixels:
    scale = min(1, max(0.25, _REFERENCE_BYTES / (sum(_REFERENCE_FRAMES) * known[0].nbytes)))
    pools = zip((known, unknown), _REFERENCE_FRAMES, strict=True)
    return np.concatenate([pool[rng.permutation(len(pool))[: round(scale * count)]] for pool, count in pools])


def _ensemble_checks(manifest: Manifest, known: thresholds.Scores, unknown: thresholds.Scores) -> list[Check]:
    """Only Objectosphere makes the magnitude mean something, so other members get whichever score separates best."""
    if manifest.objectosphere:
        return ["magnitude", "familiarity"]
    separations = {check: thresholds.separation(known[check], unknown[check]) for check in ENSEMBLE_CHECKS}
    log.info(
        "AUROC against unknown frames: %s", ", ".join(f"{name} {value:.3f}" for name, value in separations.items())
    )
    return [max(separations, key=separations.__getitem__)]
