"""What an open live page costs a saturated server, against one without `--http`. They take turns, so noise cancels."""

import http.client
import socket
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import zmq

from bench.service.common import PATIENCE_MS, Dealer, Row, Workload
from vedette.runtime.server.process import ServerProcess

WINDOW_FRAMES = 512
POLL_INTERVAL_S = 1.0  # the page's own
MOST_COST = 0.03


def run(work: Workload, seconds: float, rounds: int) -> list[Row]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with (
        ServerProcess(work.bundle) as plain_server,
        ServerProcess(work.bundle, "--http", address, "--show-frames") as page_server,
        zmq.Context() as context,
    ):
        plain, page = (Dealer(context, server.address, work, "cam") for server in (plain_server, page_server))
        runs = {
            "plain": lambda: _frames_per_s(plain, seconds),
            "closed": lambda: _frames_per_s(page, seconds),
            "open": lambda: _frames_per_s_while_polled(page, seconds, address),
        }
        for dealer in (plain, page):
            _frames_per_s(dealer, seconds / 3)
        rates: dict[str, list[float]] = {name: [] for name in runs}
        for number in range(rounds):
            for name in reversed(runs) if number % 2 else runs:
                rates[name].append(runs[name]())
        context.destroy()
    return [_row(state, rates[state], rates["plain"]) for state in ("closed", "open")]


def _row(state: str, rates: list[float], plain_rates: list[float]) -> Row:
    costs = [1 - rate / plain for rate, plain in zip(rates, plain_rates, strict=True)]
    return Row(
        f"Live page with `--show-frames`, {state}",
        f"{statistics.median(rates):,.0f} frames/s against {statistics.median(plain_rates):,.0f} without `--http`; "
        f"median cost {statistics.median(costs):.1%} ({min(costs):.1%} to {max(costs):.1%} in {len(costs)} rounds)",
        f"under {MOST_COST:.0%}",
        statistics.median(costs) < MOST_COST,
    )


def _frames_per_s(dealer: Dealer, seconds: float) -> float:
    answered_before, started_s = dealer.answered, time.monotonic()
    dealer.send_frames(WINDOW_FRAMES)
    while dealer.answered < dealer.sent:
        if not dealer.socket.poll(PATIENCE_MS):
            raise TimeoutError("the server stopped answering")
        arrived = sum(1 for _ in dealer.arrivals())
        if time.monotonic() < started_s + seconds:
            dealer.send_frames(arrived)
    return (dealer.answered - answered_before) / (time.monotonic() - started_s)


def _frames_per_s_while_polled(dealer: Dealer, seconds: float, address: str) -> float:
    done = threading.Event()

    def poll() -> None:
        while not done.is_set():
            connection = http.client.HTTPConnection(address)
            connection.request("GET", "/live.json")
            if b"data:image/png" not in connection.getresponse().read():
                raise RuntimeError("the page came without its frames")
            done.wait(POLL_INTERVAL_S)

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            return _frames_per_s(dealer, seconds)
        finally:
            done.set()
            polling.result()
