"""Calibration's second step: from scores to a keep, thresholds and an early-exit rule. It runs no engine."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ENSEMBLE_CHECKS, Check, Manifest, ObjectRule
from vedette.calibration import object_rule, scout_rule, thresholds
from vedette.calibration.evidence import Evidence, Scored
from vedette.calibration.exit_rule import Demands
from vedette.calibration.metrics import deciles
from vedette.calibration.scout_rule import Rules
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import Thresholds, passes

Keep = float | Literal["auto", "youden"]

AUTO_KEEPS = [percent / 100 for percent in range(90, 100)]
KEEP_WITH_NO_ESTIMATE = 0.95
_LEAST_KEEP_OFFERED = 0.5
_STRICTEST_REJECTION, _NEARBY_THRESHOLDS = 0.1, 9
_BROKEN_PROMISE = 2  # times the share that it allows to be rejected
# The guards and the magnitude catch what is far from every class even with lenient thresholds. Look-alike classes are
# caught only by the last check, so it gets most of the known frames that may be rejected.
_LAST_CHECK_SHARE = 36.0


@dataclass(frozen=True)
class Choice:
    """What one keep comes to."""

    keep: float
    cuts: int  # after allowing for groups
    thresholds: dict[Check, float]
    kept: NDArray[np.bool_]  # the known frames that pass when held out
    lookalikes_accepted: float | None


@dataclass(frozen=True)
class Fit:
    chosen: Choice
    alternatives: list[Choice]
    keep_interval: tuple[float, float]
    deciles: dict[Check, list[float]]
    rules: Rules
    object_rule: ObjectRule | None


def shares_of(checks: Iterable[Check]) -> dict[Check, float]:
    shares = dict.fromkeys(checks, 1.0)
    return shares | {list(shares)[-1]: _LAST_CHECK_SHARE}


def least_cuts(guards: int, objectosphere: bool, exits_early: bool) -> int:
    return guards + objectosphere + 1 + exits_early


def check_enough_frames(frames: int, keep: Keep, needed_cuts: int) -> None:
    """A stated keep is honoured or refused. Only `auto` gives way to what the frames support."""
    thresholds.cuts_allowed(frames, _LEAST_KEEP_OFFERED if isinstance(keep, str) else keep, needed_cuts)


def exits_early(manifest: Manifest, exit_budget: float) -> bool:
    return (bool(manifest.scout) or (len(manifest.members) > 1 and manifest.fusion is None)) and exit_budget > 0


def fit(manifest: Manifest, evidence: Evidence, keep: Keep, exit_budget: float) -> Fit:
    fitter = _Fitter(manifest, evidence, exits_early(manifest, exit_budget))
    check_enough_frames(fitter.frames, keep, fitter.needed_cuts)
    alternatives = [fitter.choice(each) for each in AUTO_KEEPS if each <= fitter.highest_keep + 1e-9]
    if keep == "auto":
        chosen = _fewest_errors(alternatives) if alternatives else fitter.choice(fitter.highest_keep)
    else:
        chosen = fitter.stated(fitter.youden_keep() if keep == "youden" else keep)

    scores = evidence.known.card.scores
    promised_cuts = thresholds.cuts_for(fitter.frames, chosen.keep)
    uncorrected = passes(scores, thresholds.by_cuts(fitter.scores, fitter.shares, promised_cuts - fitter.exits_early))
    accepted = passes(scores, chosen.thresholds)
    object_keep = max(chosen.keep, object_rule.LEAST_AUTO_KEEP) if keep == "auto" else chosen.keep
    return Fit(
        chosen,
        alternatives,
        thresholds.keep_interval(uncorrected, evidence.groups, promised_cuts),
        deciles(scores, accepted),
        fitter.rules(chosen, exit_budget) if fitter.exits_early else Rules(None, None),
        object_rule.fit(evidence, chosen.thresholds, object_keep),
    )


def choices(manifest: Manifest, evidence: Evidence, keeps: Iterable[float], exit_budget: float) -> list[Choice]:
    """What `fit` would choose for each of these keeps, without those that it would refuse."""
    fitter, found = _Fitter(manifest, evidence, exits_early(manifest, exit_budget)), []
    for keep in keeps:
        with suppress(InputError):
            found.append(fitter.stated(keep))
    return found


def _fewest_errors(choices: list[Choice]) -> Choice:
    """The ensemble paper's rule, the largest TPR − FPR. Among equals, the one that keeps the most."""
    if choices[0].lookalikes_accepted is None:
        return min(choices, key=lambda choice: abs(choice.keep - KEEP_WITH_NO_ESTIMATE))
    return min(reversed(choices), key=lambda choice: round(1 - choice.keep + (choice.lookalikes_accepted or 0), 9))


