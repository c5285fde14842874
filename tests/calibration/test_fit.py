"""The pure step, on scores from known distributions."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import norm

from vedette.bundle import Manifest, StoredFile
from vedette.calibration import verdict
from vedette.calibration.evidence import NO_LABEL, Evidence, Scored
from vedette.calibration.fit import fit
from vedette.errors import InputError
from vedette.runtime.cascade.outcome import Scorecard

IMPORTED = Manifest(frame=None, classes=list("abcd"), members=[StoredFile("member.00000000.onnx", "")])
TRAINED = replace(IMPORTED, objectosphere=True, training_pictures=[500] * 4, lookalike_ranks=[0.001] * 200)
TRUTH = np.arange(4000) % 4


def evidence(familiarity=None, labels=TRUTH, truth=TRUTH, groups=None, unknown=None):
    familiarity = np.random.default_rng(0).normal(size=len(truth)) if familiarity is None else familiarity
    others = None if unknown is None else Scored(Scorecard({"familiarity": unknown}, np.zeros(len(unknown), int)), None)
    groups = np.arange(len(truth)) if groups is None else groups
    return Evidence(
        ["familiarity"], Scored(Scorecard({"familiarity": familiarity}, labels), None), truth, groups, others, 1
    )


def quality(manifest, found):
    return verdict.judge(manifest, found, fit(manifest, found, "auto", 0))


def ranks_of_lookalikes(below_by):
    return norm.cdf(norm.ppf((np.arange(200) + 0.5) / 200) - below_by).tolist()


@pytest.mark.parametrize("below_by", [1, 3.2, 3.8, 7])
@pytest.mark.parametrize("is_real", [False, True])
def test_auto_takes_the_keep_where_the_densities_cross_within_its_limits(below_by, is_real):
    unknown = np.random.default_rng(1).normal(-below_by, size=20_000) if is_real else None
    manifest = replace(TRAINED, lookalike_ranks=ranks_of_lookalikes(0 if is_real else below_by))
    chosen = fit(manifest, evidence(unknown=unknown), "auto", 0).chosen
    assert chosen.keep == pytest.approx(np.clip(norm.cdf(below_by / 2), 0.9, 0.99), abs=0.016)
    assert chosen.lookalikes_accepted == pytest.approx(norm.sf(norm.ppf(1 - chosen.keep) + below_by), abs=0.015)
    assert chosen.kept.mean() == pytest.approx(chosen.keep, abs=0.003)


def test_with_no_estimate_it_keeps_95_percent_and_a_stated_keep_is_honoured():
    assert fit(IMPORTED, evidence(), "auto", 0).chosen.keep == 0.95
    assert fit(TRAINED, evidence(), 0.8, 0).chosen.keep == 0.8
    assert "--unknown" in quality(IMPORTED, evidence()).problems[0]


def test_copies_do_not_count_as_support_for_a_keep():
    rng = np.random.default_rng(0)
    groups = np.arange(4000) // 400
    copied = evidence(rng.normal(size=10)[groups] + rng.normal(0, 0.01, 4000), groups=groups)
    with pytest.raises(InputError, match=r"only 10 distinct pictures.*--keep 0\.(89|9)"):
        fit(TRAINED, copied, 0.99, 0)
    assert fit(TRAINED, copied, "auto", 0).chosen.keep <= 0.9


def test_a_sound_bundle_is_good():
    found = quality(TRAINED, evidence())
    assert (found.grade, found.accuracy, found.problems, found.confused) == ("good", 1, [], [])
    assert [each.keep for each in found.keeps] == [0.9, 0.95, 0.97, 0.99]


GUESSES = np.random.default_rng(3).integers(4, size=4000)


@pytest.mark.parametrize(
    ("manifest", "found", "grade", "remedy"),
    [
        (IMPORTED, evidence(labels=GUESSES), "poor", "wrong preprocessing"),
        (IMPORTED, evidence(labels=(TRUTH + 1) % 4), "poor", "put --classes in the order"),
        (IMPORTED, evidence(labels=0 * TRUTH, truth=np.full(4000, NO_LABEL)), "poor", "Every frame is labelled 'a'"),
        (replace(TRAINED, training_pictures=[12] * 4), evidence(labels=GUESSES), "poor", "too few images, about 12"),
        (replace(TRAINED, training_pictures=[500, 500, 3, 500]), evidence(), "fair", "'c' (3)"),
        (TRAINED, evidence(labels=np.where(TRUTH < 2, GUESSES % 2, TRUTH)), "poor", "cannot be told apart"),
        (replace(TRAINED, lookalike_ranks=ranks_of_lookalikes(0.5)), evidence(), "poor", "of look-alikes pass"),
    ],
)
def test_a_weak_bundle_is_called_so_with_its_cause(manifest, found, grade, remedy):
    judged = quality(manifest, found)
    assert judged.grade == grade
    assert remedy in " ".join(judged.problems)


def test_a_class_that_is_kept_far_less_often_than_promised_is_named():
    truth = np.where(np.arange(4000) < 50, 3, TRUTH % 3)
    found = quality(TRAINED, evidence(np.random.default_rng(0).normal(size=4000) - 3 * (truth == 3), truth, truth))
    assert (found.grade, found.weakest[0].name) == ("fair", "d")
    assert found.problems[0].startswith(f"Kept far less often than promised: 'd' ({found.weakest[0].kept:.0%} of 50)")
