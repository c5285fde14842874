"""Three times the server's capacity, with a deadline. Ages are timed from when each frame was due to be sent."""

import os
import statistics
import time

import numpy as np
import zmq

from bench.service.common import PATIENCE_MS, Dealer, Row, Workload
from vedette.runtime.server.process import ServerProcess

DEADLINE_MS = 50
LOAD = 3
ROUNDS = 3
WINDOW_FRAMES = 512


def run(work: Workload, seconds: float) -> list[Row]:
    # The load comes from this machine too. With a core left for it, both runs give the server the same ones.
    env = {"VEDETTE_THREADS": os.environ.get("VEDETTE_THREADS") or str(max(1, (os.cpu_count() or 1) - 1))}
    peaks, offered, served, ages_s = [], [], [], []
    with (
        ServerProcess(work.bundle, env=env) as lossless,
        ServerProcess(work.bundle, "--deadline-ms", str(DEADLINE_MS), env=env) as shedding,
        zmq.Context() as context,
    ):
        for _ in range(ROUNDS):
            peaks.append(_peak_fps(Dealer(context, lossless.address, work, "peak"), seconds))
            flood = Dealer(context, shedding.address, work, "flood")
            scored_ages_s, sending_s, answering_s = _flood(flood, LOAD * peaks[-1], seconds)
            offered.append(flood.sent / sending_s)
            served.append(len(scored_ages_s) / answering_s)
            ages_s += scored_ages_s
        context.destroy()
    peak_fps, offered_fps, served_fps = map(statistics.mean, (peaks, offered, served))
    p50_ms, p99_ms = 1000 * np.percentile(ages_s, [50, 99])
    setting = f"{offered_fps / peak_fps:.1f}× capacity, {DEADLINE_MS} ms deadline"
    return [
        Row(
            f"{setting}: age of scored frames", f"p50 {p50_ms:.0f} ms, p99 {p99_ms:.0f} ms", "p99 < 75 ms", p99_ms < 75
        ),
        Row(
            f"{setting}: throughput, {env['VEDETTE_THREADS']} inference thread(s)",
            f"{served_fps:,.0f} of {peak_fps:,.0f} frames/s ({served_fps / peak_fps:.0%})",
            "≥ 85% of peak",
            served_fps >= 0.85 * peak_fps,
        ),
    ]


def _peak_fps(dealer: Dealer, seconds: float) -> float:
    started_s = time.monotonic()
    dealer.send_frames(WINDOW_FRAMES)
    while dealer.answered < dealer.sent:
        _await_answer(dealer)
        answered = sum(1 for _ in dealer.arrivals())
        if time.monotonic() - started_s < seconds:
            dealer.send_frames(answered)
    return dealer.answered / (time.monotonic() - started_s)


def _flood(dealer: Dealer, fps: float, seconds: float) -> tuple[list[float], float, float]:
    """The ages of the frames that were scored; and the seconds that it took to send, and to answer, all frames."""
    total, ages_s, started_s = int(fps * seconds), [], time.monotonic()
    while dealer.answered < total:
        if dealer.sent < total:
            time.sleep(0.001)
            dealer.send_frames(min(total, int(fps * (time.monotonic() - started_s))) - dealer.sent)
            sending_s = time.monotonic() - started_s
        else:
            _await_answer(dealer)
        scored = [decision.id for decision in dealer.arrivals() if decision.status != "dropped"]
        elapsed_s = time.monotonic() - started_s
        ages_s += [elapsed_s - number / fps for number in scored]
    return ages_s, sending_s, elapsed_s


def _await_answer(dealer: Dealer) -> None:
    if not dealer.socket.poll(PATIENCE_MS):
        raise TimeoutError(f"{dealer.sent - dealer.answered} frames were never answered")
