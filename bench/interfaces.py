"""Every interface on small and large inputs: python -m bench.interfaces DATA.npz BUNDLE...

DATA holds labelled known frames. Commands are timed whole, start-up included, and work on copies of the bundles.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import vedette
from bench.markdown import table
from bench.service.common import memory_bytes
from vedette.benchmark.measure import time_batches
from vedette.bundle import Bundle
from vedette.data import datasets
from vedette.runtime.frame import Frame
from vedette.runtime.server.process import ServerProcess

_SIZES = {"32×32": (32, 32), "640×480": (640, 480), "1080p": (1920, 1080)}
_USUAL_FRAMES = 2000
_VIDEO_FRAMES = 300
_TURN_S = 0.5
_IDLE_S = 2


def command_s(*arguments: object) -> float:
    start_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "vedette", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start_s


def enlarged(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """With a camera's grain, or it would compress unrealistically well."""
    smooth = cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC)
    return (
        smooth
        if smooth.shape == frame.shape
        else cv2.add(smooth, np.random.default_rng(0).integers(0, 6, smooth.shape, np.uint8))
    )


def prepare(data: Path, work: Path) -> np.ndarray:
    arrays = datasets.read_npz(data)
    order = np.random.default_rng(0).permutation(len(arrays["images"]))
    for count in (_USUAL_FRAMES, 10 * _USUAL_FRAMES):
        rows = np.resize(order, count)
        np.savez(
            work / f"{count}.npz",
            images=arrays["images"][rows],
            labels=arrays["labels"][rows],
            classes=arrays["classes"],
        )
        (work / str(count)).mkdir()
        for index, row in enumerate(rows):
            cv2.imwrite(str(work / str(count) / f"{index}.png"), arrays["images"][row, ..., ::-1])
    frames = arrays["images"][order[:_USUAL_FRAMES]]
    np.savez(work / "unknown.npz", images=frames[:, ::-1])
    video = cv2.VideoWriter(str(work / "video.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 30, _SIZES["1080p"])
    for frame in frames[: _VIDEO_FRAMES // 10].repeat(10, axis=0):
        video.write(cv2.resize(frame[..., ::-1], _SIZES["1080p"]))
    video.release()
    return frames


def commands(bundle: Path, work: Path) -> Iterator[tuple[str, str]]:
    yield "`--help`", f"{min(command_s('--help') for _ in range(3)):.2f} s"
    yield "`build`, cold", f"{command_s('build', bundle):.1f} s"
    for count in (_USUAL_FRAMES, 10 * _USUAL_FRAMES):
        known = "--known", work / f"{count}.npz"
        yield f"`classify`, {count:,} PNG files", f"{command_s('classify', bundle, work / str(count)):.1f} s"
        yield (
            f"`eval`, {count:,} known frames",
            f"{command_s('eval', bundle, *known, '--unknown', work / 'unknown.npz'):.1f} s",
        )
        copy = shutil.copytree(
            bundle, work / "recalibrated", dirs_exist_ok=True, ignore=shutil.ignore_patterns("weights")
        )
        yield f"`calibrate`, {count:,} frames", f"{command_s('calibrate', copy, *known):.1f} s"
    yield (
        f"`classify`, {_VIDEO_FRAMES} frames of 1080p video",
        f"{command_s('classify', bundle, work / 'video.mp4'):.1f} s",
    )


def served(bundle: Path, work: Path, frames: np.ndarray) -> Iterator[tuple[str, str]]:
    start_s = time.perf_counter()
    with ServerProcess(bundle) as server, vedette.Client(server.address) as client:
        client.classify(frames[:1])
        yield "`serve`, warm, to its first answer", f"{time.perf_counter() - start_s:.1f} s"
        for streams in (1, 64):
            named = [Frame(frame, stream=f"camera {index % streams}") for index, frame in enumerate(frames)]
            yield f"ZeroMQ, raw 32×32, {streams} streams", _rate(client.classify, named)
        yield "The server's memory after that", f"{memory_bytes(server.process.pid) / 1e6:.0f} MB"
        count = 10 * _USUAL_FRAMES
        yield f"`send`, {count:,} PNG files", f"{command_s('send', work / str(count), '--to', server.address):.1f} s"
        for title, size in _SIZES.items():
            raw = [enlarged(frame, size) for frame in frames[: 500 if size[0] == 32 else 16]]
            kinds = {"raw": raw} if size[0] > 32 else {}
            kinds |= {
                name: [cv2.imencode(f".{name}", each[..., ::-1])[1].tobytes() for each in raw]
                for name in ("JPEG", "PNG")
            }
            for kind, items in kinds.items():
                yield f"ZeroMQ, {kind} {title}", _rate(client.classify, items)
        before_s = _cpu_s(server.process.pid)
        time.sleep(_IDLE_S)
        yield "An idle server's share of a core", f"{(_cpu_s(server.process.pid) - before_s) / _IDLE_S:.2%}"


def _rate(classify: object, items: list) -> str:
    point = time_batches(lambda _: classify(items), np.zeros(1), 1, _TURN_S)
    return f"{len(items) * point.frames_per_s:,.0f} frames/s"


def _cpu_s(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["VEDETTE_CACHE"] = str(work / "cache")
        frames = prepare(arguments.data, work)
        columns = [dict([*commands(bundle, work), *served(bundle, work, frames)]) for bundle in arguments.bundles]
    heading = [f"Members: {len(Bundle.open(bundle).manifest.members)}" for bundle in arguments.bundles]
    print(table(["", *heading], [[title, *(column[title] for column in columns)] for title in columns[0]]))


if __name__ == "__main__":
    main()
