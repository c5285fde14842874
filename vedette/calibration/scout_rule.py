"""Fitting how sure the scout must be to settle a frame, and the early exit of the members that follow it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from vedette.bundle import ExitRule, ScoutRule, Triple
from vedette.calibration import exit_rule
from vedette.calibration.evidence import Prefixes, Scored
from vedette.calibration.exit_rule import Demands, Table, Trial
from vedette.calibration.metrics import deciles
from vedette.runtime.cascade.early_exit import limits
from vedette.runtime.cascade.fusion import scores_of
from vedette.runtime.cascade.outcome import Estimates, Scorecard, Thresholds, passes
from vedette.runtime.cascade.scout import Settler

FEWEST_FRAMES = 50
_TYPICAL_SIGMAS = 3.0
_BLENDED = np.array([1, 0, 1])  # not the margin: the scout's may be for another label
_SUREST_CONFIDENCE = 1 - 2.0**-53


class Rules(NamedTuple):
    scout: ScoutRule | None
    members: ExitRule | None


def fit(
    known: Scored, unknown: Scored | None, demands: Demands, always_runs: bool, lookalike_ranks: Sequence[float] = ()
) -> Rules:
    """From the frames that passed the guards. With no scout, or too few frames to try it on, the members go alone.

    The scout's answer is the first of a frame's early ones, and one number of σ serves them all. A scout that a device
    may leave out is no help to the members' rule, which then has to hold without it.
    """
    tried = _tried(known)
    if len(tried.card.labels) < FEWEST_FRAMES:
        others = unknown.prefixes if unknown else None
        return Rules(None, exit_rule.fit(known.prefixes, others, demands) if known.prefixes else None)
    line = _line(tried.card, demands.budget)
    passed_on = _passed_on(line, tried, demands)
    is_helped = always_runs and len(passed_on.card.labels) >= FEWEST_FRAMES
    arriving = passed_on if is_helped else known  # the members' errors are measured on these
    weights = _blending(arriving) if is_helped and known.prefixes else None
    spreads = exit_rule.rms_errors(_blended(arriving, weights)) if known.prefixes else None

    of_known = _trial(tried, line, weights, spreads)
    of_unknown = _trial(_tried(unknown), line, weights, spreads) if unknown else None
    least = _above_lookalikes(of_known, lookalike_ranks, demands) if lookalike_ranks else 0
    accept_sigmas, reject_sigmas = exit_rule.fit_sigmas(of_known, of_unknown, demands, least)
    scout, members = replace(line, accept_sigmas=accept_sigmas, reject_sigmas=reject_sigmas), None
    if spreads is not None:
        # Without its help they meet every frame, and so those too that taught it.
        of_members = Trial(_blended(_passed_on(scout, tried, demands) if is_helped else known, weights), spreads)
        scout = replace(scout, reject_sigmas=max(reject_sigmas, of_members.sigmas_to_reject(demands.thresholds)))
        members = exit_rule.described(of_members, demands, accept_sigmas, scout.reject_sigmas)
        members = members if weights is None else replace(members, scout_weights=list(map(_triple, weights)))
    return Rules(_described(scout, tried.card, demands.thresholds), members)


def share_above_lookalikes(lookalike_ranks: Sequence[float], budget: float) -> float:
    """Of the known frames: those that the scout finds more familiar than all but `budget` of the look-alikes."""
    return 1 - float(np.quantile(lookalike_ranks, 1 - budget))


def _trial(scored: Scored, line: ScoutRule, weights: Table | None, spreads: Table | None) -> Trial:
    """The scout's answers, then the members' early ones if they have `spreads`, and last the whole ensemble's."""
    estimates = _estimates(scored.card)
    own, all_spreads = estimates["statistics"] * line.slopes + line.offsets, estimates["spreads"][None] * line.widenings
    later = Prefixes(scored.card.labels[None], _final(scored.card)[None])
    if spreads is not None:
        later = _blended(scored, weights)
        all_spreads = np.r_[all_spreads, np.broadcast_to(spreads, (len(spreads), *own.shape))]
    labels, statistics = np.r_[estimates["label"][None], later.labels], np.r_[own[None], later.statistics]
    return Trial(Prefixes(labels, statistics), all_spreads)


def _passed_on(rule: ScoutRule, scored: Scored, demands: Demands) -> Scored:
    return scored.take(np.flatnonzero(~Settler(rule, demands.thresholds)(_estimates(scored.card))[1]))


def _above_lookalikes(trial: Trial, lookalike_ranks: Sequence[float], demands: Demands) -> float:
    clearance = (trial.prefixes.statistics[0, :, 2] - limits(demands.thresholds)[0][2]) / trial.spreads[0, :, 2]
    return float(np.quantile(clearance, 1 - share_above_lookalikes(lookalike_ranks, demands.budget)))


def _tried(scored: Scored) -> Scored:
    """The frames that can show how good the scout is: those that it was taught have no estimate."""
    estimates = scored.card.estimates
    return scored.take(np.flatnonzero([] if estimates is None else np.isfinite(estimates["statistics"]).all(axis=1)))


def _estimates(card: Scorecard) -> Estimates:
    assert card.estimates is not None
    return card.estimates


def _final(card: Scorecard) -> Table:
    confidence = card.scores["confidence"].clip(max=_SUREST_CONFIDENCE)
    return np.stack([card.scores["magnitude"], np.log(confidence / (1 - confidence)), card.scores["familiarity"]], 1)


def _line(card: Scorecard, budget: float) -> ScoutRule:
    """Takes each statistic to the ensemble's, which scores new frames lower than those that taught the scout."""
    own, spreads, final = _estimates(card)["statistics"], _estimates(card)["spreads"], _final(card)
    slopes, offsets = np.array(
        [
            np.linalg.lstsq(np.c_[x / s, 1 / s], y / s, None)[0]
            for x, y, s in zip(own.T, final.T, spreads.T, strict=True)
        ]
    ).T
    widenings = np.sqrt(np.square((own * slopes + offsets - final) / spreads).mean(axis=0)) + 1e-9
    sigmas = _TYPICAL_SIGMAS, _TYPICAL_SIGMAS
    return ScoutRule(budget, *sigmas, _triple(slopes), _triple(offsets), _triple(widenings), 0, {})


def _blending(scored: Scored) -> Table:
    """How far to move each of the members' early answers towards the scout's, by least squares."""
    assert scored.prefixes
    partial, final = scored.prefixes.statistics[:-1], scored.prefixes.statistics[-1]
    gaps = _estimates(scored.card)["statistics"] - partial
    return _BLENDED * ((gaps * (final - partial)).sum(axis=1) / (np.square(gaps).sum(axis=1) + 1e-9)).clip(0, 1)


def _blended(scored: Scored, weights: Table | None) -> Prefixes:
    assert scored.prefixes
    if weights is None:
        return scored.prefixes
    statistics = scored.prefixes.statistics.copy()
    statistics[:-1] += weights[:, None] * (_estimates(scored.card)["statistics"] - statistics[:-1])
    return Prefixes(scored.prefixes.labels, statistics)


def _described(rule: ScoutRule, card: Scorecard, thresholds: Thresholds) -> ScoutRule:
    statistics, settled = Settler(rule, thresholds)(_estimates(card))
    served = card.scores | scores_of(np.where(settled[:, None], statistics, _final(card)))
    return replace(rule, settled=float(settled.mean()), deciles=deciles(served, passes(served, thresholds)))


def _triple(values: Table) -> Triple:
    magnitude, margin, familiarity = values.tolist()
    return magnitude, margin, familiarity
