"""Fitting the early exit: the members' order, and how sure a frame must be to leave."""

from statistics import NormalDist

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
    needs = [np.maximum(*_sigmas_needed(known, each, spreads)) for each in (thresholds, stricter)]
    accept_sigmas = max(_fewest_sigmas(known, spreads, budget), *(_exceeded_by(budget, each) for each in needs))
    if unknown and unknown.labels.size:
        accept_sigmas = max(
            accept_sigmas, _exceeded_by(budget, np.maximum(*_sigmas_needed(unknown, thresholds, spreads)))
        )
    # No known frame that the whole ensemble keeps may be rejected early, which costs the promise one more cut.
    reject_sigmas = max(accept_sigmas, float(_sigmas_needed(known, thresholds, spreads)[1].max()))

    clearance, shortfall = _distances(known, thresholds, spreads)
    unsettled = ((clearance <= accept_sigmas) & (shortfall <= reject_sigmas)).mean(axis=1)
    return ExitRule(budget, accept_sigmas, reject_sigmas, [tuple(row) for row in spreads.tolist()], unsettled.tolist())


def _fewest_sigmas(known: Prefixes, spreads: Table, budget: float) -> float:
    """Under 1 / budget frames, one that would leave wrongly is probably not among them, wherever the thresholds lie.

    All that they can show is how far statistics move, so then no frame may leave that a rare move could overturn.
    """
    frames = known.labels.shape[1]
    if frames * budget >= _AMPLE_CHANGES:
        return _FEWEST_SIGMAS
    moves = (np.abs(known.statistics[:-1] - known.statistics[-1]) / spreads[:, None]).max(axis=(0, 2))
    rare_move = max(float(np.quantile(moves, 0.99)), NormalDist().inv_cdf(1 - budget))
    return float(np.interp(frames * budget, (0.5, _AMPLE_CHANGES), (rare_move, _FEWEST_SIGMAS)))


def _exceeded_by(share: float, values: Table) -> float:
    """The value that at most `share` of new values exceed, or the largest seen if there are too few to tell.

    The count beyond it is a small Poisson number, so one standard deviation is held in hand.
    """
    allowed = share * (len(values) + 1)
    return float(np.sort(values)[-max(1, int(allowed - allowed**0.5))])


def _distances(prefixes: Prefixes, thresholds: Thresholds, spreads: Table) -> tuple[Table, Table]:
    """How many σ each frame is inside the accepting region, and inside the rejecting one."""
    accept, reject = limits(thresholds)
    partial, sigma = prefixes.statistics[:-1], spreads[:, None]
    return ((partial - accept) / sigma).min(axis=2), ((reject - partial) / sigma).max(axis=2)


def _sigmas_needed(prefixes: Prefixes, thresholds: Thresholds, spreads: Table) -> tuple[Table, Table]:
    """For each frame, the least that stops it being wrongly accepted early, and wrongly rejected early."""
    clearance, shortfall = _distances(prefixes, thresholds, spreads)
    final = scores_of(prefixes.statistics[-1].astype(np.float64))
    kept = passes(final, {check: least for check, least in thresholds.items() if check in final})
    same_answer = kept & (prefixes.labels[:-1] == prefixes.labels[-1])
    return np.where(same_answer, 0, clearance).max(axis=0), np.where(kept, shortfall, 0).max(axis=0)
