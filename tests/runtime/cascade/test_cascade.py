from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import softmax
from skimage.metrics import structural_similarity

import vedette
from vedette.data import signs
from vedette.runtime.backends.onnxruntime import open_session
from vedette.runtime.cascade.cascade import Cascade


def answers(decisions):
    return [(decision.label, decision.reason) for decision in decisions]


def with_gate(cascade, engine):
    return Cascade(cascade.bundle, cascade.backend, cascade.options, {**cascade.engines, "gate": engine})


@pytest.fixture(scope="module")
def exact(demo_bundle):
    return vedette.load(demo_bundle, "onnxruntime", "fp32", early_exit=False)


def test_matches_the_rule_applied_frame_by_frame_to_the_stored_graphs(exact, mixed_frames):
    bundle, manifest = exact.bundle, exact.bundle.manifest
    autoencoder, gate, *members = (open_session(bundle.read(graph)) for graph in manifest.graphs)
    frames = mixed_frames[:400]
    reasons = set()
    for frame, decision in zip(frames, exact.classify(frames), strict=True):
        feed = {"frames": frame[None]}
        pair = (batch[0] for batch in autoencoder.run(None, feed))
        logits, magnitude, closeness = (
            np.mean(column, axis=0, dtype=float)[0]
            for column in zip(*(m.run(None, feed) for m in members), strict=True)
        )
        confidence = softmax(logits).max()
        scores = {
            "ssim": structural_similarity(*pair, gaussian_weights=True, use_sample_covariance=False, channel_axis=2),
            "gate": gate.run(None, feed)[0][0],
            "magnitude": magnitude,
            "confidence": confidence,
            "familiarity": closeness + 0.07 * np.log(confidence / (1 - confidence)),
        }
        reason = next((name for name, least in bundle.calibration.thresholds.items() if scores[name] < least), None)
        assert (decision.label, decision.reason) == (None if reason else manifest.classes[logits.argmax()], reason)
        reached = list(scores)[: {"ssim": 1, "gate": 2}.get(reason, 5)]
        assert decision.scores == pytest.approx({name: scores[name] for name in reached}, abs=1e-3)
        reasons.add(reason)
    assert reasons > {None, "ssim", "gate"}  # and one of the ensemble's checks


@pytest.mark.parametrize(
    ("backend", "precision"),
    [("openvino", "int8"), ("openvino", "fp32"), ("onnxruntime", "int8"), ("torch", "fp32")],
)
def test_every_cpu_backend_agrees_with_fp32(demo_bundle, exact, known_signs, backend, precision):
    frames = np.concatenate([known_signs[0], signs.render_backgrounds(300, seed=5)])
    with vedette.load(demo_bundle, backend, precision, early_exit=False) as cascade:
        pairs = zip(cascade.classify(frames), exact.classify(frames), strict=True)
    changed = [expected for actual, expected in pairs if actual.label != expected.label]
    # The threshold lies in the thick of the known frames, and rounding may tip those that are on it.
    threshold = exact.bundle.calibration.thresholds["familiarity"]
    clear_of_it = [each for each in changed if abs(each.scores.get("familiarity", np.inf) - threshold) > 0.1]
    assert len(changed) <= 0.015 * len(frames) and len(clear_of_it) <= 0.003 * len(frames)


def test_a_decision_does_not_depend_on_its_batch(cpu_cascade, mixed_frames):
    frames = mixed_frames[:300]
    together = cpu_cascade.classify(frames)
    alone = [cpu_cascade.classify([frame])[0] for frame in frames]
    assert answers(alone) == answers(together) == answers(cpu_cascade.classify(frames[::-1]))[::-1]
    assert [each.members for each in alone] == [each.members for each in together]


def test_threads_that_share_a_cascade_get_their_own_decisions(cpu_cascade, mixed_frames):
    batches = np.array_split(mixed_frames, 200)
    with ThreadPoolExecutor(4) as pool:
        together = [decision for decisions in pool.map(cpu_cascade.classify, batches) for decision in decisions]
    assert answers(together) == answers(cpu_cascade.classify(mixed_frames))


def test_only_survivors_reach_the_next_tier(exact, mixed_frames):
    seen = []
    watched = with_gate(exact, lambda frames: seen.append(frames) or exact.engines["gate"](frames))
    decisions = watched.classify(mixed_frames)
    assert np.array_equal(np.concatenate(seen), mixed_frames[[each.reason != "ssim" for each in decisions]])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_no_number_is_an_error(exact, known_signs, value):
    broken = with_gate(exact, lambda frames: [np.r_[value, np.ones(len(frames) - 1)]])
    frames = known_signs[0][:50]
    first, second = broken.classify(frames[[each.status == "accepted" for each in exact.classify(frames)]][:2])
    assert (first.status, first.label, second.status) == ("error", None, "accepted")


def test_keeps_and_labels_known_signs(cpu_cascade, known_signs):
    frames, labels = known_signs
    decisions = zip(cpu_cascade.classify(frames), labels, strict=True)
    right = [each.label == signs.KNOWN[label] for each, label in decisions if each.status == "accepted"]
    assert len(right) >= (cpu_cascade.bundle.calibration.keep_interval[0] - 0.02) * len(frames)
    assert np.mean(right) >= 0.97


def test_rejects_what_a_failed_camera_sends(cpu_cascade):
    rng = np.random.default_rng(0)
    flat = [np.full((32, 32, 3), colour, np.uint8) for colour in (0, 1, 128, 255, (255, 0, 0), (0, 0, 255))]
    noise = [rng.integers(low, high, (32, 32, 3), np.uint8) for low, high in [(0, 256), (0, 6), (250, 256)] * 30]
    assert {decision.status for decision in cpu_cascade.classify(flat + noise)} == {"rejected"}


def test_no_frames_give_no_decisions(cpu_cascade):
    assert cpu_cascade.classify([]) == []


def test_early_exit_saves_members_and_keeps_the_answers(demo_bundle, exact, mixed_frames):
    early = vedette.load(demo_bundle, "onnxruntime", "fp32").classify(mixed_frames)
    whole = exact.classify(mixed_frames)
    assert {each.members for each in whole} == {0, 3}
    assert np.mean([each.members for each in early if each.label]) < 2.5
    assert np.mean([a.label != b.label for a, b in zip(early, whole, strict=True)]) <= 0.002
