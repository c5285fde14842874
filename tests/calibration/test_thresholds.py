import numpy as np
import pytest
from scipy.stats import beta, kstest
from sklearn.metrics import roc_auc_score

from vedette.calibration import thresholds
from vedette.calibration.metrics import auroc
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import passes

SHARES = {"ssim": 1, "gate": 1, "magnitude": 6}


def correlated(rng, count):
    common = rng.normal(size=count)
    return {"ssim": rng.uniform(size=count), "gate": common, "magnitude": np.exp(common + rng.normal(size=count))}


def test_the_share_kept_on_new_data_follows_the_promised_distribution():
    rng = np.random.default_rng(0)
    new = correlated(rng, 40_000)
    cuts = thresholds.cuts_allowed(199, 0.95, len(SHARES))
    kept = [passes(new, thresholds.by_cuts(correlated(rng, 199), SHARES, cuts)).mean() for _ in range(600)]
    assert np.mean(kept) == pytest.approx(0.95, abs=0.002)
    assert kstest(kept, beta(190, 10).cdf).pvalue > 0.01


def test_the_interval_is_the_beta_distribution_s_and_widens_for_groups():
    kept = np.arange(1000) >= 20
    alone = thresholds.keep_interval(kept, np.arange(1000), 20)
    assert alone == pytest.approx(beta(981, 20).ppf([0.025, 0.975]), abs=3e-4)
    grouped = thresholds.keep_interval(kept, np.arange(1000) // 10, 20)
    assert grouped[1] - grouped[0] > 2.5 * (alone[1] - alone[0])


def test_the_promise_holds_when_frames_of_one_object_fail_together():
    rng = np.random.default_rng(4)
    groups = np.repeat(np.arange(160), 15)
    new = {check: rng.normal(size=50_000) for check in SHARES}
    plain, corrected = [], []
    for _ in range(100):
        seen = {check: 0.9**0.5 * rng.normal(size=160)[groups] + 0.1**0.5 * rng.normal(size=2400) for check in SHARES}
        for record, cuts in ((plain, 24), (corrected, thresholds.allowing_for_groups(seen, SHARES, 24, groups))):
            record.append(passes(new, thresholds.by_cuts(seen, SHARES, cuts)).mean())
    assert np.mean(plain) < 0.987
    assert np.mean(corrected) == pytest.approx(0.99, abs=0.0015)


def test_keeping_less_never_lowers_a_threshold():
    settings = thresholds.sweep(correlated(np.random.default_rng(1), 300), SHARES)
    assert (np.diff([list(each.values()) for each in settings], axis=0) >= 0).all()


def test_frames_that_tie_with_a_threshold_are_kept():
    scores = {"gate": np.ones(500)}
    assert passes(scores, thresholds.by_cuts(scores, {"gate": 1}, 5)).all()


def test_too_few_frames_says_how_many_would_do():
    with pytest.raises(InputError, match=r"at least 399 calibration frames, and there are 398.*--keep 0\.989"):
        thresholds.cuts_allowed(398, 0.99, 4)
    assert thresholds.cuts_allowed(399, 0.99, 4) == 4


def test_youden_finds_where_the_densities_cross():
    rng = np.random.default_rng(2)
    known, unknown = {"magnitude": rng.normal(3, 1, 20_000)}, {"magnitude": rng.normal(0, 1, 20_000)}
    cuts = thresholds.best_youden_cuts(known, unknown, {"magnitude": 1})
    assert thresholds.by_cuts(known, {"magnitude": 1}, cuts)["magnitude"] == pytest.approx(1.5, abs=0.15)


def test_auroc_is_scikit_learn_s():
    known, unknown = np.random.default_rng(3).integers(0, 9, (2, 200)) + np.array([[2.0], [0.0]])
    assert auroc(known, unknown) == pytest.approx(roc_auc_score([1] * 200 + [0] * 200, [*known, *unknown]))


def test_of_equal_scores_the_first_are_cut_on_every_machine():
    scores = {"gate": np.full(1000, 0.5), "familiarity": np.arange(1000.0)}
    assert thresholds.by_cuts(scores, {"gate": 1, "familiarity": 1}, 100) == {"gate": 0.5, "familiarity": 99}
