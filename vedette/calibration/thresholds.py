"""Thresholds for all checks together, so that the whole cascade keeps a stated share of known frames.

The rule is split conformal, in the form of Tukey's statistically equivalent blocks (1947). Each check in turn cuts
away its lowest-scoring calibration frames among those that the earlier checks left. After r cuts in n frames, the
share of new frames that pass every check follows Beta(n + 1 − r, r), whatever the scores' distribution and however
they depend on each other. So r = ⌊(1 − keep)(n + 1)⌋ keeps at least `keep` on average.
"""

import bisect
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Check, Manifest
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import Scores, passes

Shares = Mapping[Check, float]
"""The checks to use, in the cascade's order, and each one's relative part of the cuts."""

_FOLDS = 50
# The magnitude is the best check against what is far from every class, but its threshold has to clear the few oddest
# known frames first. Until it has cut this share of them, it gets as many cuts as any check.
_HEAD_START: dict[Check, float] = {"magnitude": 0.004}


def frames_needed(keep: float, least_cuts: int) -> int:
    return math.ceil(least_cuts / (1 - keep) - 1e-6) - 1


def check_keep(keep: float) -> None:
    if not 0 < keep < 1:
        raise InputError(f"got a share to keep of {keep:g}; expected one between 0 and 1, such as 0.99")


def cuts_for(frames: int, keep: float) -> int:
    return math.floor((1 - keep) * (frames + 1) + 1e-6)


def cuts_allowed(frames: int, keep: float, least_cuts: int) -> int:
    check_keep(keep)
    cuts = cuts_for(frames, keep)
    if cuts < least_cuts:
        best = highest_keep(frames, least_cuts)
        raise InputError(
            f"keeping {keep * 100:g}% of known frames needs at least {frames_needed(keep, least_cuts):,} calibration"
            f" frames, and there are {frames:,}; add frames" + (f" or use --keep {best:g}" if best > 0 else "")
        )
    return cuts


def highest_keep(frames: int, least_cuts: int) -> float:
    return math.floor(1000 * (1 - least_cuts / (frames + 1))) / 1000


def capped(scores: Scores, manifest: Manifest) -> dict[Check, NDArray[np.float64]]:
    """Thresholds that are set on these are at most the manifest's highest."""
    highest = manifest.highest_thresholds or {}
    return {check: np.minimum(each, highest.get(check, np.inf)) for check, each in scores.items()}


def by_cuts(scores: Scores, shares: Shares, cuts: int) -> dict[Check, float]:
    """Every check gets one cut, and the rest are dealt by share. More cuts never lower a threshold."""
    return _Ranking(scores, shares).by_cuts(cuts)


class _Ranking:
    """Sorted once, for many trials."""

    def __init__(self, scores: Scores, shares: Shares) -> None:
        self._scores, self._shares = scores, shares
        self._lowest_first = {check: np.argsort(scores[check], kind="stable") for check in shares}
        self.frames = len(next(iter(scores.values())))

    def by_cuts(self, cuts: int, without: NDArray[np.bool_] | None = None) -> dict[Check, float]:
        is_gone = np.zeros(self.frames, bool) if without is None else without.copy()
        left_out, thresholds = int(np.count_nonzero(is_gone)), {}
        counts = _dealt(self._shares, cuts, self.frames - left_out)
        for (check, order), count in zip(self._lowest_first.items(), counts, strict=True):
            lowest = order[: cuts + left_out]
            cut = lowest[~is_gone[lowest]][:count]
            thresholds[check], is_gone[cut] = float(self._scores[check][cut[count - 1]]), True
        return thresholds

    def kept_when_held_out(self, cuts: int, folds: list[NDArray[np.bool_]]) -> NDArray[np.bool_]:
        kept = np.zeros(self.frames, bool)
        for held in folds:
            rows = np.flatnonzero(held)
            if len(self._shares) <= (others := self.frames - len(rows)):
                found = self.by_cuts(max(len(self._shares), round(cuts * others / self.frames)), held)
                kept[rows] = passes({check: self._scores[check][rows] for check in self._shares}, found)
        return kept


def _dealt(shares: Shares, cuts: int, frames: int) -> NDArray[np.intp]:
    turns, largest = [], max(shares.values())
    for check, share in shares.items():  # D'Hondt: a check's k-th further cut comes at k / share
        in_head_start = np.arange(cuts) < int(_HEAD_START.get(check, 0) * frames)
        turns.append(np.cumsum(1 / np.where(in_head_start, largest, share)))
    earliest = np.argsort(turns, axis=None, kind="stable")[: cuts - len(shares)]
    return 1 + np.bincount(earliest // cuts, minlength=len(shares))


def sweep(calibration: Scores, shares: Shares) -> list[dict[Check, float]]:
    """The thresholds that `keep` can give, from the most lenient to the strictest."""
    ranking = _Ranking(calibration, shares)
    spaced = np.r_[np.geomspace(len(shares), ranking.frames, 300), np.linspace(len(shares), ranking.frames, 200)]
    return [ranking.by_cuts(cuts) for cuts in np.unique(spaced.round().astype(int)).tolist()]


def best_youden_cuts(known: Scores, unknown: Scores, shares: Shares) -> int:
    """The cuts with the largest TPR − FPR, where a positive is an unknown frame that is rejected."""
    ranking = _Ranking(known, shares)
    candidates = np.unique(np.linspace(len(shares), ranking.frames, 1000).astype(int)).tolist()
    trials = map(ranking.by_cuts, candidates)
    return candidates[int(np.argmax([passes(known, each).mean() - passes(unknown, each).mean() for each in trials]))]


def kept_when_held_out(scores: Scores, shares: Shares, cuts: int, groups: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which frames pass thresholds that were set without their group."""
    return _Ranking(scores, shares).kept_when_held_out(cuts, _folds(groups))


def _folds(groups: NDArray[np.int64]) -> list[NDArray[np.bool_]]:
    fold_of_row = np.unique(groups, return_inverse=True)[1] % (_FOLDS if len(groups) < 20_000 else _FOLDS // 5)
    return [fold_of_row == fold for fold in range(fold_of_row.max() + 1)]


def allowing_for_groups(scores: Scores, shares: Shares, cuts: int, groups: NDArray[np.int64]) -> int:
    """Frames of one object fail together, so thresholds reject more of new objects than of those they were set on.

    This gives the most cuts that, with whole groups held out in turn, still reject no more than `cuts` frames.
    """
    if len(np.unique(groups)) == len(groups):
        return cuts
    ranking, folds = _Ranking(scores, shares), _folds(groups)

    def rejected_when_held_out(trial: int) -> int:
        return int((~ranking.kept_when_held_out(trial, folds)).sum())

    return len(shares) + bisect.bisect_right(range(len(shares) + 1, cuts + 1), cuts, key=rejected_when_held_out)


def keep_interval(kept: NDArray[np.bool_], groups: NDArray[np.int64], cuts: int) -> tuple[float, float]:
    """95% of Beta(n + 1 − r, r). Where frames of one object fail together, n and r shrink by the design effect."""
    excess_by_group = np.bincount(np.unique(groups, return_inverse=True)[1], kept - kept.mean())
    effect = max(1, np.square(excess_by_group).sum() / max(1e-9, kept.var() * len(kept)))
    draws = np.random.default_rng(0).beta((len(kept) + 1 - cuts) / effect, cuts / effect, 200_000)
    lowest, highest = np.quantile(draws, [0.025, 0.975]).round(4)
    return float(lowest), float(highest)
