"""Bundles as each release stored them. tools/make_format_fixtures.py made these, and they are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest

import vedette

BUNDLES = sorted(path.parent for path in Path(__file__).parent.glob("format-*/*/manifest.json"))


def test_every_kind_of_format_1_bundle_is_here():
    names = {path.name for path in BUNDLES if path.parent.name == "format-1"}
    assert names == {"trained", "exported", "weighted-fusion", "rmse"}


@pytest.mark.parametrize("folder", BUNDLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_keeps_its_id_and_gives_the_decisions_that_it_gave(folder):
    frames = np.load(folder.parent / "frames.npz")["images"]
    recorded = [json.loads(line) for line in folder.with_suffix(".jsonl").read_text().splitlines()]
    assert 0 < sum(each["label"] is None for each in recorded) < len(recorded)
    decisions = vedette.load(folder, "onnxruntime", "fp32", early_exit=False).classify(frames)
    for decision, then in zip(decisions, recorded, strict=True):
        assert (decision.bundle, decision.label, decision.reason) == (then["bundle"], then["label"], then["reason"])
        assert decision.scores == pytest.approx(then["scores"], abs=2e-3)

    as_served = vedette.load(folder).classify(frames)  # in INT8, with early exit
    assert sum(now.label != then["label"] for now, then in zip(as_served, recorded, strict=True)) <= 2
