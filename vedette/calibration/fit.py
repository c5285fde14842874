"""Calibration's second step: from scores to thresholds and an early-exit rule. It runs no engine and reads no file."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vedette.bundle import ENSEMBLE_CHECKS, Check, ExitRule, Manifest
from vedette.calibration import checks, exit_rule, thresholds
from vedette.calibration.measure import Measurements
from vedette.calibration.metrics import auroc
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import Thresholds, passes

_STRICTER_REJECTION = 0.05
# The guards and the magnitude catch what is far from every class even with lenient thresholds. Look-alike classes are
# caught only by the last check, so it gets most of the known frames that may be rejected.
_LAST_CHECK_SHARE = 36.0


@dataclass(frozen=True)
class Fit:
    keep: float
    keep_interval: tuple[float, float]
    thresholds: dict[Check, float]
    deciles: dict[Check, list[float]]
    exit_rule: ExitRule | None
    member_order: list[int]


def shares_of(names: Iterable[Check]) -> dict[Check, float]:
    shares = dict.fromkeys(names, 1.0)
    return shares | {list(shares)[-1]: _LAST_CHECK_SHARE}


def least_cuts(guards: int, objectosphere: bool, exits_early: bool) -> int:
    return guards + objectosphere + 1 + exits_early


def cuts_for(manifest: Manifest, frames: int, keep: float, exit_budget: float) -> int:
    """Those left for the thresholds. Raises InputError if there are too few frames."""
    exits_early = _exits_early(manifest, exit_budget)
    needed = least_cuts(len(checks.guards(manifest)), manifest.objectosphere, exits_early)
    return thresholds.cuts_allowed(frames, keep, needed) - exits_early


def fit(manifest: Manifest, measured: Measurements, keep: float | None, exit_budget: float, reorder: bool) -> Fit:
    """With `keep` None, the share with the largest TPR − FPR against the unknown frames is taken."""
    known, others, groups = measured.known.card.scores, measured.others.card.scores, measured.groups
    exits_early = _exits_early(manifest, exit_budget)
    shares = shares_of(checks.thresholded(manifest, known, others))
    if measured.others_are_real and all(auroc(known[each], others[each]) < 0.5 for each in shares):
        raise InputError(
            "the unknown frames look more familiar than the known ones; are --known and --unknown swapped?"
        )
    if keep is None:
        cuts = thresholds.best_youden_cuts(known, others, shares)
        keep = round(1 - (cuts + exits_early) / (len(groups) + 1), 4)
    else:
        cuts = cuts_for(manifest, len(groups), keep, exit_budget)
    uncorrected = passes(known, thresholds.by_cuts(known, shares, cuts))
    interval = thresholds.keep_interval(uncorrected, groups, cuts + exits_early)
    cuts = thresholds.allowing_for_groups(known, shares, cuts, groups)
    chosen = thresholds.by_cuts(known, shares, cuts)
    kept = passes(known, chosen)
    deciles = {name: np.quantile(each[kept], np.arange(1, 10) / 10).tolist() for name, each in known.items()}

    rule, order = None, list(range(len(manifest.members)))
    if exits_early:
        stricter = thresholds.by_cuts(known, shares, max(cuts, round(_STRICTER_REJECTION * len(groups))))
        rule, order = _early_exit(measured, chosen, stricter, exit_budget, None if reorder else order)
    return Fit(keep, interval, chosen, deciles, rule, order)


def _early_exit(
    measured: Measurements, chosen: Thresholds, stricter: Thresholds, budget: float, order: list[int] | None
) -> tuple[ExitRule, list[int]]:
    guarded = {check: threshold for check, threshold in chosen.items() if check not in ENSEMBLE_CHECKS}
    known = measured.known.votes[passes(measured.known.card.scores, guarded)]
    unknown = measured.others.votes[passes(measured.others.card.scores, guarded) & measured.others_are_real]
    order = order or exit_rule.order_members(known)
    return exit_rule.fit(known[:, order], unknown[:, order], chosen, stricter, budget), order


def _exits_early(manifest: Manifest, exit_budget: float) -> bool:
    return len(manifest.members) > 1 and manifest.fusion is None and exit_budget > 0
