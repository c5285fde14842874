"""Whatever is done to a manifest, it is refused with a BundleError or gives a bundle that can be read."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

import vedette
from tests.fuzzing import damaged_bytes, damaged_json
from vedette.bundle import MANIFEST_NAME, Bundle
from vedette.errors import BundleError

RELEASED = Path(__file__).parent / "released" / "format-1"
ROUNDS = 400


def damaged_manifest(text, rng):
    return damaged_bytes(text, rng) if rng.random() < 0.25 else json.dumps(damaged_json(json.loads(text), rng)).encode()


def read_everything(folder):
    bundle = Bundle.open(folder)
    bundle.verify()
    manifest = bundle.manifest
    assert len(bundle.id) == 8 and min(manifest.frame.shape) > 0
    assert set(bundle.calibration.thresholds) <= set(manifest.checks)
    bundle.ranges()
    for stored in filter(None, (manifest.fusion, bundle.calibration.reference, bundle.calibration.scores)):
        bundle.arrays(stored)


@pytest.mark.parametrize("name", ["demo", "trained", "weighted-fusion"])
def test_a_damaged_manifest_is_refused_or_readable(name, demo_bundle, tmp_path):
    folder = shutil.copytree(demo_bundle if name == "demo" else RELEASED / name, tmp_path / "bundle")
    text, outcomes = (folder / MANIFEST_NAME).read_bytes(), Counter()
    for seed in range(ROUNDS):
        (folder / MANIFEST_NAME).write_bytes(damaged_manifest(text, random.Random(seed)))
        try:
            read_everything(folder)
            outcomes["read"] += 1
        except BundleError as error:
            assert str(folder) in str(error)
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > ROUNDS // 20


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest["frame"].update(width=3), "but was calibrated on"),
        (lambda manifest: manifest["members"].pop(), "than its fusion was trained on"),
        (lambda manifest: manifest.update(fusion=manifest["calibration"]["scores"]), r"where fusion\.\*\.npz belongs"),
    ],
)
def test_a_manifest_at_odds_with_its_files_is_refused_on_loading(change, cause, tmp_path):
    folder = shutil.copytree(RELEASED / "weighted-fusion", tmp_path / "bundle")
    manifest = json.loads((folder / MANIFEST_NAME).read_text())
    change(manifest)
    (folder / MANIFEST_NAME).write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=cause):
        vedette.load(folder, "onnxruntime", "fp32")
