import numpy as np
import pytest

from tests.calibration.test_exit_rule import answers, demands, votes
from vedette.calibration import scout_rule
from vedette.calibration.evidence import Prefixes, Scored
from vedette.runtime.cascade.early_exit import EarlyExit
from vedette.runtime.cascade.fusion import scores_of
from vedette.runtime.cascade.outcome import ESTIMATE, Scorecard
from vedette.runtime.cascade.scout import Settler

MEMBERS, BUDGET = 4, 0.004
THRESHOLDS = {"magnitude": 15, "familiarity": 0.05}


def scored(rng, count, overstatement=0.0):
    """The scout's errors differ from frame to frame, and are twice what it expects."""
    prefixes = Prefixes.of(votes(rng, count, (1,) * MEMBERS))
    estimates = np.zeros(count, ESTIMATE)
    estimates["label"] = prefixes.labels[-1]
    estimates["spreads"] = rng.uniform(0.5, 2, (count, 1)) * [1.5, 0.3, 0.03]
    estimates["statistics"] = rng.normal(prefixes.statistics[-1], 2 * estimates["spreads"])
    estimates["statistics"][:, 2] += overstatement
    final = scores_of(prefixes.statistics[-1].astype(np.float64))
    return Scored(Scorecard(final, prefixes.labels[-1], estimates), prefixes)


def served(rules, frames):
    """Each frame's answer, and the members that it took."""
    prefixes, estimates = frames.prefixes, frames.card.estimates
    decided, used = frames.card.answers(THRESHOLDS), np.full(len(estimates), MEMBERS)
    for members in range(MEMBERS - 1, 0, -1):
        statistics = prefixes.statistics[members - 1]
        if rules.members.scout_weights:
            statistics = statistics + rules.members.scout_weights[members - 1] * (estimates["statistics"] - statistics)
        leaves = EarlyExit(rules.members, THRESHOLDS).settled(statistics, members)
        decided[leaves], used[leaves] = answers(statistics, prefixes.labels[members - 1], THRESHOLDS)[leaves], members
    statistics, leaves = Settler(rules.scout, THRESHOLDS)(estimates)
    decided[leaves], used[leaves] = answers(statistics, estimates["label"], THRESHOLDS)[leaves], 0
    return decided, used


@pytest.mark.parametrize(("always_runs", "overstatement"), [(True, 0), (False, 0.5)])
def test_the_scout_and_the_members_share_the_budget_and_one_cut(always_runs, overstatement):
    rng = np.random.default_rng(0)
    known, new = scored(rng, 8000, overstatement), scored(rng, 40_000, overstatement)
    rules = scout_rule.fit(known, None, demands(THRESHOLDS, BUDGET), always_runs)
    assert bool(rules.members.scout_weights) == always_runs
    decided, used = served(rules, new)
    assert 0 < (decided != new.card.answers(THRESHOLDS)).mean() <= BUDGET
    assert (used == 0).mean() > 0.6
    assert (used == 0).mean() == pytest.approx(rules.scout.settled, abs=0.02)
    lost = (served(rules, known)[0] < 0) & (known.card.answers(THRESHOLDS) >= 0)
    assert lost.sum() <= 1  # the frame that set the limit lies on it


def test_the_scout_accepts_no_frame_that_ranks_among_the_lookalikes():
    known = scored(np.random.default_rng(2), 4000)
    known.card.estimates["spreads"] = known.card.estimates["spreads"].mean(axis=0)
    ranks = np.linspace(0, 0.7, 200).tolist()
    rules = scout_rule.fit(known, None, demands(THRESHOLDS, BUDGET), False, ranks)
    decided, used = served(rules, known)
    rank_of_frame = known.card.estimates["statistics"][:, 2].argsort().argsort() / 4000
    assert rank_of_frame[(used == 0) & (decided >= 0)].min() == pytest.approx(0.7, abs=0.01)


def test_a_scout_that_was_tried_on_too_few_frames_settles_none():
    known = scored(np.random.default_rng(1), 500)
    known.card.estimates["statistics"][scout_rule.FEWEST_FRAMES - 1 :] = np.nan
    rules = scout_rule.fit(known, None, demands(THRESHOLDS, BUDGET), False)
    assert rules.scout is None
    assert rules.members.budget == BUDGET