class _Fitter:
    def __init__(self, manifest: Manifest, evidence: Evidence, exits_early: bool) -> None:
        self.manifest, self.evidence, self.exits_early = manifest, evidence, exits_early
        self.scores, self.frames = thresholds.capped(evidence.known.card.scores, manifest), len(evidence.groups)
        self.shares = shares_of(evidence.checks)
        self.needed_cuts = len(self.shares) + exits_early
        self.highest_keep = thresholds.highest_keep(self.frames, self.needed_cuts)
        if len(np.unique(evidence.groups)) < self.frames:  # copies support less than their number suggests
            held_out = thresholds.kept_when_held_out(self.scores, self.shares, len(self.shares), evidence.groups)
            self.highest_keep = max(min(self.highest_keep, math.floor(1000 * held_out.mean()) / 1000), 0.001)

    def choice(self, keep: float) -> Choice:
        cuts = thresholds.cuts_allowed(self.frames, keep, self.needed_cuts) - self.exits_early
        cuts = thresholds.allowing_for_groups(self.scores, self.shares, cuts, self.evidence.groups)
        found = thresholds.by_cuts(self.scores, self.shares, cuts)
        kept = thresholds.kept_when_held_out(self.scores, self.shares, cuts, self.evidence.groups)
        return Choice(keep, cuts, found, kept, self._lookalikes_accepted(found))

    def stated(self, keep: float) -> Choice:
        chosen = self.choice(keep)
        if (1 - chosen.kept.mean()) > _BROKEN_PROMISE * (1 - keep) and keep > self.highest_keep:
            raise InputError(
                f"the {self.frames:,} frames show only {len(np.unique(self.evidence.groups)):,} distinct pictures, too"
                f" few to keep {100 * keep:g}% of new ones; add others or use --keep {self.highest_keep:g}"
            )
        return chosen

    def youden_keep(self) -> float:
        if not self.evidence.unknown:
            raise InputError("the largest TPR − FPR can only be found against unknown frames; give --unknown DATA")
        cuts = thresholds.best_youden_cuts(self.scores, self.evidence.unknown.card.scores, self.shares)
        return max(math.floor(1e4 * (1 - (cuts + self.exits_early) / (self.frames + 1))) / 1e4, 1e-4)

    def rules(self, chosen: Choice, budget: float) -> Rules:
        known, unknown = self.evidence.known, self.evidence.unknown
        if not (known.prefixes or self.manifest.scout):  # format 1, whose rule already allowed for stricter thresholds
            return Rules(None, self.manifest.calibration.exit_rule if self.manifest.calibration else None)
        guards = {check: least for check, least in chosen.thresholds.items() if check not in ENSEMBLE_CHECKS}
        manifest, known, unknown = self.manifest, _past(guards, known), unknown and _past(guards, unknown)
        if manifest.scout and manifest.members_read:  # heads cost next to nothing, so the scout gets the whole budget
            known = Scored(known.card, None)
        demands = Demands(chosen.thresholds, self._nearby(chosen.cuts), budget)
        return scout_rule.fit(known, unknown, demands, manifest.is_symbiotic, manifest.scout_lookalike_ranks or ())

    def _nearby(self, cuts: int) -> list[Thresholds]:
        """Stricter ones stand in for look-alikes, unless the scout has been tried on some."""
        most = 1.5 * cuts if self.manifest.scout_lookalike_ranks else max(2 * cuts, _STRICTEST_REJECTION * self.frames)
        spaced = np.linspace(cuts / 2, most, _NEARBY_THRESHOLDS).clip(len(self.shares), self.frames)
        return [thresholds.by_cuts(self.scores, self.shares, round(each)) for each in spaced.tolist()]

    def _lookalikes_accepted(self, found: Thresholds) -> float | None:
        if self.evidence.unknown:
            return float(passes(self.evidence.unknown.card.scores, found).mean())
        if not self.manifest.lookalike_ranks:
            return None
        last = self.evidence.checks[-1]
        rank_of_threshold = (self.scores[last] <= found[last]).sum() / (self.frames + 1)
        return float((np.array(self.manifest.lookalike_ranks) >= rank_of_threshold).mean())


def _past(guards: Thresholds, scored: Scored) -> Scored:
    return scored.take(np.flatnonzero(passes(scored.card.scores, guards)))
