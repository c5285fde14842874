"""The reference that calibration stores: what it gives away, what it covers, and what it catches."""

import dataclasses
import shutil

import cv2
import numpy as np
import pytest
from msgspec.structs import replace
from skimage import data as photographs

import vedette
from vedette.bundle import Bundle
from vedette.calibration import stand_ins
from vedette.calibration.calibrate import calibrate
from vedette.data.datasets import Dataset
from vedette.engines import build, reference
from vedette.engines.reference import Noise, Reference
from vedette.errors import EngineError
from vedette.export.passes import int8
from vedette.export.passes.grids import extremes
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend
from vedette.runtime.cascade.ensemble import Ensemble
from vedette.runtime.cascade.fusion import Votes


def calibrated(folder, known_signs, **settings):
    bundle, (frames, labels) = Bundle.open(folder), known_signs
    known = Dataset(bundle.manifest.frame, frames[::4], labels[::4], bundle.manifest.classes, np.arange(250))
    return calibrate(bundle, known, keep=0.9, engines=EngineOptions("onnxruntime"), **settings)


@pytest.fixture(scope="module")
def bundle(demo_bundle, known_signs, tmp_path_factory):
    return calibrated(shutil.copytree(demo_bundle, tmp_path_factory.mktemp("site") / "bundle"), known_signs)


@pytest.fixture(scope="module")
def exact(bundle):
    return vedette.load(bundle.folder, "onnxruntime", "fp32")


def spoil(monkeypatch, output_name, change):
    """In every engine whose graph has that output."""
    load = OnnxRuntimeBackend.load

    def load_spoilt(self, compiled):
        engine = load(self, compiled)
        return (lambda rows: change(compiled, *engine(rows))) if output_name in compiled else engine

    monkeypatch.setattr(OnnxRuntimeBackend, "load", load_spoilt)


