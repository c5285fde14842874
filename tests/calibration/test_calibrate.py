import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import vedette
from tests.command import output_of, refusal_of
from vedette.bundle import Bundle, writing
from vedette.calibration.calibrate import calibrate, change_keep, restore
from vedette.data import datasets, signs
from vedette.data.datasets import Dataset
from vedette.errors import InputError


def unlabelled(bundle, frames):
    return Dataset(bundle.manifest.frame, frames, np.zeros(len(frames), int), ["site"], np.arange(len(frames)))


def accepted(bundle, frames):
    return np.mean([each.status == "accepted" for each in vedette.load(bundle.folder).classify(frames)])


@pytest.fixture(scope="module")
def lookalikes():
    return signs.render(signs.UNKNOWN, 150, seed=9)[0]


@pytest.fixture(scope="module")
def site_bundle(demo_bundle, known_signs, tmp_path_factory):
    """Calibrated on labelled frames, with nothing stated."""
    folder = tmp_path_factory.mktemp("site")
    np.savez(folder / "site.npz", images=known_signs[0], labels=known_signs[1], classes=signs.KNOWN)
    shutil.copytree(demo_bundle, folder / "bundle")
    return folder / "bundle", output_of("calibrate", folder / "bundle", "--known", folder / "site.npz")


@pytest.fixture
def site(site_bundle, tmp_path):
    return Bundle.open(shutil.copytree(site_bundle[0], tmp_path / "site"))


def test_the_verdict_holds_on_new_frames_and_the_engines_are_kept(site_bundle, cpu_cascade, lookalikes, caplog):
    folder, printed = site_bundle
    found = json.loads(output_of("inspect", folder, "--json"))
    quality, (lowest, highest) = found["quality"], found["calibration"]["keep_interval"]
    assert 0.9 <= found["calibration"]["keep"] <= 0.99
    assert f"{quality['accuracy']:.1%} on held-out frames" in printed
    assert f"{quality['lookalikes_accepted']:.1%}, estimated by leaving classes out" in printed

    caplog.set_level("INFO", "vedette")
    frames, labels = signs.render(signs.KNOWN, 150, seed=7)
    assert lowest < accepted(Bundle.open(folder), frames) < highest
    assert "building" not in caplog.text
    assert (cpu_cascade.score(frames)[0].labels == labels).mean() == pytest.approx(quality["accuracy"], abs=0.015)


def test_another_keep_needs_no_frames_and_the_old_one_can_be_had_back(site, known_signs):
    output_of("calibrate", site.folder, "--keep", 0.8)
    stricter = Bundle.open(site.folder)
    assert accepted(stricter, signs.render(signs.KNOWN, 100, seed=7)[0]) == pytest.approx(0.8, abs=0.04)
    assert stricter.manifest.quality.lookalikes_accepted < site.manifest.quality.lookalikes_accepted
    assert change_keep(stricter, "auto").id == site.id

    assert f"{stricter.id} (keep 0.8)" in output_of("inspect", site.folder)
    output_of("calibrate", site.folder, "--restore", stricter.id)
    assert vedette.load(site.folder).bundle.id == stricter.id
    with pytest.raises(InputError, match=f"no earlier calibration 'nothing'.*{site.id}"):
        restore(stricter, "nothing")


def test_only_ten_earlier_calibrations_are_kept(site):
    for percent in range(70, 83):
        site = change_keep(site, percent / 100)
    assert [each.calibration.keep for each in site.earlier()] == [percent / 100 for percent in range(81, 71, -1)]
    assert len(list(site.folder.glob("scores.*"))) == 1


def test_a_second_writer_is_refused(site):
    with writing(site.folder):
        assert "another `train` or `calibrate`" in refusal_of("calibrate", site.folder, "--keep", 0.8)
    assert Bundle.open(site.folder).id == site.id


def test_too_few_frames_for_a_stated_keep_change_nothing(site, known_signs):
    with pytest.raises(InputError, match="at least 499 calibration frames"):
        calibrate(site, unlabelled(site, known_signs[0][:100]), keep=0.99)
    assert Bundle.open(site.folder).id == site.id


def test_a_wrong_folder_changes_nothing(site, known_signs, lookalikes):
    scenes = signs.render_backgrounds(120, seed=0)
    with pytest.raises(InputError, match="swapped"):
        calibrate(site, unlabelled(site, scenes), known_signs[0][:100])
    with pytest.raises(InputError, match="do not seem to be of its classes"):
        calibrate(site, unlabelled(site, lookalikes))
    misnamed = Dataset(site.manifest.frame, scenes, np.arange(120) % 20, site.manifest.classes, np.arange(120))
    with pytest.raises(InputError, match="get their folder's name"):
        calibrate(site, misnamed)
    assert Bundle.open(site.folder).id == site.id


def test_frames_that_do_not_belong_are_named_and_open_no_threshold(site, known_signs, lookalikes, tmp_path, caplog):
    rng = np.random.default_rng(0)
    strangers = {
        "dark": rng.normal(6, 4, (10, 32, 32, 3)),
        "glaring": known_signs[0][:10] * 8.0 + 170,
        "foreign": signs.render_backgrounds(10, seed=5),
    }
    for kind, frames in {"known": known_signs[0], **strangers}.items():
        for index, frame in enumerate(frames):
            (tmp_path / "frames").mkdir(exist_ok=True)
            Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(tmp_path / "frames" / f"{kind}-{index}.png")
    unknown = np.concatenate([lookalikes, signs.render_backgrounds(600, seed=6)])
    clean = accepted(change_keep(site, 0.97), unknown)

    polluted = calibrate(site, datasets.load(tmp_path / "frames", site.manifest.frame), keep=0.97)
    assert accepted(polluted, unknown) <= clean + 0.02
    assert accepted(polluted, np.zeros((1, 32, 32, 3), np.uint8)) == 0
    assert all(caplog.text.count(f"{kind}-") >= 8 for kind in strangers)
    assert caplog.text.count("known-") <= 10
    assert f"leave out {1030 - polluted.calibration.frames} frames" in " ".join(polluted.manifest.quality.problems)


def test_real_unknowns_replace_the_estimate(site, known_signs, lookalikes, caplog):
    names = [*signs.KNOWN, "other"]
    frames, labels = np.concatenate([known_signs[0], lookalikes[:50]]), np.r_[known_signs[1], [20] * 50]
    known = Dataset(site.manifest.frame, frames, labels, names, np.arange(len(frames)))
    measured = calibrate(site, known, signs.render(signs.UNKNOWN, 100, seed=8)[0])
    assert "leaving out the 50 frames of 'other'" in caplog.text
    assert measured.manifest.quality.lookalikes_from == "unknown frames"
    assert accepted(measured, lookalikes) == pytest.approx(measured.manifest.quality.lookalikes_accepted, abs=0.04)

    def errors(bundle):
        return 1 - accepted(bundle, known_signs[0]) + accepted(bundle, lookalikes)

    assert errors(change_keep(measured, "youden")) < errors(change_keep(measured, 0.99))


def test_calibrating_and_evaluating_do_not_wait_for_onnx_to_be_imported():
    script = "import sys, vedette.calibration.calibrate, vedette.evaluation.findings; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
