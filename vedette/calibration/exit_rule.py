"""Fitting the early exit: the members' order, and how sure a frame must be to leave."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ExitRule
from vedette.calibration.evidence import Prefixes
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.outcome import Thresholds, passes

DEFAULT_BUDGET = 0.002
_FEWEST_SIGMAS = 2.0
_AMPLE_CHANGES = 3  # frames × budget: with this many allowed, the frames can show where the limit lies

Table = NDArray[np.float64]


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


def fit(
    known: Prefixes, unknown: Prefixes | None, thresholds: Thresholds, stricter: Thresholds, budget: float
) -> ExitRule:
    """From the frames that passed the guards.

    A frame counts as changed if it would leave wrongly after *any* number of members, so the budget holds however a
    device groups them into stages. Few known frames lie near the thresholds, though a stream of look-alike unknowns
    would: the `stricter` thresholds, in the thick of the known frames, stand in for that.
    """
    spreads = np.sqrt(np.square(known.statistics[:-1] - known.statistics[-1], dtype=np.float64).mean(axis=1)) + 1e-9
    trial = Trial(known, spreads[:, None])
    of_unknown = Trial(unknown, trial.spreads) if unknown else None
    accept_sigmas, reject_sigmas = fit_sigmas(trial, of_unknown, thresholds, stricter, budget)
    clearance, shortfall = trial.distances(thresholds)
    unsettled = ((clearance <= accept_sigmas) & (shortfall <= reject_sigmas)).mean(axis=1)
    return ExitRule(budget, accept_sigmas, reject_sigmas, [tuple(row) for row in spreads.tolist()], unsettled.tolist())


def fit_sigmas(
    known: Trial, unknown: Trial | None, thresholds: Thresholds, stricter: Thresholds, budget: float, in_hand: float = 1
) -> tuple[float, float]:
    """To accept, and to reject."""
    trials = [(known, thresholds), (known, stricter)]
    trials += [(unknown, thresholds)] if unknown and unknown.prefixes.labels.size else []
    needs = (np.maximum(*trial.sigmas_needed(each)) for trial, each in trials)
    accept_sigmas = max(_fewest_sigmas(known, budget), *(_exceeded_by(budget, each, in_hand) for each in needs))
    # No known frame that the whole ensemble keeps may be rejected early, which costs the promise one more cut.
    return accept_sigmas, max(accept_sigmas, float(known.sigmas_needed(thresholds)[1].max()))


def _fewest_sigmas(known: Trial, budget: float) -> float:
    """Under 1 / budget frames, one that would leave wrongly is probably not among them, wherever the thresholds lie.

    All that they can show is how far statistics move, so then no frame may leave that a rare move could overturn.
    """
    frames, statistics = known.prefixes.labels.shape[1], known.prefixes.statistics
    if frames * budget >= _AMPLE_CHANGES:
        return _FEWEST_SIGMAS
    moves = (np.abs(statistics[:-1] - statistics[-1]) / known.spreads).max(axis=(0, 2))
    rare_move = max(float(np.quantile(moves, 0.99)), NormalDist().inv_cdf(1 - budget))
    return float(np.interp(frames * budget, (0.5, _AMPLE_CHANGES), (rare_move, _FEWEST_SIGMAS)))


def _exceeded_by(share: float, values: Table, in_hand: float) -> float:
    """The value that at most `share` of new values exceed, or the largest seen if there are too few to tell.

    The count beyond it is a small Poisson number, of which `in_hand` standard deviations are held back.
    """
    allowed = share * (len(values) + 1)
    return float(np.sort(values)[-max(1, int(allowed - in_hand * allowed**0.5))])
