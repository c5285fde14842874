"""What a tier may read, and how one is added."""

import numpy as np
import pytest
from msgspec.structs import replace

import vedette
from tests.runtime.cascade.split_bundle import whole_and_split
from vedette.bundle import Bundle, TierSpec
from vedette.calibration.calibrate import calibrate
from vedette.data.datasets import Dataset
from vedette.engines import build
from vedette.errors import BundleError
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade import cascade as cascades
from vedette.runtime.cascade.tier import Tier

EXACT = EngineOptions("onnxruntime", "fp32")


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "torch"])
def test_members_on_a_trunk_s_features_decide_as_whole_members_do(backend, tmp_path, mixed_frames, cpu_cascade):
    whole, split = whole_and_split(tmp_path / "bundle")
    frames, thresholds = mixed_frames[:150], cpu_cascade.bundle.calibration.thresholds
    expected = build.first_that_passes(whole, EXACT).judge(frames, thresholds)
    actual = build.first_that_passes(split, EngineOptions(backend, "fp32")).judge(frames, thresholds)
    assert np.array_equal(actual.answers, expected.answers)
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-3, atol=1e-3)


def test_a_bundle_with_a_trunk_calibrates_and_exits_early_in_int8(tmp_path, known_signs, monkeypatch):
    monkeypatch.delenv("VEDETTE_STAGES")  # so that stages are timed on features
    _, split = whole_and_split(tmp_path / "bundle")
    frames, labels = known_signs
    calibrate(split, Dataset(split.manifest.frame, frames, labels, split.manifest.classes, np.arange(1000)), keep=0.95)
    cascade = vedette.load(split.folder)
    assert cascade.options.precision == "int8"
    assert np.mean([each.status == "accepted" for each in cascade.classify(frames)]) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("size", [(64, 96), (45, 50)])
def test_tiers_with_a_size_of_their_own_see_the_frame_resized_by_area(size, demo_bundle, mixed_frames):
    small = Bundle.open(demo_bundle)
    by_area = replace(small.manifest.frame, resize="area")
    large_format = replace(small.manifest.frame, height=size[0], width=size[1])
    large, frames = (
        Bundle(demo_bundle, replace(small.manifest, frame=large_format)),
        large_format.fit_all(mixed_frames[:60]),
    )
    actual = build.first_that_passes(large, EXACT).score(frames)[0]
    expected = build.first_that_passes(small, EXACT).score(by_area.fit_all(frames))[0]
    assert (np.abs(actual.table - expected.table).mean(axis=1) < 0.01 * expected.table.std(axis=1)).all()


class Doubt(Tier):
    def score(self, batch, rows):
        return {"doubt": -self.device.download(self.engine(batch.read(self.spec.reads, rows))[0])}


def test_a_new_tier_is_a_class_and_a_line(demo_bundle, mixed_frames, monkeypatch):
    manifest = Bundle.open(demo_bundle).manifest
    further = [TierSpec("doubt", [manifest.gate], ["doubt"])]
    bundle = Bundle(demo_bundle, replace(manifest, further_tiers=further, calibration=None))
    with pytest.raises(BundleError, match="'doubt' tier, which this release lacks"):
        build.first_that_passes(bundle, EXACT)

    monkeypatch.setitem(cascades.TIERS, "doubt", Doubt)
    decisions = build.first_that_passes(bundle, EXACT).judge(mixed_frames[:200], {"doubt": -0.9}).decisions(bundle)
    assert [each.reason == "doubt" for each in decisions] == [each.scores["gate"] > 0.9 for each in decisions]
    assert {each.members for each in decisions} == {0, 3}
