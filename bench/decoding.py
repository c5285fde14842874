"""What it costs to bring frames in, in CPU time: python -m bench.decoding BUNDLE DATA.npz

BUNDLE takes 32×32 frames, and DATA holds known ones. It is served with the `fast` resize method.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace

import vedette
from bench.camera import FULL_HD, encoded, enlarged, filmed
from bench.markdown import table
from bench.service.common import cpu_s
from vedette.bundle import Bundle
from vedette.data import datasets
from vedette.images import FrameFormat, Pixels
from vedette.runtime.server.process import ServerProcess
from vedette.runtime.sources import sources

_ROUNDS = 3
_LARGE_FRAMES, _SMALL_FRAMES = 96, 8000
_DISTINCT_LARGE_FRAMES = 48  # enough for the usual share to need the members
_SCENES, _FRAMES_A_SCENE = 4, 25


def by_opencv(side: int, flag: int, item: Any) -> Pixels:
    pixels = cv2.imdecode(np.frombuffer(item, np.uint8), flag) if isinstance(item, bytes) else item
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def cpu_ms_each(work: Callable[[Any], object], items: Sequence[Any]) -> float:
    def once(item: Any) -> float:
        start_s = time.process_time()
        work(item)
        return 1000 * (time.process_time() - start_s)

    return statistics.median(map(once, items))


def video_by_opencv_ms(video: Path) -> float:
    start_s, count = time.process_time(), 0
    capture = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while (pixels := capture.read()[1]) is not None:
        by_opencv(32, cv2.IMREAD_COLOR, pixels)
        count += 1
    return 1000 * (time.process_time() - start_s) / count


def served_turn(server: ServerProcess, client: vedette.Client, items: Iterable[Any]) -> np.ndarray:
    """For each frame: the sender's CPU time, the server's, and the time on the clock, in ms."""

    def clocks_s() -> np.ndarray:
        return np.array([time.process_time(), cpu_s(server.process.pid), time.perf_counter()])

    before_s = clocks_s()
    decisions = client.classify(items)
    after_s = clocks_s()
    assert {decision.status for decision in decisions} <= {"accepted", "rejected"}
    return 1000 * (after_s - before_s) / len(decisions)


def large_table(server: ServerProcess, large: dict[str, list[Any]], video: Path) -> str:
    def row(title: str, shrink: bool, peer_ms: Callable[[], float], items: Callable[[], Iterable[Any]]) -> list[str]:
        with vedette.Client(server.address, shrink=shrink) as client:
            client.classify(list(itertools.islice(items(), 8)))
            turns = [[peer_ms(), *served_turn(server, client, items())[:2]] for _ in range(_ROUNDS)]
        costs_ms = np.median(turns, axis=0)
        return [f"1080p {title}", *(f"{ms:.2f}" for ms in costs_ms), f"{costs_ms[0] / sum(costs_ms[1:]):.1f}×"]

    rows = []
    for kind, distinct in large.items():
        peer_ms = partial(cpu_ms_each, partial(by_opencv, 32, cv2.IMREAD_COLOR), distinct[:16])
        items = (distinct * (_LARGE_FRAMES // len(distinct))).copy
        rows += [row(f"{kind}, `Client`", True, peer_ms, items), row(f"{kind}, sent whole", False, peer_ms, items)]
    rows.append(row("H.264, `send`", True, partial(video_by_opencv_ms, video), partial(sources.read, [str(video)])))
    return table(["CPU ms a frame", "OpenCV alone", "Our sender", "Our server", "Lead of both together"], rows)


def small_table(server: ServerProcess, frames: Pixels) -> str:
    kinds = {"raw": list(frames)} | {name: [encoded(frame, name) for frame in frames] for name in ("JPEG", "PNG")}
    with vedette.Client(server.address) as client:
        client.classify(frames[:1000])
        turns = [[served_turn(server, client, items) for items in kinds.values()] for _ in range(_ROUNDS)]
    costs_ms = [(clock_ms, sender_ms + server_ms) for sender_ms, server_ms, clock_ms in np.median(turns, axis=0)]
    rows = [
        [kind, *(f"{1000 / ms:,.0f} ({raw_ms / ms:.2f}×)" for ms, raw_ms in zip(cost_ms, costs_ms[0], strict=True))]
        for kind, cost_ms in zip(kinds, costs_ms, strict=True)
    ]
    return table(["32×32 over ZeroMQ", "Frames/s", "Frames a CPU second"], rows)


def sizes_table(large: dict[str, list[Any]]) -> str:
    """With no network, whose time would hide a photo bundle's decoding."""
    rows = []
    for side in 32, 112, 224:
        fit, cells = FrameFormat(side, side, "rgb", "fast").fit, []
        reduced = cv2.IMREAD_REDUCED_COLOR_8 if 8 * side <= FULL_HD[1] else cv2.IMREAD_REDUCED_COLOR_4
        for kind, flags in ("JPEG", (cv2.IMREAD_COLOR, reduced)), ("raw", (cv2.IMREAD_COLOR,)):
            ours_ms = cpu_ms_each(fit, large[kind])
            peers_ms = [cpu_ms_each(partial(by_opencv, side, flag), large[kind]) for flag in flags]
            cells += [f"{ours_ms:.2f}", *(f"{ms:.2f} ({ms / ours_ms:.1f}×)" for ms in peers_ms)]
        rows.append([f"{side}×{side}", *cells])
    return table(["CPU ms, 1080p to", "JPEG", "OpenCV", "OpenCV at reduced scale", "Raw", "OpenCV"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # its threads would add CPU time to the peer's

    frames = np.random.default_rng(0).permutation(datasets.read_npz(arguments.data)["images"])[:_SMALL_FRAMES]
    raw = [enlarged(frame, FULL_HD) for frame in frames[:_DISTINCT_LARGE_FRAMES]]
    large = {"JPEG": [encoded(frame, "JPEG") for frame in raw], "raw": raw}
    print(f"The JPEGs average {statistics.fmean(map(len, large['JPEG'])) / 1000:.0f} kB.\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(arguments.bundle, Path(scratch, "bundle"), ignore=shutil.ignore_patterns("weights"))
        manifest = Bundle.open(folder).manifest
        Bundle(folder, replace(manifest, frame=replace(manifest.frame, resize="fast"))).save()
        video = filmed(raw[:_SCENES], _FRAMES_A_SCENE, Path(scratch, "video.mp4"))
        with ServerProcess(folder) as server:
            print(large_table(server, large, video), small_table(server, frames), sizes_table(large), sep="\n")


if __name__ == "__main__":
    main()
