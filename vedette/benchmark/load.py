"""Open-loop load: frames are due on a schedule, whether or not the server keeps up.

Latency runs from when a frame was due, so time spent stuck behind a slow server counts against it.
"""

import time
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
import numpy as np

from vedette.errors import TransportError

_DRAIN_S = 60.0
_MOST_SENT_AT_ONCE = 64  # between two looks for answers, when behind


class Answer(Protocol):
    id: Any


class Sender(Protocol):
    def send(self, frame: Any) -> int: ...

    def receive(self, timeout_s: float) -> Sequence[Answer]: ...


class LoadPoint(msgspec.Struct):
    offered_per_s: float
    answered_per_s: float
    p50_ms: float
    p95_ms: float
    p99_ms: float


def open_loop(sender: Sender, frames: Any, rate_per_s: float, seconds: float) -> LoadPoint:
    """Poisson arrivals at the given mean rate."""
    gaps_s = np.random.default_rng(0).exponential(1, max(20, round(rate_per_s * seconds)))
    offsets_s = (gaps_s.cumsum() / gaps_s.mean() / rate_per_s).tolist()
    due_s: dict[int, float] = {}
    latencies_s: list[float] = []
    sent, total, start_s = 0, len(offsets_s), time.perf_counter()
    now_s = 0.0
    while len(latencies_s) < total:
        burst_end = min(total, sent + _MOST_SENT_AT_ONCE)
        while sent < burst_end and offsets_s[sent] <= now_s:
            due_s[sender.send(frames[sent % len(frames)])] = offsets_s[sent]
            sent += 1
        answers = sender.receive(max(0, offsets_s[sent] - (time.perf_counter() - start_s)) if sent < total else 1.0)
        now_s = time.perf_counter() - start_s
        latencies_s += [now_s - due_s.pop(answer.id) for answer in answers]
        if now_s > offsets_s[-1] + _DRAIN_S:
            raise TransportError(
                f"{total - len(latencies_s)} frames were unanswered {_DRAIN_S:g} s after the last was due"
            )
    p50_ms, p95_ms, p99_ms = (1000 * np.percentile(latencies_s, [50, 95, 99])).tolist()
    return LoadPoint(rate_per_s, total / now_s, p50_ms, p95_ms, p99_ms)
