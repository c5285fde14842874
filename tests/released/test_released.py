"""Bundles as each release stored them. tools/make_format_fixtures.py made these, and they are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vedette
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate, change_keep, restore
from vedette.data.datasets import Dataset

BUNDLES = sorted(path.parent for path in Path(__file__).parent.glob("format-*/*/manifest.json"))


def recorded_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_as_recorded(decisions, recorded):
    for decision, then in zip(decisions, recorded, strict=True):
        assert (decision.bundle, decision.label, decision.reason) == (then["bundle"], then["label"], then["reason"])
        assert decision.scores == pytest.approx(then["scores"], abs=2e-3)


@pytest.mark.parametrize(("version", "added"), [(1, []), (2, []), (3, ["symbiotic", "backbone", "exported-scout"])])
def test_every_kind_of_bundle_is_here(version, added):
    names = {path.name for path in BUNDLES if path.parent.name == f"format-{version}"}
    assert names == {"trained", "exported", "weighted-fusion", "rmse", *added}


@pytest.mark.parametrize(("name", "members"), [("symbiotic", {1, 3}), ("exported-scout", {1})])
def test_its_scout_and_its_members_settle_the_frames_that_they_settled(name, members):
    folder = Path(__file__).parent / "format-3" / name
    frames = np.load(folder.parent / "frames.npz")["images"]
    recorded = recorded_in(folder.with_suffix(".early-exit.jsonl"))
    decisions = vedette.load(folder, "onnxruntime", "fp32").classify(np.concatenate([frames, frames[:, :, ::-1]]))
    assert_as_recorded(decisions, recorded)
    assert [each.members for each in decisions] == [each["members"] for each in recorded]
    assert {each.members for each in decisions if "confidence" in each.scores} == {0, *members}


@pytest.mark.parametrize("folder", BUNDLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_keeps_its_id_and_gives_the_decisions_that_it_gave(folder):
    frames = np.load(folder.parent / "frames.npz")["images"]
    recorded = recorded_in(folder.with_suffix(".jsonl"))
    assert 0 < sum(each["label"] is None for each in recorded) < len(recorded)
    assert_as_recorded(vedette.load(folder, "onnxruntime", "fp32", early_exit=False).classify(frames), recorded)

    as_served = vedette.load(folder).classify(frames)  # in INT8, with early exit
    assert sum(now.label != then["label"] for now, then in zip(as_served, recorded, strict=True)) <= 2


@pytest.mark.parametrize("folder", BUNDLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_its_keep_changes_without_frames(folder, tmp_path):
    old = Bundle.open(shutil.copytree(folder, tmp_path / "bundle"))
    frames = np.load(folder.parent / "frames.npz")["images"]

    def accepted():
        return sum(each.status == "accepted" for each in vedette.load(old.folder).classify(frames))

    before = accepted()
    stricter = change_keep(old, 0.5)
    assert 0 < accepted() < before
    assert restore(stricter, old.id).manifest == old.manifest


def test_calibrating_it_again_removes_the_pictures_that_it_held(tmp_path):
    folder = Path(__file__).parent / "format-1"
    old = Bundle.open(shutil.copytree(folder / "trained", tmp_path / "bundle"))
    frames = old.arrays(old.calibration.reference)["frames"]
    new = calibrate(old, Dataset(old.manifest.frame, frames, np.zeros(len(frames), int), [""], np.arange(len(frames))))
    assert [path.name for path in old.folder.glob("reference.*")] == [new.calibration.reference.name]
    assert not (new.arrays(new.calibration.reference)["frames"][:, None] == frames).all(axis=(2, 3, 4)).any()
    (earlier,) = new.earlier()
    assert vedette.load(restore(new, earlier.id).folder).bundle.calibration.thresholds == old.calibration.thresholds


@pytest.mark.parametrize("name", ["format-1/exported", "format-2/weighted-fusion"])
def test_a_track_of_one_picture_settles_on_that_picture_s_answer(name):
    folder = Path(__file__).parent / name
    frames = np.load(folder.parent / "frames.npz")["images"][::3]
    with vedette.load(folder, "onnxruntime", "fp32") as cascade:
        alone = [each.label for each in cascade.classify(frames)]
        cascade.classify([vedette.Frame(frame, track=track) for track, frame in enumerate(frames)] * 60)
        assert {each.track: each.label for each in cascade.take_events() if each.settled} == dict(enumerate(alone))
    assert None in alone and any(alone)
