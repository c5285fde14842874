"""Checks decisions on the frames of samples.py: python verdicts.py scored|signs|same FILE.jsonl..."""

import json
import sys
from pathlib import Path

from samples import LABELS


def scored(decisions):
    assert len(decisions) == len(LABELS), decisions
    assert all(each["status"] in ("accepted", "rejected") for each in decisions), decisions


def signs(decisions):
    scored(decisions)
    right = sum(each["label"] == label for each, label in zip(decisions, LABELS, strict=True))
    print(f"{right} of {len(LABELS)} frames are decided as they were drawn")
    assert right >= 0.7 * len(LABELS), decisions


def same(ours, theirs):
    scored(theirs)
    gap = 0.0
    for a, b in zip(ours, theirs, strict=True):
        assert all(a[key] == b[key] for key in ("status", "label", "reason", "members", "meta")), (a, b)
        gap = max(gap, *(abs(score - b["scores"][name]) / max(1, abs(score)) for name, score in a["scores"].items()))
    print(f"all {len(ours)} decisions are the same, and their scores are within {gap:.0e}")
    assert gap < 1e-3


check, *files = sys.argv[1:]
globals()[check](*([json.loads(line) for line in Path(file).read_text().splitlines()] for file in files))
