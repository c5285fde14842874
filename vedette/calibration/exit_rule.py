"""Fitting the early exit: the members' order, and how sure a frame must be to leave."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import ExitRule
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.outcome import Thresholds, passes

DEFAULT_BUDGET = 0.002
_FEWEST_SIGMAS = 2.0  # a small calibration set may hold no frame that shows why more are needed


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
    known: Votes,
    unknown: Votes,
    thresholds: Thresholds,
    stricter: Thresholds,
    budget: float,
) -> ExitRule:
    """From the frames that passed the guards.

    A frame counts as changed if it would leave wrongly after *any* number of members, so the budget holds however a
    device groups them into stages. Few known frames lie near the thresholds, though a stream of look-alike unknowns
    would: the `stricter` thresholds, in the thick of the known frames, stand in for that.
    """
    of_known = _Prefixes(known)
    spreads = np.sqrt(np.square(of_known.statistics[:-1] - of_known.statistics[-1]).mean(axis=1)) + 1e-9
    trials = [(of_known, thresholds), (of_known, stricter)] + [(_Prefixes(unknown), thresholds)] * bool(len(unknown))
    needs: Sequence[NDArray[np.float64]] = [np.maximum(*each.sigmas_needed(given, spreads)) for each, given in trials]
    accept_sigmas = max(_FEWEST_SIGMAS, *(_exceeded_by(budget, each) for each in needs))
    # No known frame that the whole ensemble keeps may be rejected early, which costs the promise one more cut.
    reject_sigmas = max(accept_sigmas, float(of_known.sigmas_needed(thresholds, spreads)[1].max()))

    clearance, shortfall = of_known.distances(thresholds, spreads)
    unsettled = ((clearance <= accept_sigmas) & (shortfall <= reject_sigmas)).mean(axis=1)
    return ExitRule(budget, accept_sigmas, reject_sigmas, [tuple(row) for row in spreads.tolist()], unsettled.tolist())


def _exceeded_by(share: float, values: NDArray[np.float64]) -> float:
    """The value that at most `share` of new values exceed, or the largest seen if there are too few to tell."""
    return float(np.sort(values)[-max(1, int(share * (len(values) + 1)))])


class _Prefixes:
    """Labels [members, frames] and statistics [members, frames, 3] after each number of members."""

    def __init__(self, votes: Votes) -> None:
        summaries = [summarise(votes[:, :members].mean()) for members in range(1, votes.members + 1)]
        self.labels, self.statistics = map(np.stack, zip(*summaries, strict=True))

    def distances(
        self, thresholds: Thresholds, spreads: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """How many σ each frame is inside the accepting region, and inside the rejecting one."""
        accept, reject = limits(thresholds)
        partial, sigma = self.statistics[:-1], spreads[:, None]
        return ((partial - accept) / sigma).min(axis=2), ((reject - partial) / sigma).max(axis=2)

    def sigmas_needed(
        self, thresholds: Thresholds, spreads: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each frame, the least that stops it being wrongly accepted early, and wrongly rejected early."""
        clearance, shortfall = self.distances(thresholds, spreads)
        final = scores_of(self.statistics[-1])
        kept = passes(final, {check: least for check, least in thresholds.items() if check in final})
        same_answer = kept & (self.labels[:-1] == self.labels[-1])
        return np.where(same_answer, 0, clearance).max(axis=0), np.where(kept, shortfall, 0).max(axis=0)
