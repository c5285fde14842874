"""Every interface on small and large inputs: python -m bench.interfaces BUNDLE DATA [BUNDLE DATA]...

Each DATA holds labelled frames that its bundle knows. Commands are timed whole, start-up included.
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
from bench.camera import FULL_HD, encoded, enlarged
from bench.markdown import table
from bench.service.common import cpu_s, memory_bytes
from vedette.benchmark.measure import time_batches
from vedette.bundle import Bundle
from vedette.data import datasets
from vedette.runtime.frame import Frame
from vedette.runtime.server.process import ServerProcess

_SIZES = {"640×480": (640, 480), "1080p": FULL_HD}
_FEW_SMALL_FRAMES, _FEW_PHOTOS = 2000, 40  # "many" is ten times that
_MOST_SMALL_SIDE = 64
_VIDEO_FRAMES, _LARGE_FRAMES = 100, 16
_TURN_S = 0.5
_IDLE_S = 2


def command_s(*arguments: object) -> float:
    start_s = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "vedette", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`vedette {arguments[0]}` failed: {done.stderr[-500:]}")
    return time.perf_counter() - start_s


def prepare(bundle: Bundle, data: Path, work: Path) -> np.ndarray:
    """Writes the inputs, and gives the few frames in RGB."""
    manifest = bundle.manifest
    known = datasets.load(data, manifest.frame).only(manifest.classes)
    order, colored = (
        np.random.default_rng(0).permutation(len(known)),
        known.frames.repeat(3 // known.format.shape[2], 3),
    )
    few = _FEW_SMALL_FRAMES if manifest.frame.width <= _MOST_SMALL_SIDE else _FEW_PHOTOS
    for name, count in ("few", few), ("many", 10 * few):
        rows = np.resize(order, count)
        np.savez(work / f"{name}.npz", images=known.frames[rows], labels=known.labels[rows], classes=known.classes)
        (work / name).mkdir()
        for index, row in enumerate(rows):
            (work / name / f"{index}.png").write_bytes(encoded(colored[row], "PNG"))
    frames = colored[np.resize(order, few)]
    np.savez(work / "unknown.npz", images=frames[:, ::-1])
    video = cv2.VideoWriter(str(work / "video.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 30, FULL_HD)
    for frame in frames[: _VIDEO_FRAMES // 10].repeat(10, axis=0):
        video.write(cv2.resize(frame[..., ::-1], FULL_HD))
    video.release()
    return frames


def commands(bundle: Path, work: Path) -> Iterator[tuple[str, str]]:
    def timed(*arguments: object) -> str:
        return f"{command_s(*arguments):.1f} s"

    yield "`--help`", f"{min(command_s('--help') for _ in range(3)):.2f} s"
    yield "`build`, cold", timed("build", bundle)
    for name in "few", "many":
        known = "--known", work / f"{name}.npz"
        yield f"`classify`, {name} PNG files", timed("classify", bundle, work / name)
        yield f"`eval`, {name} known frames", timed("eval", bundle, *known, "--unknown", work / "unknown.npz")
        copy = shutil.copytree(bundle, work / f"{name}-calibrated", ignore=shutil.ignore_patterns("weights"))
        yield f"`calibrate`, {name} frames", timed("calibrate", copy, *known)
    yield f"`classify`, {_VIDEO_FRAMES} frames of 1080p video", timed("classify", bundle, work / "video.mp4")


def served(bundle: Path, work: Path, frames: np.ndarray) -> Iterator[tuple[str, str]]:
    start_s = time.perf_counter()
    with ServerProcess(bundle) as server, vedette.Client(server.address) as client:
        client.classify(frames[:1])
        yield "`serve`, warm, to its first answer", f"{time.perf_counter() - start_s:.1f} s"
        yield "ZeroMQ, one frame's round trip", f"{time_batches(client.classify, frames, 1, _TURN_S).median_ms:.2f} ms"
        for title, streams in ("one stream", 1), ("64 streams", 64):
            named = [Frame(frame, stream=f"camera {index % streams}") for index, frame in enumerate(frames)]
            yield f"ZeroMQ, raw at the bundle's size, {title}", _rate(client.classify, named)
        yield "The server's memory after that", f"{memory_bytes(server.process.pid) / 1e6:.0f} MB"
        yield "`send`, many PNG files", f"{command_s('send', work / 'many', '--to', server.address):.1f} s"
        large = {title: [enlarged(frame, size) for frame in frames[:_LARGE_FRAMES]] for title, size in _SIZES.items()}
        for title, raw in {"at the bundle's size": frames, **large}.items():
            if title in large:
                yield f"ZeroMQ, raw {title}", _rate(client.classify, raw)
            for kind in "JPEG", "PNG":
                yield f"ZeroMQ, {kind} {title}", _rate(client.classify, [encoded(each, kind) for each in raw])
        before_s = cpu_s(server.process.pid)
        time.sleep(_IDLE_S)
        yield "An idle server's share of a core", f"{(cpu_s(server.process.pid) - before_s) / _IDLE_S:.2%}"


def _rate(classify: object, items: list) -> str:
    point = time_batches(lambda _: classify(items), np.zeros(1), 1, _TURN_S)
    return f"{len(items) * point.frames_per_s:,.0f} frames/s"


def column(folder: Path, data: Path) -> dict[str, str]:
    bundle = Bundle.open(folder)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["VEDETTE_CACHE"] = str(work / "cache")
        frames = prepare(bundle, data, work)
        sizes = {"Frames": str(bundle.manifest.frame), "Few, and many": f"{len(frames):,} and {10 * len(frames):,}"}
        return sizes | dict([*commands(folder, work), *served(folder, work, frames)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="BUNDLE DATA")
    if len(paths := parser.parse_args().paths) % 2:
        parser.error("each BUNDLE needs its DATA")
    columns = [column(*pair) for pair in zip(paths[::2], paths[1::2], strict=True)]
    heading = ["", *(f"`{bundle.name}`" for bundle in paths[::2])]
    print(table(heading, [[title, *(each[title] for each in columns)] for title in columns[0]]))


if __name__ == "__main__":
    main()
