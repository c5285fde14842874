import json
import re

import numpy as np
import pytest
from msgspec.structs import replace

from tests.command import output_of, refusal_of
from vedette.bundle import Bundle
from vedette.calibration.metrics import separation
from vedette.data import signs


def test_metrics_by_counting_pairs():
    rng = np.random.default_rng(0)
    is_known = np.arange(500) < 300
    scores, is_right = rng.normal(size=500) + 2 * is_known, is_known & (rng.random(500) < 0.9)
    ahead = scores[is_known, None] > scores[~is_known]
    found = separation(scores, is_known, is_right)
    assert found.auroc == pytest.approx(ahead.mean())
    assert found.oscr == pytest.approx((ahead & is_right[is_known, None]).mean())
    assert found.unknowns_accepted_at_95_kept == (scores[~is_known] >= np.sort(scores[is_known])[15]).mean()
    assert found.unknowns_accepted_at_99_kept == (scores[~is_known] >= np.sort(scores[is_known])[3]).mean()


def test_eval_counts_what_classify_decides_and_its_report_stands_alone(bundle_copy, cpu_cascade, known_signs, tmp_path):
    classes = ["<script>alert(1)</script> $\\frac{", *signs.KNOWN[1:]]
    Bundle(bundle_copy, replace(Bundle.open(bundle_copy).manifest, classes=classes)).save()
    frames, labels = known_signs
    wrong_labels = np.where(np.arange(len(labels)) < 20, 0, labels)
    unknown = signs.render(signs.UNKNOWN, 50, seed=3)[0]
    np.savez(tmp_path / "known.npz", images=frames, labels=19 - wrong_labels, classes=classes[::-1])
    np.savez(tmp_path / "unknown.npz", images=unknown)

    data = (
        "--known",
        tmp_path / "known.npz",
        "--unknown",
        tmp_path / "unknown.npz",
        "--backend",
        cpu_cascade.options.backend,
    )
    summary = json.loads(output_of("eval", bundle_copy, *data, "--json", "--report", tmp_path / "report.html"))
    decided = [each.label for each in cpu_cascade.classify(frames)]
    right = [label == signs.KNOWN[truth] for label, truth in zip(decided, wrong_labels, strict=True) if label]
    assert summary["knowns_kept"] == pytest.approx(len(right) / len(frames))
    assert summary["accuracy_when_kept"] == pytest.approx(np.mean(right))
    assert summary["unknowns_accepted"] == pytest.approx(
        np.mean([bool(d.label) for d in cpu_cascade.classify(unknown)])
    )
    assert 0.9 < summary["cascade"]["oscr"] < summary["cascade"]["auroc"] < 1

    page = (tmp_path / "report.html").read_text()
    assert "unknowns accepted at 95% of knowns kept" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


def test_known_classes_that_the_bundle_lacks_are_named(demo_bundle, known_signs, tmp_path):
    np.savez(tmp_path / "data.npz", images=known_signs[0][:2], labels=[0, 1], classes=["stop", "zebra"])
    assert "'zebra'" in refusal_of(
        "eval", demo_bundle, "--known", tmp_path / "data.npz", "--unknown", tmp_path / "data.npz"
    )
