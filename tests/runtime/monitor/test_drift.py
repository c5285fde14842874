import time
from types import SimpleNamespace

import numpy as np
import pytest

from vedette.runtime.decision import Decision
from vedette.runtime.monitor.drift import BLOCK_FRAMES, WINDOW_BLOCKS, Drift

WINDOW_FRAMES = BLOCK_FRAMES * WINDOW_BLOCKS


def scores(rng, count, run_length=1, shift=0.0):
    """Standard normal, in runs that show nearly the same thing. Confidence mostly ties at 1."""
    ssim = 0.98 * rng.normal(size=count // run_length + 1).repeat(run_length)[:count] + 0.2 * rng.normal(size=count)
    return {"ssim": ssim + shift, "confidence": np.minimum(1, 1.01 + 0.01 * ssim)}


def watch(drift, columns, rejected):
    """Whether it fired at any time."""
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    decisions = [
        Decision(status="rejected" if refused else "accepted", scores=row)
        for row, refused in zip(rows, rejected, strict=True)
    ]
    fired = False
    for start in range(0, len(decisions), 100):
        drift.observe(decisions[start : start + 100])
        fired |= drift.firing
    return fired


@pytest.fixture
def drift():
    columns = scores(np.random.default_rng(0), 2000)
    deciles = {check: np.quantile(values, np.arange(1, 10) / 10).tolist() for check, values in columns.items()}
    return Drift(SimpleNamespace(deciles=deciles, keep=0.99))


@pytest.mark.parametrize("run_length", [1, 30, 250])
def test_familiar_traffic_does_not_fire_however_it_is_correlated(drift, run_length):
    rng, count = np.random.default_rng(1), 10 * WINDOW_FRAMES
    rejected = (rng.random(count // run_length + 1) < 0.01).repeat(run_length)[:count]
    assert not watch(drift, scores(rng, count, run_length), rejected)


@pytest.mark.parametrize("shift", [-1.0, 1.0])
def test_a_shift_fires_on_its_own_score_and_clears_when_it_ends(drift, shift):
    rng, count = np.random.default_rng(2), 2 * WINDOW_FRAMES
    assert watch(drift, scores(rng, count, 30, shift), np.zeros(count))
    assert max(drift.shifts, key=drift.shifts.get) == "ssim"
    watch(drift, scores(rng, count, 30), np.zeros(count))
    assert not drift.firing


def test_a_covered_lens_fires_although_nothing_is_accepted(drift):
    assert watch(drift, scores(np.random.default_rng(3), 2 * WINDOW_FRAMES), np.ones(2 * WINDOW_FRAMES))


def test_slow_traffic_that_is_half_rejected_fires_within_20_s(drift, monkeypatch):
    rng, fps, clock = np.random.default_rng(4), 25, SimpleNamespace(monotonic=lambda: began_s + number / fps)
    began_s, fired = time.monotonic(), []
    monkeypatch.setattr("vedette.runtime.monitor.drift.time", clock)
    for number in range(80 * fps):
        is_rejected = rng.random() < (0.01 if number < 60 * fps else 0.5)
        fired.append(watch(drift, scores(rng, 1), [is_rejected]))
    assert not any(fired[: 60 * fps]) and fired[-1]