def detail(image):
    """A smooth slope of light matches somewhere in any picture."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return gray - cv2.GaussianBlur(gray, (0, 0), 3)


def best_correlations(frames, sources):
    rows = [detail(each).ravel() for each in (*frames, *sources)]
    return np.corrcoef(rows)[: len(frames), len(frames) :].max(axis=1)


def test_stored_frames_are_less_like_the_user_s_than_other_frames_of_the_same_classes(bundle, known_signs):
    stored, given, unseen = Reference.of_bundle(bundle), known_signs[0][::4], known_signs[0][1::8]
    assert stored.are_stand_ins and len(stored.frames) >= 150
    likeness, of_unseen = best_correlations(stored.frames, given), best_correlations(unseen, given)
    assert likeness.max() < min(0.8, of_unseen.max())


def test_no_patch_of_a_large_photograph_shows(exact):
    photo = photographs.astronaut()
    crops = np.array([photo[top : top + 128, left : left + 128] for top in (0, 60, 200) for left in (60, 160, 300)])
    manifest = replace(exact.bundle.manifest, frame=replace(exact.bundle.manifest.frame, height=128, width=128))
    large = build.first_that_passes(Bundle(exact.bundle.folder, manifest), EngineOptions("onnxruntime", "fp32"))
    made = stand_ins.make(Reference.of_real(crops, large.score(crops)[0]), large, 20, np.random.default_rng(0)).frames

    # With some grain, since the correlation with the photograph's black corner would be zero over zero.
    searched = detail(photo) + np.random.default_rng(0).standard_normal(photo.shape[:2], np.float32) / 2

    def best_match(frames, turns=0):
        patches = [detail(each)[at : at + 48, at : at + 48] for each in frames for at in (8, 40, 72)]
        turned = np.ascontiguousarray(np.rot90(searched, turns))
        return max(cv2.matchTemplate(turned, each, cv2.TM_CCOEFF_NORMED).max() for each in patches if each.std() > 2)

    by_chance = max(best_match(made, turns) for turns in (1, 2, 3))  # a plain edge matches somewhere in any picture
    assert best_match(made) < by_chance + 0.05 < best_match(crops[:1])


def test_real_frames_are_stored_on_request(bundle_copy, known_signs):
    stored = Reference.of_bundle(calibrated(bundle_copy, known_signs, store_frames=True))
    given = {each.tobytes() for each in known_signs[0]}
    assert not stored.are_stand_ins and sum(each.tobytes() in given for each in stored.frames) >= 150


def test_stand_ins_span_every_score_and_reach_every_tier(bundle, exact, known_signs):
    stored, real = Reference.of_bundle(bundle), exact.score(known_signs[0][::4])[0]
    assert (stored.card.table.min(axis=1) < np.quantile(real.table, 0.02, axis=1)).all()
    assert (stored.card.table.max(axis=1) > np.quantile(real.table, 0.25, axis=1)).all()  # well past any threshold
    assert {"ssim", "gate", None} <= {each.reason for each in exact.decide(stored.frames)}


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_sound_int8_passes_with_room_to_spare(bundle, backend):
    assert bundle.calibration.precision == "int8"
    assert reference.check(vedette.load(bundle.folder, backend, "int8")).drift < reference.MAX_MEAN_ERROR["int8"] / 2


def one_wrong_row(_, logits, magnitudes, closeness):
    return logits, np.where(np.arange(len(logits))[:, None] == 100, magnitudes + 20, magnitudes), closeness


@pytest.mark.parametrize(
    ("output", "change", "complaint"),
    [
        (b"probability", lambda _, gate: [np.ones_like(gate)], "its gate scores"),
        (b"probability", lambda _, gate: [np.zeros_like(gate)], "its gate scores"),
        (b"probability", lambda _, gate: [gate * np.nan], "its gate scores"),
        (b"reconstruction", lambda _, target, rebuilt: [target, target], "its ssim scores"),
        (b"reconstruction", lambda _, target, rebuilt: [target, rebuilt[..., ::-1].copy()], "its ssim scores"),
        (b"magnitudes", lambda _, logits, *rest: [np.roll(logits, 1, axis=2), *rest], "reference labels"),
        (b"magnitudes", lambda _, logits, size, near: [logits, 0.9 * size, near], "its magnitude scores"),
        (b"magnitudes", lambda _, logits, size, near: [logits, size, near + 0.1], "its familiarity scores"),
        (b"magnitudes", lambda _, *outputs: [np.roll(each, 1, axis=0) for each in outputs], "reference labels"),
        (b"magnitudes", one_wrong_row, "one frame's magnitude"),
    ],
)
def test_stand_ins_catch_a_fault_in_any_tier(bundle, monkeypatch, output, change, complaint):
    spoil(monkeypatch, output, change)
    with pytest.raises(EngineError, match=complaint):
        vedette.load(bundle.folder, "onnxruntime", "fp32")


def test_a_wrong_logit_is_caught_though_it_changes_no_stand_in_s_label(bundle, monkeypatch):
    stored = Reference.of_bundle(bundle).logits
    unlikely = stored.mean(axis=0).argmin()

    def lowered(_, logits, *rest):
        is_spoilt = (np.arange(logits.shape[2]) == unlikely) & (logits < np.median(logits, axis=2, keepdims=True))
        return [logits - stored.std() * is_spoilt, *rest]

    spoil(monkeypatch, b"magnitudes", lowered)
    with pytest.raises(EngineError, match=f"its logits for '{bundle.manifest.classes[unlikely]}'"):
        vedette.load(bundle.folder, "onnxruntime", "fp32")


def test_coarse_int8_is_refused_by_calibration_and_loading_alike(bundle, known_signs, tmp_path, monkeypatch):
    honest = int8.quantise

    def quantise(model, ranges, style):
        return honest(model, {name: tuple(20 * np.array(extremes(each))) for name, each in ranges.items()}, style)

    monkeypatch.setattr(int8, "quantise", quantise)
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path / "cache"))
    with pytest.raises(EngineError, match="int8 was refused"):
        vedette.load(bundle.folder, "onnxruntime", "int8")
    assert calibrated(shutil.copytree(bundle.folder, tmp_path / "copy"), known_signs).calibration.precision == "fp32"


def test_int8_is_not_refused_over_a_score_with_no_threshold(bundle_copy, known_signs, monkeypatch):
    def blunt_in_int8(compiled, logits, magnitudes, closeness):
        return logits, np.ones_like(magnitudes) if b"QuantizeLinear" in compiled else magnitudes, closeness

    spoil(monkeypatch, b"magnitudes", blunt_in_int8)
    Bundle(bundle_copy, replace(Bundle.open(bundle_copy).manifest, objectosphere=False)).save()
    found = calibrated(bundle_copy, known_signs).calibration
    assert (found.precision, "magnitude" in found.thresholds) == ("int8", False)
    assert vedette.load(bundle_copy, "onnxruntime").options.precision == "int8"


def test_no_threshold_s_value_can_make_loading_refuse_what_calibration_approved(bundle):
    cascade = vedette.load(bundle.folder, "onnxruntime", "int8")
    stored, approved = Reference.of_bundle(bundle).card.scores, reference.check(cascade)
    crowded = {check: float(np.median(stored[check])) for check in bundle.calibration.thresholds}
    calibration = replace(bundle.calibration, thresholds=crowded)
    cascade.bundle = Bundle(bundle.folder, replace(bundle.manifest, calibration=calibration))
    assert reference.check(cascade) == approved


def test_fp32_follows_a_score_that_int8_shifts_and_a_noisy_guard_stays_in_fp32(bundle_copy, known_signs, monkeypatch):
    def in_int8(compiled, *outputs):
        if b"probability" in compiled:
            return [outputs[0] / 2]
        return [*outputs[:2], outputs[2] - 0.25] if b"magnitudes" in compiled else outputs

    spoil(monkeypatch, b"QuantizeLinear", in_int8)
    found = calibrated(bundle_copy, known_signs, remeasure=True)
    assert found.calibration.precision == "int8" and found.calibration.float_offsets["familiarity"] < -0.2
    assert [name for name, each in found.ranges().items() if not each] == [found.manifest.gate.name]
    narrow, exact = (vedette.load(bundle_copy, "onnxruntime", each) for each in ("int8", "fp32"))
    reference.check(exact)  # as `vedette build` does, after loading
    gaps = np.subtract(*(each.score(known_signs[0][1::8])[0].scores["familiarity"] for each in (narrow, exact)))
    assert abs(gaps.mean()) < 0.05


def test_limits_follow_int8_s_noise_and_still_catch_faults(bundle, monkeypatch):
    stored, rng = Reference.of_bundle(bundle), np.random.default_rng(0)
    noisy = dataclasses.replace(stored, int8_noise=Noise(np.full(len(stored.spreads), 0.12)))
    narrow, exact = (vedette.load(bundle.folder, "onnxruntime", each) for each in ("int8", "fp32"))

    def check(cascade, against, error_spreads):
        def rough(batch, rows):
            votes, size = Ensemble.votes(cascade.ensemble, batch, rows), error_spreads * stored.spreads[-1]
            return Votes(votes.logits, votes.magnitudes, votes.closeness + rng.choice([-size, size], (len(rows), 1)))

        monkeypatch.setattr(cascade.ensemble, "votes", rough)
        reference.check(cascade, against)

    check(narrow, noisy, 0.2)
    for refused in ((narrow, stored, 0.2), (exact, noisy, 0.2), (narrow, noisy, 0.4)):
        with pytest.raises(EngineError, match="its familiarity scores"):
            check(*refused)
