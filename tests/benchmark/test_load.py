from types import SimpleNamespace

import pytest

from vedette.benchmark import load


class SlowSender:
    """Blocks for 10 ms a frame on a pretend clock, then answers at once."""

    def __init__(self):
        self.now_s, self.sent, self.answers = 0.0, 0, []

    def send(self, frame):
        self.now_s += 0.01
        self.sent += 1
        self.answers.append(SimpleNamespace(id=self.sent))
        return self.sent

    def receive(self, timeout_s):
        answers, self.answers = self.answers, []
        self.now_s += 0 if answers else timeout_s + 1e-9
        return answers


@pytest.mark.parametrize(("rate_per_s", "least_ms", "most_ms"), [(5, 9.9, 10.1), (200, 4500, 5900)])
def test_latency_counts_from_the_scheduled_send(monkeypatch, rate_per_s, least_ms, most_ms):
    sender = SlowSender()
    monkeypatch.setattr(load, "time", SimpleNamespace(perf_counter=lambda: sender.now_s))
    point = load.open_loop(sender, [None], rate_per_s, seconds=10)
    assert least_ms < point.p50_ms < most_ms
    assert point.answered_per_s == pytest.approx(min(rate_per_s, 100), rel=0.02)
