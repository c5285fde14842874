"""What boxes and tracks cost a server: python -m bench.tracks.cost BUNDLE GTSRB_TEST.npz [--tracks N]"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import zmq

import vedette
from bench import camera
from bench.service.common import PATIENCE_MS, cpu_s, memory_bytes
from vedette.bundle import Bundle
from vedette.data import datasets
from vedette.images import Pixels
from vedette.runtime.server.process import ServerProcess

_ROUNDS, _FRAMES_PER_ROUND = 10, 16
_BOX_PX = 96
_TRACKS_PER_FRAME = 64


def time_boxes(server: ServerProcess, signs: Pixels) -> None:
    """One JPEG in flight, decoded by the server. No box has a track, so all are scored. Each has a turn alone."""
    picture = camera.enlarged(signs[-1], camera.FULL_HD)
    boxes = [(100 + 440 * (place % 4), 100 + 240 * (place // 4), _BOX_PX, _BOX_PX) for place in range(16)]
    for (x, y, _, _), sign in zip(boxes, signs, strict=False):
        picture[y : y + _BOX_PX, x : x + _BOX_PX] = cv2.resize(sign, (_BOX_PX, _BOX_PX), interpolation=cv2.INTER_CUBIC)
    jpeg = camera.encoded(picture, "jpg")
    listed = [{"box": box} for box in boxes]
    costs_ms: dict[int, list[tuple[float, float]]] = {1: [], 16: []}
    with vedette.Client(server.address, shrink=False) as client:
        for _ in range(_ROUNDS):
            for count, costs in costs_ms.items():
                began = np.array([cpu_s(server.process.pid), time.perf_counter()])
                for turn in range(_FRAMES_PER_ROUND):
                    (decision,) = client.classify([vedette.Frame(jpeg, objects=(listed * 2)[turn : turn + count])])
                costs.append(([cpu_s(server.process.pid), time.perf_counter()] - began) * 1000 / _FRAMES_PER_ROUND)
    accepted = sum(each.status == "accepted" for each in decision.objects)
    print(f"A 1080p JPEG of {len(jpeg) // 1000} kB, with {accepted} of 16 boxes accepted")
    one, sixteen = (np.median(costs, axis=0) for costs in costs_ms.values())
    for column, name in enumerate(["The server's CPU", "Round trip"]):
        ratio = sixteen[column] / one[column]
        print(f"{name}: {one[column]:.1f} ms for one box, {sixteen[column]:.1f} ms for sixteen: {ratio:.2f} times")


def watch_memory(server: ServerProcess, events_address: str, shape: tuple[int, ...], tracks: int) -> None:
    """Every track is new and has one frame, of noise, so the table is always full and every track has its event."""
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    box = 0, 0, shape[1], shape[0]

    def frames() -> Iterator[vedette.Frame]:
        for first in range(0, tracks, _TRACKS_PER_FRAME):
            listed = [{"box": box, "track": each} for each in range(first, min(first + _TRACKS_PER_FRAME, tracks))]
            yield vedette.Frame(picture, stream=f"camera {first % 1000}", objects=listed)

    with (
        zmq.Context() as context,
        context.socket(zmq.PULL) as reader,
        vedette.Client(server.address, window=4) as client,
    ):
        reader.connect(events_address)
        answered = events = tenths = 0
        for decision in client.stream(frames()):
            answered += len(decision.objects)
            while reader.poll(0):
                events += bool(reader.recv_multipart())
            if 10 * answered // tracks > tenths:
                tenths += 1
                print(f"{answered:,} tracks: {memory_bytes(server.process.pid) / 1e6:.1f} MB")
        while reader.poll(PATIENCE_MS if events < tracks else 0):
            events += bool(reader.recv_multipart())
    print(f"{events:,} events")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="its first sixteen pictures fill the boxes")
    parser.add_argument("--tracks", type=int, default=1_000_000, help="0 times the boxes alone")
    arguments = parser.parse_args()
    frame_format = Bundle.open(arguments.bundle).manifest.frame
    with tempfile.TemporaryDirectory() as folder:
        events_address = f"ipc://{folder}/events"
        with ServerProcess(arguments.bundle, "--events", f"push+bind:{events_address}") as server:
            time_boxes(server, datasets.load(arguments.data, frame_format).frames)
            if arguments.tracks:
                watch_memory(server, events_address, frame_format.shape, arguments.tracks)


if __name__ == "__main__":
    main()
