"""The hand-tuned pipeline behind other servers: python -m bench.peers.servers KIND BUNDLE PORT SETTINGS_JSON"""

import json
import os
import sys
from pathlib import Path

import imagezmq
import mosec
import numpy as np

from bench.peers.pipelines import Pipeline, Tuning, hand_tuned
from vedette.bundle import Bundle


def pipeline(folder: str, tuning: list) -> Pipeline:
    return hand_tuned(Bundle.open(Path(folder)), Tuning(*tuning))


class MosecWorker(mosec.Worker):
    """Raw pixels in and a number out, so that no time goes on JSON."""

    def __init__(self) -> None:
        super().__init__()
        folder, tuning = json.loads(os.environ["PEER_ARGUMENTS"])
        self.decide, self.shape = pipeline(folder, tuning), Bundle.open(Path(folder)).manifest.frame.shape

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: list[bytes]) -> list[int]:
        return self.decide(np.frombuffer(bytearray().join(data), np.uint8).reshape(-1, *self.shape)).tolist()

    def serialize(self, data: int) -> bytes:
        return b"%d" % data


def main() -> None:
    kind, folder, port, settings = *sys.argv[1:4], json.loads(sys.argv[4])
    if kind == "mosec":
        sys.argv[1:] = ["--address", "127.0.0.1", "--port", port, "--log-level", "error", "--timeout", "60000"]
        environment = [{"PEER_ARGUMENTS": json.dumps([folder, settings["tuning"]])}] * settings["workers"]
        server = mosec.Server()
        server.append_worker(
            MosecWorker, num=settings["workers"], max_batch_size=settings["batch"], max_wait_time=1, env=environment
        )
        server.run()
        return
    decide, hub = pipeline(folder, settings["tuning"]), imagezmq.ImageHub(f"tcp://127.0.0.1:{port}")
    while True:
        _, image = hub.recv_image()
        hub.send_reply(b"%d" % decide(image[None].copy())[0])


if __name__ == "__main__":
    main()
