"""A bundle against broken cameras, and its calibration against frames that do not belong.

The faults are written apart from those that members are trained on, with fixed strengths.
"""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import vedette
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate
from vedette.data.datasets import Dataset
from vedette.images import Pixels

_MOST_FRAMES = 2000
_POLLUTED_SHARE = 0.02


def _blurred(share_of_width: float) -> Callable[[Pixels], Pixels]:
    return lambda frames: np.reshape(
        [cv2.GaussianBlur(frame, (0, 0), share_of_width * frame.shape[1]) for frame in frames], frames.shape
    )


def _below(frames: Pixels, lower_half: Pixels) -> Pixels:
    middle = frames.shape[1] // 2
    return np.concatenate([frames[:, :middle], lower_half[:, middle:]], axis=1)


FAULTS: dict[str, Callable[[Pixels], Pixels]] = {
    "none": lambda frames: frames,
    "blurred, σ = 5% of the width": _blurred(0.05),
    "blurred, σ = 10%": _blurred(0.1),
    "red and blue swapped": lambda frames: frames[..., ::-1],
    "torn: the lower half a quarter aside": lambda frames: _below(frames, np.roll(frames, frames.shape[2] // 4, 2)),
    "the lower half black": lambda frames: _below(frames, np.zeros_like(frames)),
    "the lower half grey": lambda frames: _below(frames, np.full_like(frames, 128)),
}


def _answers(folder: Path, frames: Pixels) -> np.ndarray:
    with vedette.load(folder) as cascade:
        return cascade.judge(np.ascontiguousarray(frames), cascade.bundle.calibration.thresholds).answers


def wrongly_labelled(bundle: Bundle, test: Dataset) -> dict[str, float]:
    """For each fault, the share of frames that are accepted under another label than their own."""
    test = test.take(np.random.default_rng(0).permutation(len(test))[:_MOST_FRAMES])
    broken = np.concatenate([fault(test.frames) for fault in FAULTS.values()])
    answers = _answers(bundle.folder, broken).reshape(len(FAULTS), -1)
    return dict(zip(FAULTS, ((answers >= 0) & (answers != test.labels)).mean(axis=1).tolist(), strict=True))


def accepted_after_pollution(bundle: Bundle, held_out: Dataset, foreign: Pixels, unknown: Pixels) -> dict[str, float]:
    """The share of unknowns accepted after calibrating on the held-out frames, unlabelled, with 2% of each kind."""
    rng, count = np.random.default_rng(0), round(_POLLUTED_SHARE * len(held_out))
    some = held_out.frames[rng.permutation(len(held_out))[:count]]
    kinds = {
        "none": some[:0],
        "dark": 0.03 * some + rng.normal(5, 4, some.shape),
        "glaring": 4.0 * some + 160,
        "foreign": foreign[:count],
    }
    site = replace(held_out, labels=np.zeros(len(held_out), np.int64), classes=["site"], files=None)
    found = {}
    for kind, frames in kinds.items():
        rows = np.arange(len(frames))
        added = replace(site, frames=frames.clip(0, 255).astype(np.uint8), labels=0 * rows, groups=rows)
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(bundle.folder, Path(scratch, "bundle"), ignore=shutil.ignore_patterns("weights"))
            calibrate(Bundle.open(folder), site.joined(added))
            found[kind] = float((_answers(folder, unknown) >= 0).mean())
    return found
