"""Fitting the early exit: the members' order, and how sure a frame must be to leave."""

import bisect
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ExitRule, Manifest
from vedette.calibration.evidence import Prefixes
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.outcome import Thresholds, passes

_DEFAULT_BUDGET, BUDGET_ON_PHOTOS = 0.002, 0.005
_FEWEST_SIGMAS = 1.5
# Of the budget. The least is for frames unlike the calibration's; past the most, `_fewest_sigmas` takes over.
_SHARE_IN_HAND = 0.25, 0.5
_AMPLE_CHANGES = 2  # frames × budget: with this many allowed, the frames can show where the limit lies

Table = NDArray[np.float64]


class Demands(NamedTuple):
    """At most `budget` of decisions may change, on average over the `nearby` thresholds.

    The average shows what the few frames at one threshold cannot.
    """

    thresholds: Thresholds
    nearby: Sequence[Thresholds]
    budget: float


class Trial(NamedTuple):
    """Early answers beside the final ones."""

    prefixes: Prefixes
    spreads: Table  # σ, for each early answer: [prefixes − 1, frames or 1, 3]

    def distances(self, thresholds: Thresholds) -> tuple[Table, Table]:
        """How many σ each frame is inside the accepting region, and inside the rejecting one."""
        accept, reject = limits(thresholds)
        partial = self.prefixes.statistics[:-1]
        return ((partial - accept) / self.spreads).min(axis=2), ((reject - partial) / self.spreads).max(axis=2)

    def sigmas_needed(self, thresholds: Thresholds) -> tuple[Table, Table]:
        """For each frame, the least that stops it being wrongly accepted early, and wrongly rejected early."""
        clearance, shortfall = self.distances(thresholds)
        labels, final = self.prefixes.labels, scores_of(self.prefixes.statistics[-1].astype(np.float64))
        kept = passes(final, {check: least for check, least in thresholds.items() if check in final})
        same_answer = kept & (labels[:-1] == labels[-1])
        return np.where(same_answer, 0, clearance).max(axis=0), np.where(kept, shortfall, 0).max(axis=0)

    def sigmas_to_reject(self, thresholds: Thresholds) -> float:
        """No known frame that the whole ensemble keeps may be rejected early, which costs the promise one more cut."""
        return float(self.sigmas_needed(thresholds)[1].max(initial=0))


def default_budget(manifest: Manifest) -> float:
    """A scout on a backbone is tried on some hundreds of photos, which cannot vouch for less."""
    return BUDGET_ON_PHOTOS if manifest.backbone and manifest.scout else _DEFAULT_BUDGET


def order_members(votes: Votes) -> list[int]:
    """Greedily, so that the first few members already give nearly the whole ensemble's statistics."""
    votes = votes[:: max(1, len(votes) // 1000)]
    final = summarise(votes.mean())[1]
    scale = final.std(axis=0) + 1e-9
    order: list[int] = []

    def distance_with(member: int) -> float:
        return float(np.square((summarise(votes[:, [*order, member]].mean())[1] - final) / scale).sum())

    while len(order) < votes.members:
        order.append(min((member for member in range(votes.members) if member not in order), key=distance_with))
    return order


def fit(known: Prefixes, unknown: Prefixes | None, demands: Demands) -> ExitRule:
    """From the frames that passed the guards."""
    trial = Trial(known, rms_errors(known))
    sigmas = fit_sigmas(trial, Trial(unknown, trial.spreads) if unknown else None, demands)
    return described(trial, demands, *sigmas)


def rms_errors(prefixes: Prefixes) -> Table:
    errors = prefixes.statistics[:-1] - prefixes.statistics[-1]
    return np.sqrt(np.square(errors, dtype=np.float64).mean(axis=1, keepdims=True)) + 1e-9


def described(trial: Trial, demands: Demands, accept_sigmas: float, reject_sigmas: float) -> ExitRule:
    clearance, shortfall = trial.distances(demands.thresholds)
    stays = np.logical_and.accumulate((clearance <= accept_sigmas) & (shortfall <= reject_sigmas))
    unsettled = stays.sum(axis=1) / max(1, stays.shape[1])
    spreads = [tuple(row) for row in trial.spreads[:, 0].tolist()]
    return ExitRule(demands.budget, accept_sigmas, reject_sigmas, spreads, unsettled.tolist())


def fit_sigmas(known: Trial, unknown: Trial | None, demands: Demands, least: float = 0) -> tuple[float, float]:
    """To accept, and to reject.

    A frame counts as changed if *any* of its early answers would let it leave wrongly, so the budget holds however a
    device groups the members into stages.
    """
    trials = [(known, demands.nearby)]
    trials += [(unknown, [demands.thresholds])] if unknown and unknown.prefixes.labels.size else []
    needs = (np.array([np.maximum(*trial.sigmas_needed(each)) for each in settings]) for trial, settings in trials)
    accept_sigmas = max(
        least, _fewest_sigmas(known, demands.budget), *(_enough(each, demands.budget) for each in needs)
    )
    return accept_sigmas, max(accept_sigmas, known.sigmas_to_reject(demands.thresholds))


def _fewest_sigmas(known: Trial, budget: float) -> float:
    """Under 1 / budget frames, one that would leave wrongly is probably not among them, wherever the thresholds lie.

    All that they can show is how far statistics move, so then no frame may leave that a rare move could overturn.
    """
    frames, statistics = known.prefixes.labels.shape[1], known.prefixes.statistics
    if frames * budget >= _AMPLE_CHANGES:
        return _FEWEST_SIGMAS
    moves = (np.abs(statistics[:-1] - statistics[-1]) / known.spreads).max(axis=2)
    rare_move = max(float(np.quantile(moves, 0.99)), NormalDist().inv_cdf(1 - budget))
    return float(np.interp(frames * budget, (0.5, _AMPLE_CHANGES), (rare_move, _FEWEST_SIGMAS)))


def _enough(needs: Table, budget: float) -> float:
    """The fewest σ that leave at most `budget` of `needs` [thresholds, frames] unmet on new frames, or else the most.

    This is conformal risk control (Angelopoulos et al. 2022), which holds back one frame's worth of changes, or here
    the standard deviation of their sum if that is more.
    """
    candidates, allowed = np.unique(needs), budget * (needs.shape[1] + 1)

    def is_enough(sigmas: float) -> bool:
        changes = (needs > sigmas).mean(axis=0)
        in_hand = np.clip(max(1, np.linalg.norm(changes)) / allowed, *_SHARE_IN_HAND)
        return bool(changes.sum() <= (1 - in_hand) * allowed)

    return float(candidates[bisect.bisect_left(candidates, True, hi=len(candidates) - 1, key=is_enough)])
