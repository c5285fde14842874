"""Vedette's server against mosec and imagezmq: the highest open-loop rate that keeps the p99 under 20 ms."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import vedette
from bench.markdown import table
from bench.peers.in_process import Workload
from bench.peers.pipelines import Tuning
from bench.peers.senders import HttpSender, ImageZmqSender
from vedette.benchmark.load import open_loop
from vedette.benchmark.measure import time_batches
from vedette.cores import thread_count
from vedette.runtime.server.process import serving

P99_LIMIT_MS = 20
_BISECTIONS = 5
_SCORED_FRAMES = 1000


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _peer_server(kind: str, folder: Path, **settings: Any) -> Iterator[int]:
    port = _free_port()
    arguments = [sys.executable, "-m", "bench.peers.servers", kind, str(folder), str(port), json.dumps(settings)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def _labels(sender: Any, frames: Any) -> list[Any]:
    numbers = [sender.send(frame) for frame in frames]
    labels = {}
    while len(labels) < len(numbers):
        labels.update((reply.id, reply.label) for reply in sender.receive(1.0))
    return [labels[number] for number in numbers]


def _highest_rates(senders: dict[str, Any], frames: Any, seconds: float) -> dict[str, tuple[float, float]]:
    """Each side's rate within the limit, and flat out.

    Bisects below each side's flat-out rate, the sides taking turns. A rate that fails gets a second try.
    """
    bounds, capacities = {}, {}
    for title, sender in senders.items():
        flat_out = time_batches(
            lambda batch, sender=sender: _labels(sender, batch), frames, 256, seconds / 2
        ).frames_per_s
        bounds[title], capacities[title] = [0.0, 1.1 * flat_out], flat_out
    for _ in range(_BISECTIONS):
        for title, sender in senders.items():
            rate = sum(bounds[title]) / 2
            within = any(open_loop(sender, frames, rate, seconds).p99_ms <= P99_LIMIT_MS for _ in range(2))
            bounds[title][0 if within else 1] = rate
    return {title: (lowest, capacities[title]) for title, (lowest, _) in bounds.items()}


def compare(folder: Path, workloads: dict[str, Workload], seconds: float) -> str:
    """The peers serve OpenVINO with static shapes: under a latency limit batches are small, and keep changing size."""
    cores = thread_count()
    with ExitStack() as stack:
        senders: dict[str, Any] = {}
        for batch in (2, 4, 8):
            tuning = Tuning("OpenVINO", 1, chunk=batch)
            port = stack.enter_context(_peer_server("mosec", folder, tuning=tuning, workers=cores, batch=batch))
            senders[f"mosec, {cores} workers, batch {batch}"] = stack.enter_context(closing(HttpSender(port, 64)))
        lone = Tuning("OpenVINO", 1, chunk=1)
        ports = [stack.enter_context(_peer_server("imagezmq", folder, tuning=lone)) for _ in range(cores)]
        senders[f"imagezmq, {cores} hubs"] = stack.enter_context(closing(ImageZmqSender(ports)))
        address = f"tcp://127.0.0.1:{_free_port()}"
        stack.enter_context(serving(folder, "--in", address))
        senders["Vedette"] = client = stack.enter_context(vedette.Client(address))
        cascade = stack.enter_context(vedette.load(folder))
        index = {name: label for label, name in enumerate(cascade.bundle.manifest.classes)} | {None: -1}

        rows, overhead_rows = [], []
        for name, work in workloads.items():
            answers = {title: _labels(sender, work.frames[:_SCORED_FRAMES]) for title, sender in senders.items()}
            answers["Vedette"] = [index[label] for label in answers["Vedette"]]
            rates = _highest_rates(senders, work.frames, seconds)
            for title, both in rates.items():
                quality = work.quality(np.array(answers[title]))
                rows.append([f"{name}: {title}", *(f"{rate:,.0f}" for rate in both), *quality])
            overhead_rows.append([name, *_overhead(cascade, client, work, seconds)])
    heading = ["Frames and server", f"Frames/s within a p99 of {P99_LIMIT_MS} ms", "Flat out"]
    overhead_heading = ["Frames", "In process, frames/s", "Over ZeroMQ", "In process, median ms", "Over ZeroMQ"]
    heading += ["Knowns kept", "Right", "Unknowns accepted"]
    return f"{table(heading, rows)}\n{table(overhead_heading, overhead_rows)}"


def _overhead(cascade: Any, client: Any, work: Workload, seconds: float) -> list[str]:
    def turn(side: Any) -> tuple[float, float]:
        many, one = (time_batches(side.classify, work.frames, batch, seconds / 2) for batch in (4096, 1))
        return many.frames_per_s, one.median_ms

    (direct, direct_ms), (served, served_ms) = np.median([[turn(cascade), turn(client)] for _ in range(3)], axis=0)
    added = f"{served_ms:.2f} (+{served_ms - direct_ms:.2f})"
    return [f"{direct:,.0f}", f"{served:,.0f} ({served / direct:.0%})", f"{direct_ms:.2f}", added]
