"""Vedette against the eager and hand-tuned pipelines, in one process, taking turns."""

import logging
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vedette
from bench.markdown import table
from bench.peers import pipelines
from bench.peers.pipelines import Labels, Tuning
from vedette.benchmark.measure import time_batches
from vedette.bundle import Bundle
from vedette.images import Pixels
from vedette.runtime.backends.cpu import thread_count
from vedette.runtime.cascade import Cascade
from vedette.training.recipe import Recipe

log = logging.getLogger(__name__)

Decide = Callable[[Pixels], Labels]
_BATCHES = 16, 32, 64, 128, 256
_TUNING_S = 0.3


class Workload(NamedTuple):
    frames: Pixels
    truth: Labels  # -1 for unknowns

    def quality(self, answers: Labels) -> tuple[str, str, str]:
        """Knowns kept, those labelled right, and unknowns accepted, over the frames that were run."""
        truth, accepted = self.truth[: len(answers)], answers >= 0
        known = truth >= 0
        unknowns = f"{accepted[~known].mean():.2%}" if not known.all() else ""
        return f"{accepted[known].mean():.2%}", f"{(answers == truth)[known & accepted].mean():.2%}", unknowns


class Side(NamedTuple):
    """`workers` each take whole batches, on a thread of their own."""

    title: str
    workers: list[Decide]
    batch: int

    def __call__(self, frames: Pixels) -> Labels:
        def work(decide: Decide, part: Pixels) -> list[Labels]:
            return [decide(part[at : at + self.batch]) for at in range(0, len(part), self.batch)]

        with ThreadPoolExecutor(len(self.workers)) as pool:
            parts = pool.map(work, self.workers, np.array_split(frames, len(self.workers)))
            return np.concatenate([answers for part in parts for answers in part])

    def frames_per_s(self, frames: Pixels, seconds: float) -> float:
        count = 2 * self.batch * len(self.workers)
        return time_batches(self, frames, count, seconds).frames_per_s


def as_user(cascade: Cascade) -> Decide:
    """Through the public call, so that making the decisions is timed too."""
    index = {name: label for label, name in enumerate(cascade.bundle.manifest.classes)} | {None: -1}
    return lambda frames: np.array([index[decision.label] for decision in cascade.classify(frames)])


def tune(bundle: Bundle, frames: Pixels) -> tuple[Side, Side, Tuning]:
    """The hand-tuned pipeline's best settings for throughput and for one frame's latency, found on this machine."""
    cores = thread_count()
    for_throughput, for_latency = [], []
    for library in ("OpenVINO", "ONNX Runtime"):
        single, threaded = Tuning(library, 1), Tuning(library, cores)
        layouts = [(single, cores), (threaded, 1)] + [(single._replace(overlapped=True), 1)] * (library == "OpenVINO")
        for tuning, copies in layouts:
            workers: list[Decide] = [pipelines.hand_tuned(bundle, tuning) for _ in range(copies)]
            title = f"{tuning}, {copies} at once" if copies > 1 else str(tuning)
            sides = [Side(f"Hand-tuned ({title}, batch {batch})", workers, batch) for batch in _BATCHES]
            speed, side = max((side.frames_per_s(frames, _TUNING_S), side) for side in sides)
            for_throughput.append((speed, side, tuning))
            lone = tuning._replace(fixed_batch=library == "OpenVINO")
            decide = pipelines.hand_tuned(bundle, lone) if lone != tuning else workers[0]
            median_ms = time_batches(decide, frames, 1, _TUNING_S).median_ms
            for_latency.append((median_ms, Side(f"Hand-tuned ({lone})", [decide], 1)))
            log.info("%s: %.0f frames/s; alone %.2f ms", side.title, speed, median_ms)
    _, fastest, tuning = max(for_throughput)
    return fastest, min(for_latency)[1], tuning


def throughputs(sides: list[Side], work: Workload, rounds: int, turn_s: float) -> list[tuple[float, Labels]]:
    """Each side's median frames/s, and its answers. Every turn is a prefix of the same shuffled frames."""
    counts = [max(4 * side.batch, int(turn_s * side.frames_per_s(work.frames, _TUNING_S))) for side in sides]
    speeds: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, count, record in zip(sides, counts, speeds, strict=True):
            frames = np.resize(work.frames, (count, *work.frames.shape[1:]))
            start_s = time.perf_counter()
            side(frames)
            record.append(count / (time.perf_counter() - start_s))
    scored = work.frames[: max(1000, 5 * min(counts))]
    return [(statistics.median(record), side(scored)) for side, record in zip(sides, speeds, strict=True)]


def compare(
    folder: Path, recipe: Recipe, workloads: dict[str, Workload], rounds: int, turn_s: float
) -> tuple[str, Tuning]:
    bundle = Bundle.open(folder)
    early, whole = (as_user(vedette.load(folder, early_exit=on)) for on in (True, False))
    tuned, tuned_alone, tuning = tune(bundle, next(iter(workloads.values())).frames)
    sides = [
        Side("Eager PyTorch with scikit-image, batch 32", [pipelines.eager(bundle, recipe)], 32),
        tuned,
        Side("Vedette, no early exit", [whole], 1024),
        Side("Vedette, batch 32", [early], 32),
        Side("Vedette", [early], 1024),
    ]
    rows, latency_rows = [], []
    for name, work in workloads.items():
        results = throughputs(sides, work, rounds, turn_s)
        for side, (speed, answers) in zip(sides, results, strict=True):
            ratios = (f"{speed / results[peer][0]:.2f}×" for peer in (0, 1))
            rows.append([f"{name}: {side.title}", f"{speed:,.0f}", *ratios, *work.quality(answers)])
        lone = tuned_alone.workers[0], whole, early
        turns = [[time_batches(decide, work.frames, 1, turn_s / 3).median_ms for decide in lone] for _ in range(rounds)]
        peer_ms, whole_ms, early_ms = np.median(turns, axis=0)
        latency_rows.append(
            [name, f"{peer_ms:.2f}", *(f"{ms:.2f} ({peer_ms / ms:.2f}×)" for ms in (whole_ms, early_ms))]
        )
    heading = ["Frames and side", "Frames/s", "To eager", "To hand-tuned", "Knowns kept", "Right", "Unknowns accepted"]
    latency_heading = ["Median ms at batch 1", tuned_alone.title, "Vedette, no early exit", "Vedette"]
    return f"{table(heading, rows)}\n{table(latency_heading, latency_rows)}", tuning
