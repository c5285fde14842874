import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import vedette
from tests.runtime.cascade.scouted_bundle import scout_graph, scouted
from vedette.bundle import Bundle, store
from vedette.calibration.calibrate import calibrate, change_keep
from vedette.data import signs
from vedette.data.datasets import Dataset
from vedette.engines import build, reference, scout_worth, tensorrt_graphs
from vedette.errors import EngineError
from vedette.evaluation.evaluate import Evaluation
from vedette.evaluation.explanation import explain
from vedette.runtime.backends.base import EngineOptions

EXACT = EngineOptions("onnxruntime", "fp32")
BUDGET = 0.01


def as_data(bundle, frames, labels):
    return Dataset(bundle.manifest.frame, frames, labels, bundle.manifest.classes, np.arange(len(frames)))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, known_signs):
    bundle = scouted(tmp_path_factory.mktemp("scout") / "bundle")
    return calibrate(bundle, as_data(bundle, *known_signs), keep=0.95, exit_budget=BUDGET, engines=EXACT)


@pytest.fixture(scope="module")
def cascade(bundle):
    return vedette.load(bundle.folder, *EXACT[:2])


@pytest.fixture(scope="module")
def new_signs(bundle):
    return as_data(bundle, *signs.render(signs.KNOWN, per_class=30, seed=104))


def test_it_settles_most_new_frames_as_the_ensemble_would(cascade, new_signs):
    summary = Evaluation(cascade, new_signs, signs.render_backgrounds(50, seed=105)).summary()
    assert summary.knowns_settled_by_scout > 0.5
    expected = BUDGET * (frames := summary.known_frames + summary.unknown_frames)
    assert summary.changed_by_early_exit * frames <= expected + 2 * expected**0.5  # a Poisson count
    assert summary.knowns_kept > 0.92
    assert summary.unknowns_accepted == 0


def test_without_early_exit_it_is_only_the_guards(bundle, demo_bundle, mixed_frames):
    frames, thresholds = mixed_frames[:200], bundle.calibration.thresholds
    actual, expected = (
        vedette.load(folder, *EXACT[:2], early_exit=False).judge(frames, thresholds)
        for folder in (bundle.folder, demo_bundle)
    )
    assert np.array_equal(actual.failed_check, expected.failed_check)
    assert np.array_equal(actual.members, expected.members)
    np.testing.assert_allclose(actual.scores[2:], expected.scores[2:], atol=1e-3)


def test_a_frame_s_decision_does_not_depend_on_its_batch(cascade, mixed_frames):
    together = cascade.classify(mixed_frames[:100])
    assert {each.members for each in together} >= {0, 1, 3}
    for frame, expected in zip(mixed_frames, together, strict=False):
        (alone,) = cascade.classify([frame])
        assert (alone.label, alone.reason, alone.members) == (expected.label, expected.reason, expected.members)


def test_another_keep_or_budget_needs_no_frames(bundle, tmp_path):
    copy = Bundle.open(shutil.copytree(bundle.folder, tmp_path / "copy"))
    assert change_keep(copy, 0.7).calibration.scout_rule.settled < bundle.calibration.scout_rule.settled
    assert change_keep(copy, 0.95).id == bundle.id
    without = change_keep(copy, 0.95, exit_budget=0)
    assert not without.calibration.scout_rule
    assert change_keep(without, 0.95, BUDGET).id == bundle.id


def test_explain_says_that_the_scout_settled_a_frame(cascade, new_signs):
    decisions = cascade.classify(new_signs.frames[:20])
    row = next(row for row, each in enumerate(decisions) if each.label and not each.members)
    explanation = explain(cascade, new_signs.frames[row])
    assert "the scout settled it" in explanation.ensemble
    assert explanation.top_classes[0][0] == decisions[row].label
    assert "rebuilt" in explanation.views


def test_an_engine_that_gets_only_the_estimates_wrong_is_refused(bundle, demo_bundle):
    wrong = store(bundle.folder, "scout", "onnx", scout_graph(Bundle.open(demo_bundle), True, closeness_gain=0.5))
    tiers = [replace(bundle.manifest.scout, graphs=[wrong])]
    with pytest.raises(EngineError, match="scout's familiarity"):
        build.first_that_passes(
            Bundle(bundle.folder, replace(bundle.manifest, further_tiers=tiers)), EXACT, check=reference.check
        )


def test_tensorrt_gets_one_graph_for_the_guards_and_the_scout(bundle):
    assert list(tensorrt_graphs.derive(bundle, "int8")) == ["scout", "members-0-3"]


@pytest.mark.parametrize(("own_s", "pays"), [(0.1, True), (0.95, False)])
def test_a_scout_without_guards_is_left_out_where_it_does_not_pay(
    bundle, tmp_path, monkeypatch, new_signs, own_s, pays
):
    plain, found = scouted(tmp_path / "bundle", has_guards=False), bundle.calibration
    shutil.copy(bundle.folder / found.reference.name, plain.folder)
    calibration = replace(found, exit_rule=None)
    cascade = build.first_that_passes(Bundle(plain.folder, replace(plain.manifest, calibration=calibration)), EXACT)
    assert min(scout_worth.seconds(cascade, cascade.scout)) > 0
    monkeypatch.delenv("VEDETTE_STAGES")
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path))
    monkeypatch.setattr(scout_worth, "seconds", lambda *_: (own_s, 1.0))
    scout_worth.leave_out_unless_it_pays(cascade)
    assert any(each.label and not each.members for each in cascade.classify(new_signs.frames[:20])) == pays
    assert (cascade.calibration.deciles == found.deciles) != pays
