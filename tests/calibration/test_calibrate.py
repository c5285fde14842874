import json

import numpy as np
import pytest

import vedette
from tests.command import output_of, refusal_of
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate
from vedette.data import signs
from vedette.data.datasets import Dataset
from vedette.errors import InputError


def test_recalibrating_keeps_the_promise_on_new_frames_and_the_engines(bundle_copy, known_signs, tmp_path, caplog):
    np.savez(tmp_path / "site.npz", images=known_signs[0])
    vedette.load(bundle_copy)
    output_of("calibrate", bundle_copy, "--known", tmp_path / "site.npz", "--keep", 0.9)
    lowest, highest = json.loads(output_of("inspect", bundle_copy, "--json"))["calibration"]["keep_interval"]
    assert 0.87 < lowest < 0.9 < highest < 0.93

    caplog.set_level("INFO", "vedette")
    decisions = vedette.load(bundle_copy).classify(signs.render(signs.KNOWN, 200, seed=7)[0])
    assert np.mean([each.status == "accepted" for each in decisions]) == pytest.approx(0.9, abs=0.025)
    assert "building" not in caplog.text


def test_too_few_frames_leave_the_bundle_as_it_was(bundle_copy, known_signs, tmp_path):
    np.savez(tmp_path / "site.npz", images=known_signs[0][:100])
    before = Bundle.open(bundle_copy).id
    assert "at least 499 calibration frames" in refusal_of("calibrate", bundle_copy, "--known", tmp_path / "site.npz")
    assert Bundle.open(bundle_copy).id == before


def test_swapped_data_is_refused(bundle_copy, known_signs):
    bundle, scenes = Bundle.open(bundle_copy), signs.render_backgrounds(120, seed=0)
    with pytest.raises(InputError, match="swapped"):
        calibrate(bundle, Dataset(None, scenes, np.zeros(120, int), [], np.arange(120)), known_signs[0][:100], 0.9)


def test_youden_beats_the_default_on_its_own_measure(bundle_copy, cpu_cascade, known_signs):
    bundle = Bundle.open(bundle_copy)
    known = Dataset(bundle.manifest.frame, *known_signs, list(signs.KNOWN), np.arange(len(known_signs[0])))
    calibrate(bundle, known, signs.render(signs.UNKNOWN, 80, seed=8)[0], keep=None)
    trials = signs.render(signs.KNOWN, 50, seed=9)[0], signs.render(signs.UNKNOWN, 150, seed=9)[0]

    def youden(cascade):
        kept, let_in = (np.mean([each.status == "accepted" for each in cascade.classify(frames)]) for frames in trials)
        return kept - let_in

    assert youden(vedette.load(bundle_copy)) > youden(cpu_cascade)
