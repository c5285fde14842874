"""Fitting how sure the scout must be to settle a frame, and the early exit of the members that follow it."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.bundle import ExitRule, ScoutRule, Triple
from vedette.calibration import exit_rule
from vedette.calibration.evidence import Prefixes, Scored
from vedette.calibration.exit_rule import Table, Trial
from vedette.calibration.metrics import deciles
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import scores_of
from vedette.runtime.cascade.outcome import Estimates, Scorecard, Thresholds, passes
from vedette.runtime.cascade.scout import Settler

FEWEST_FRAMES = 50
_SCOUT_SHARE = 0.5  # of the budget, if the members exit early too
_BLENDED = np.array([1, 0, 1])  # not the margin: the scout's may be for another label
_SUREST_CONFIDENCE = 1 - 2.0**-53


class Rules(NamedTuple):
    scout: ScoutRule | None
    members: ExitRule | None


def fit(
    known: Scored,
    unknown: Scored | None,
    thresholds: Thresholds,
    stricter: Thresholds,
    budget: float,
    always_runs: bool,
) -> Rules:
    """From the frames that passed the guards. With no scout, or too few frames to try it on, the members go alone.

    A scout that a device may leave out is no help to the members' rule, which then has to hold without it.
    """
    tried = _tried(known.card)

    def members_alone(budget: float) -> ExitRule:
        assert known.prefixes
        return exit_rule.fit(known.prefixes, unknown.prefixes if unknown else None, thresholds, stricter, budget)

    if len(tried.labels) < FEWEST_FRAMES:
        return Rules(None, members_alone(budget) if known.prefixes else None)
    own_budget = _SCOUT_SHARE * budget if known.prefixes else budget
    scout = _fit_scout(tried, _tried(unknown.card) if unknown else None, thresholds, stricter, own_budget)
    members = None
    if known.prefixes:
        goes_on = ~_accepted(scout, known.card, thresholds)
        if always_runs and goes_on.sum() >= FEWEST_FRAMES:
            members = _fit_members(known, unknown, goes_on, thresholds, stricter, budget - own_budget)
        else:
            members = members_alone(budget - own_budget)
        # Both reject as far beyond their accepting limits, so that together they cost the promise one cut.
        stretch = max(rule.reject_sigmas / rule.accept_sigmas for rule in (scout, members))
        scout = replace(scout, reject_sigmas=stretch * scout.accept_sigmas)
        members = replace(members, budget=budget, reject_sigmas=stretch * members.accept_sigmas)
    return Rules(_described(replace(scout, budget=budget), tried, thresholds), members)


def _tried(card: Scorecard) -> Scorecard:
    """The frames that can show how good the scout is: those that it was taught have no estimate."""
    known = [] if card.estimates is None else np.isfinite(card.estimates["statistics"]).all(axis=1)
    return card.take(np.flatnonzero(known))


def _estimates(card: Scorecard) -> Estimates:
    assert card.estimates is not None
    return card.estimates


def _final(card: Scorecard) -> Table:
    confidence = card.scores["confidence"].clip(max=_SUREST_CONFIDENCE)
    return np.stack([card.scores["magnitude"], np.log(confidence / (1 - confidence)), card.scores["familiarity"]], 1)


def _fit_scout(
    known: Scorecard, unknown: Scorecard | None, thresholds: Thresholds, stricter: Thresholds, budget: float
) -> ScoutRule:
    """A line takes each statistic to the ensemble's, which scores new frames lower than those that taught the scout."""
    own, spreads, final = _estimates(known)["statistics"], _estimates(known)["spreads"], _final(known)
    slopes, offsets = np.array(
        [
            np.linalg.lstsq(np.c_[x / s, 1 / s], y / s, None)[0]
            for x, y, s in zip(own.T, final.T, spreads.T, strict=True)
        ]
    ).T
    widenings = np.sqrt(np.square((own * slopes + offsets - final) / spreads).mean(axis=0)) + 1e-9

    def trial(card: Scorecard) -> Trial:
        estimates = _estimates(card)
        statistics = np.stack([estimates["statistics"] * slopes + offsets, _final(card)])
        prefixes = Prefixes(np.stack([estimates["label"], card.labels]), statistics)
        return Trial(prefixes, estimates["spreads"][None] * widenings)

    # The members' part of the budget has the slack, for both.
    sigmas = exit_rule.fit_sigmas(
        trial(known), trial(unknown) if unknown else None, thresholds, stricter, budget, in_hand=0
    )
    return ScoutRule(budget, *sigmas, _triple(slopes), _triple(offsets), _triple(widenings), 0, {})


def _fit_members(
    known: Scored,
    unknown: Scored | None,
    goes_on: NDArray[np.bool_],
    thresholds: Thresholds,
    stricter: Thresholds,
    budget: float,
) -> ExitRule:
    """On the frames that the scout passes on, with its statistics mixed in by least squares."""
    known = known.take(np.flatnonzero(goes_on))
    assert known.prefixes
    partial, final = known.prefixes.statistics[:-1], known.prefixes.statistics[-1]
    gaps = _estimates(known.card)["statistics"] - partial
    weights = _BLENDED * ((gaps * (final - partial)).sum(axis=1) / (np.square(gaps).sum(axis=1) + 1e-9)).clip(0, 1)

    def blended(scored: Scored) -> Prefixes:
        assert scored.prefixes
        statistics = scored.prefixes.statistics.copy()
        statistics[:-1] += weights[:, None] * (_estimates(scored.card)["statistics"] - statistics[:-1])
        return Prefixes(scored.prefixes.labels, statistics)

    rule = exit_rule.fit(
        blended(known), blended(unknown) if unknown else None, thresholds, stricter, budget / goes_on.mean()
    )
    return replace(rule, scout_weights=[_triple(row) for row in weights])


def _accepted(rule: ScoutRule, card: Scorecard, thresholds: Thresholds) -> NDArray[np.bool_]:
    statistics, settled = Settler(rule, thresholds)(_estimates(card))
    return settled & (statistics >= limits(thresholds)[1]).all(axis=1)


def _described(rule: ScoutRule, card: Scorecard, thresholds: Thresholds) -> ScoutRule:
    statistics, settled = Settler(rule, thresholds)(_estimates(card))
    served = card.scores | scores_of(np.where(settled[:, None], statistics, _final(card)))
    return replace(rule, settled=float(settled.mean()), deciles=deciles(served, passes(served, thresholds)))


def _triple(values: Table) -> Triple:
    magnitude, margin, familiarity = values.tolist()
    return magnitude, margin, familiarity
