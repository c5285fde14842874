from types import SimpleNamespace

import numpy as np
import pytest

from vedette.runtime.decision import Decision
from vedette.runtime.monitor.camera_health import CameraHealth, usual_drift_above

KEEP = 0.9


def changes(decisions, fps):
    """Each state that is announced, with its time."""
    health, announced = CameraHealth(0), []
    for number, decision in enumerate(decisions, 1):
        now_s = number / fps
        health.record(decision, now_s, is_frozen=False)
        if health.judge(now_s, SimpleNamespace(usable_s=now_s, trouble=None), False, usual_drift_above(KEEP)):
            announced.append((health.view.state, now_s))
    assert health.view.fps <= 1.1 * fps
    return announced


def verdicts(rejected):
    return [Decision(status="rejected") if each else Decision(status="accepted", label="stop") for each in rejected]


@pytest.mark.parametrize(("fps", "run_frames"), [(1, 1), (5, 1), (25, 1), (25, 50), (25, 125)])
def test_half_rejected_is_drift_within_20_s_and_it_clears(fps, run_frames):
    half = np.arange(60 * fps) // run_frames % 2
    (_, _), (state, at_s), (after, _) = changes(verdicts([0] * 60 * fps + list(half) + [0] * 30 * fps), fps)
    assert (state, after) == ("drifting", "ok") and 60 < at_s <= 80


@pytest.mark.parametrize("run_frames", [1, 3])
def test_the_calibrated_share_is_not_drift(run_frames):
    rejected = (np.random.default_rng(0).random(18_000 // run_frames) > KEEP).repeat(run_frames)
    assert [state for state, _ in changes(verdicts(rejected), fps=10)] == ["ok"]


@pytest.mark.parametrize(
    "bad",
    [
        Decision(status="error", reason="damaged"),
        Decision(status="dropped", reason="stale"),
        Decision(status="accepted", objects=[Decision(status="accepted"), Decision(status="error", reason="outside")]),
    ],
)
def test_a_camera_is_failing_while_most_frames_get_no_answer(bad):
    good = verdicts([0] * 50)
    states = changes([*good, bad, *good, *[bad] * 50, *good], fps=5)
    assert [state for state, _ in states] == ["ok", "failing", "ok"] and 20 < states[1][1] < 25


def test_a_camera_that_is_down_at_the_start_is_announced_once_and_its_error_is_remembered():
    health, reader = CameraHealth(0), SimpleNamespace(usable_s=-np.inf, trouble="refused", is_answering=False)
    assert [second for second in range(9) if health.judge(second, reader, False, 1)] == [5]
    assert (health.view.state, health.view.reason) == ("silent", "refused")
    reader.usable_s, reader.trouble = 9, None
    assert health.judge(9, reader, False, 1)
    assert (health.view.state, health.view.reason, health.view.last_error) == ("ok", None, "refused")
