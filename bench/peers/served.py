"""Vedette's server against mosec and imagezmq, flat out over TCP."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import msgspec
import numpy as np

import vedette
from bench.markdown import table
from bench.peers.in_process import Race, equals
from bench.peers.pipelines import Design
from bench.peers.preparation import TIMED_FRAMES, Study
from bench.peers.senders import HttpSender, ImageZmqSender
from vedette.cores import thread_count
from vedette.runtime.server.process import serving

log = logging.getLogger(__name__)

Start = Callable[[str, Design | None, int], int]  # from a server's name, what it serves and its batch, to its port

_FIRST_BATCH, _LEAST_GAIN = 16, 1.03
_MOST_CONNECTIONS = 900  # under the usual limit on open files


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _peer_servers(study: Study) -> Iterator[Start]:
    """They are stopped all at once, since each takes seconds over it."""
    processes: list[subprocess.Popen[bytes]] = []

    def start(server: str, design: Design | None, batch: int) -> int:
        port, folder = _free_port(), str(study.bundle.folder)
        settings = {"server": server, "port": port, "bundle": folder, "design": design, "batch": batch}
        arguments = [sys.executable, "-m", "bench.peers.servers", msgspec.json.encode(settings).decode()]
        processes.append(subprocess.Popen(arguments, env={**os.environ, "MOSEC_LOG_LEVEL": "error"}))
        while processes[-1].poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return port
            time.sleep(0.05)
        raise SystemExit(f"{server} did not start")

    try:
        yield start
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def _best_mosec(start: Start, race: Race, design: Design | None) -> tuple[str, HttpSender]:
    """Doubles the batch until that stops gaining. Every worker has a second batch waiting."""
    speeds: dict[int, float] = {}
    senders, batch = {}, _FIRST_BATCH
    while len(speeds) < 2 or speeds[batch // 2] > _LEAST_GAIN * speeds[batch // 4]:
        port = start("mosec", design, batch)
        connections = min(2 * batch * thread_count(), _MOST_CONNECTIONS)
        with closing(HttpSender(port, connections)) as sender:
            sender(race.frames[:connections])  # until all its workers are up
            speeds[batch], senders[batch] = race.speed(sender), (port, connections)
        log.info("mosec, %s, batch %d: %.0f frames/s", design or "our cascade", batch, speeds[batch])
        batch *= 2
    best = max(speeds, key=speeds.get)
    return f"mosec, batch {best} (tried to {batch // 2})", HttpSender(*senders[best])


def compare(study: Study, turn_s: float) -> str:
    if study.backbone:
        raise SystemExit("--served takes a bundle with no backbone, whose time would hide the servers'")
    design = Race(study, "mixed", 32, turn_s).fastest(equals(study)).peer.design
    race, folder = Race(study, "mixed", TIMED_FRAMES, turn_s), study.bundle.folder
    with ExitStack() as stack:
        start, sides = stack.enter_context(_peer_servers(study)), {}
        for inside in design, None:
            title, sender = _best_mosec(start, race, inside)
            sides[title, str(inside or "Our cascade")] = stack.enter_context(closing(sender))
        ports = [start("imagezmq", design, 1) for _ in range(thread_count())]
        sides["imagezmq", str(design)] = stack.enter_context(closing(ImageZmqSender(ports)))
        stack.enter_context(serving(folder, "--in", address := f"tcp://127.0.0.1:{_free_port()}"))
        ours = stack.enter_context(vedette.Client(address)).classify
        sides["None: in process", "Our cascade"] = stack.enter_context(vedette.load(folder)).classify
        sides["`vedette serve`", "Our cascade"] = ours

        index = {name: n for n, name in enumerate(study.bundle.manifest.classes)}
        answers = [
            np.array([each if type(each) is int else index.get(each.label, -1) for each in run(race.frames)])
            for run in sides.values()
        ]
        speeds = race.in_turns(list(sides.values()))
    rows = [
        [*titles, f"{speed:,.0f}", f"{speeds[-1] / speed:.2f}×", f"{(labels == answers[-1]).mean():.1%}"]
        for titles, speed, labels in zip(sides, speeds, answers, strict=True)
    ]
    return table([f"Server, on mixed `{study.name}`", "Inside it", "Frames/s", "Our lead", "Same decisions"], rows)
