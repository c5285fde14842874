from types import SimpleNamespace

import numpy as np
import pytest

from vedette.runtime.decision import Decision
from vedette.runtime.monitor import senders

KEEP = 0.9


class Hub:
    """`Senders`, on a clock that is turned by hand."""

    def __init__(self):
        self.now_s, self.senders = 0.0, senders.Senders()

    def send(self, stream, is_camera=False, **fields):
        decision = Decision(stream=stream, **(fields or {"status": "accepted", "label": "stop"}))
        self.senders.record([SimpleNamespace(account=SimpleNamespace(is_camera=is_camera), decision=decision)])

    def views_at(self, now_s):
        self.now_s = now_s
        self.senders.judge(now_s, KEEP)
        return self.senders.views


@pytest.fixture
def hub(monkeypatch):
    hub = Hub()
    monkeypatch.setattr(senders, "time", SimpleNamespace(monotonic=lambda: hub.now_s))
    return hub


@pytest.mark.parametrize("fps", [0.05, 0.3, 1, 7])
def test_a_rate_is_steady_however_slow_and_an_outage_is_no_part_of_it(hub, fps):
    def stream(start_s):
        arrivals_s = list(start_s + np.arange(40 * max(1, fps)) / fps)
        views = []
        for now_s in np.arange(start_s, arrivals_s[-1], 1.2):
            while arrivals_s[0] <= now_s:
                hub.now_s = arrivals_s.pop(0)
                hub.send("cam")
            views.append(hub.views_at(now_s)["cam"])
        return views[len(views) // 10 :]

    before = stream(0)
    gone = hub.views_at(hub.now_s + max(5, 3 / fps) + 1)["cam"]
    assert (gone.state, gone.fps) == ("silent", 0) and gone.last_frame_age_s > 5
    for view in before + stream(10_000):
        assert (view.state, view.fps) == ("ok", pytest.approx(fps))


def test_each_box_counts_and_the_last_error_outlasts_the_silence(hub):
    boxes = [Decision(status="accepted", label="rejected"), *[Decision(status="rejected", reason="gate")] * 3]
    hub.send({"line": 1}, status="rejected", objects=boxes)
    hub.send({"line": 1}, status="accepted", objects=[])
    hub.send({"line": 1}, status="error", reason="damaged")
    hub.send(None, status="dropped", reason="deadline")
    hub.send("gate", is_camera=True)
    views = hub.views_at(60)
    assert list(views) == ['{"line":1}', ""] and "deadline" in views[""].last_error
    view = views['{"line":1}']
    assert (view.state, view.classes, view.rejected_share) == ("silent", {"rejected": 1}, 0.75)
    assert (view.last_error, view.last_error_age_s) == ("damaged", 60)


def test_a_flood_of_names_is_bounded_and_does_not_hide_a_camera_that_is_down(hub):
    for _ in range(2):
        hub.send("down")
    for second in range(300):
        for number in range(5):
            hub.send(f"{second}.{number}")
        views = hub.views_at(second + 1)
        assert len(views) <= senders.MOST_STREAMS + 1
    assert views["down"].state == "silent" and views[None].state == "ok" and "299.0" in views
    assert None not in hub.views_at(400)


def test_a_visit_is_forgotten_and_a_camera_never(hub):
    hub.send("photo.jpg")
    for second in range(100):
        hub.send("cam")
        hub.views_at(second + 1)
    assert list(hub.views_at(3000)) == ["photo.jpg", "cam"] and hub.senders.ended == {"photo.jpg"}
    hub.views_at(4000)
    assert list(hub.views_at(1e8)) == ["cam"] and not hub.senders.ended
