"""Pipelines behind other servers: python -m bench.peers.servers SETTINGS_JSON"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import imagezmq
import mosec
import msgspec
import numpy as np

import vedette
from bench.peers.pipelines import Design, Tuning, runner
from vedette.bundle import Bundle
from vedette.cores import thread_count
from vedette.images import Pixels

_MOST_CHUNK = 16


class Settings(msgspec.Struct):
    server: str  # "mosec" or "imagezmq"
    port: int
    bundle: str
    design: Design | None  # without one, Vedette's own cascade
    batch: int


def labeller(settings: Settings) -> Callable[[Pixels], list[int]]:
    """On one thread, since there is a process for each core."""
    if settings.design:
        run = runner(settings.design, Tuning(min(settings.batch, _MOST_CHUNK)))
        return lambda frames: run(frames).tolist()
    os.environ["VEDETTE_THREADS"] = "1"
    cascade = vedette.load(settings.bundle)
    return lambda frames: cascade.judge(frames, cascade.bundle.calibration.thresholds).answers.tolist()


class MosecWorker(mosec.Worker):
    """Raw pixels in and a number out, so that no time goes on JSON."""

    def __init__(self) -> None:
        super().__init__()
        settings = msgspec.json.decode(os.environ["PEER_SETTINGS"], type=Settings)
        self.label, self.shape = labeller(settings), Bundle.open(Path(settings.bundle)).manifest.frame.shape

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: list[bytes]) -> list[int]:
        return self.label(np.frombuffer(bytearray().join(data), np.uint8).reshape(-1, *self.shape))

    def serialize(self, data: int) -> bytes:
        return b"%d" % data


def main() -> None:
    os.environ["PEER_SETTINGS"] = sys.argv[1]
    settings = msgspec.json.decode(sys.argv[1], type=Settings)
    if settings.server == "mosec":
        sys.argv[1:] = f"--address 127.0.0.1 --port {settings.port} --timeout 600000".split()
        server = mosec.Server()
        server.append_worker(MosecWorker, num=thread_count(), max_batch_size=settings.batch, max_wait_time=1)
        server.run()
        return
    label, hub = labeller(settings), imagezmq.ImageHub(f"tcp://127.0.0.1:{settings.port}")
    while True:
        _, image = hub.recv_image()
        hub.send_reply(b"%d" % label(image[None].copy())[0])


if __name__ == "__main__":
    main()
