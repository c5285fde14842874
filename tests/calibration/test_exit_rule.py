import numpy as np
import pytest

from vedette.calibration import exit_rule
from vedette.calibration.evidence import Prefixes
from vedette.runtime.cascade.early_exit import EarlyExit
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise

MEMBERS = 12


def votes(rng, count, noise=(1,) * MEMBERS):
    """Three logits, a magnitude and a closeness: what each frame is, plus each member's error."""
    truth = rng.normal([9, 0, 0, 50, 0], [3, 1, 1, 10, 0.3], (count, 5))
    errors = rng.normal(0, [1, 1, 1, 4, 0.1], (count, len(noise), 5)) * np.array(noise)[:, None]
    table = (truth[:, None] + errors).astype(np.float32)
    return Votes(table[..., :3], table[..., 3], table[..., 4])


def demands(thresholds, budget):
    """With nearby thresholds a little to either side."""
    last, least = list(thresholds.items())[-1]
    return exit_rule.Demands(
        thresholds, [thresholds | {last: least + gap} for gap in np.linspace(-0.1, 0.1, 9)], budget
    )


def answers(statistics, labels, thresholds):
    scores = scores_of(statistics)
    return np.where(np.all([scores[name] >= least for name, least in thresholds.items()], axis=0), labels, -1)


@pytest.mark.parametrize("thresholds", [{"magnitude": 25, "familiarity": -0.4}, {"confidence": 0.8}])
def test_new_frames_leave_early_within_the_budget(thresholds):
    rng = np.random.default_rng(0)
    rule = exit_rule.fit(Prefixes.of(votes(rng, 8000)), None, demands(thresholds, 0.002))
    new = votes(rng, 30_000)
    new.magnitudes[:1000] -= 45
    new.closeness[:1000] -= 2
    new.logits[:1000, :, 0] = new.logits[:1000, :, 1]
    early_exit = EarlyExit(rule, thresholds)
    decided, used = np.zeros(len(new), int), np.zeros(len(new), int)
    for members in range(MEMBERS, 0, -1):
        labels, statistics = summarise(new[:, :members].mean())
        leaves = early_exit.settled(statistics, members) if members < MEMBERS else np.ones(len(new), bool)
        decided[leaves], used[leaves] = answers(statistics, labels, thresholds)[leaves], members
        if members == MEMBERS:
            final = decided.copy()
    assert 0 < (decided != final).mean() <= 0.002
    assert used[1000:].mean() < 2.5
    assert used[:1000].mean() < 5


def test_few_frames_make_it_more_careful_and_keep_the_budget():
    rng, thresholds = np.random.default_rng(2), {"magnitude": 25, "familiarity": 0.1}
    new = Prefixes.of(votes(rng, 20_000))
    final = answers(new.statistics[-1], new.labels[-1], thresholds)
    changed = []
    for _ in range(20):
        early_exit = EarlyExit(
            exit_rule.fit(Prefixes.of(votes(rng, 100)), None, demands(thresholds, 0.002)), thresholds
        )
        differs = [
            early_exit.settled(new.statistics[row], row + 1)
            & (answers(new.statistics[row], new.labels[row], thresholds) != final)
            for row in range(MEMBERS - 1)
        ]
        changed.append(np.any(differs, axis=0).mean())
    assert max(changed) <= 0.002


def test_over_many_calibrations_it_uses_much_of_the_budget_and_no_more():
    rng, thresholds, budget = np.random.default_rng(3), {"familiarity": 0.1}, 0.005
    new = Prefixes.of(votes(rng, 20_000, (1,) * 4))
    final, changed = answers(new.statistics[-1], new.labels[-1], thresholds), []
    for _ in range(30):
        rule = exit_rule.fit(Prefixes.of(votes(rng, 2000, (1,) * 4)), None, demands(thresholds, budget))
        decided = final.copy()
        for row in (2, 1, 0):
            leaves = EarlyExit(rule, thresholds).settled(new.statistics[row], row + 1)
            decided[leaves] = answers(new.statistics[row], new.labels[row], thresholds)[leaves]
        changed.append((decided != final).mean())
    assert 0.4 * budget < np.mean(changed) < budget
    assert np.quantile(changed, 0.8) < budget


def test_steady_members_go_first():
    order = exit_rule.order_members(votes(np.random.default_rng(1), 2000, noise=(3, 1, 3, 0.3, 3)))
    assert order[:2] == [3, 1]
    assert sorted(order) == list(range(5))
