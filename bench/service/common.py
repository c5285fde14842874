"""What the figures share: frames with their known answers, and a socket that hides nothing."""

import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import zmq

import vedette
from vedette.images import Pixels
from vedette.runtime import decision as decisions
from vedette.runtime.decision import Decision
from vedette.runtime.transport.endpoints import NOW, NOW_AND_MORE, receive_part, send_part

PATIENCE_MS = 30_000
PATIENCE_S = 90  # for a process to start or recover


class Row(NamedTuple):
    figure: str
    measured: str
    target: str
    met: bool


@dataclass(frozen=True)
class Workload:
    bundle: Path
    bundle_id: str
    engine: str
    frames: Pixels
    expected: list[Decision]  # in process

    @classmethod
    def of(cls, bundle: Path) -> "Workload":
        with vedette.load(bundle) as cascade:
            frames = cascade.bundle.arrays(cascade.bundle.calibration.reference)["frames"]
            engine = str(cascade.options)
            return cls(bundle, cascade.bundle.id, engine, frames, cascade.decide(frames))

    def is_as_usual(self, number: int, decision: Decision) -> bool:
        expected = self.expected[number % len(self.frames)]
        return (decision.status, decision.label, decision.reason) == (expected.status, expected.label, expected.reason)


class Dealer:
    """Unlike vedette.Client, it does not reorder, resend or discard duplicates, so the server's faults would show."""

    def __init__(self, context: zmq.Context, address: str, work: Workload, stream: str) -> None:
        self.socket = context.socket(zmq.DEALER)
        self.socket.sndhwm = self.socket.rcvhwm = self.socket.linger = 0
        self.socket.connect(address)
        shape = list(work.frames.shape[1:])
        self._header = f'{{"shape":{shape},"dtype":"uint8","color":"rgb","stream":"{stream}","id":%d}}'.encode()
        self._payloads = [frame.tobytes() for frame in work.frames]
        self.sent = self.answered = 0

    def send_frames(self, count: int) -> None:
        socket, header, payloads = self.socket, self._header, self._payloads
        for number in range(self.sent, self.sent + count):
            send_part(socket, header % number, NOW_AND_MORE)
            send_part(socket, payloads[number % len(payloads)], NOW)
        self.sent += count

    def arrivals(self) -> Iterator[Decision]:
        try:
            while True:
                decision = decisions.decode(receive_part(self.socket, NOW))
                self.answered += 1
                yield decision
        except zmq.Again:
            return


def memory_bytes(pid: int, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def cpu_s(pid: int) -> float:
    """Of all its threads, from the process's own clock, which unlike /proc's count is exact."""
    return time.clock_gettime((~pid << 3) | 2)  # Linux's id for that clock


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition: Callable[[], object], what: str = "it") -> None:
    give_up_s = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > give_up_s:
            raise TimeoutError(f"{what} never happened")
        time.sleep(0.02)
