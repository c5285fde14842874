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
from vedette.cores import thread_count
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.training.recipe import Recipe

log = logging.getLogger(__name__)

Decide = Callable[[Pixels], Labels]
_BATCHES = 32, 128, 256
_TUNING_S = 0.2
_SCORED_FRAMES = 2000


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
        count = self.batch * len(self.workers)
        return time_batches(self, frames, count, seconds).frames_per_s


def as_user(cascade: Cascade) -> Decide:
    """Through the public call, so that making the decisions is timed too."""
    index = {name: label for label, name in enumerate(cascade.bundle.manifest.classes)} | {None: -1}
    return lambda frames: np.array([index[decision.label] for decision in cascade.classify(frames)])


class Contenders:
    """The hand-tuned pipeline in every setting that an expert would try."""

    def __init__(self, bundle: Bundle) -> None:
        cores = thread_count()
        self.for_throughput: list[Side] = []
        self.for_latency: list[Side] = []
        for library in ("OpenVINO", "ONNX Runtime"):
            single, threaded = Tuning(library, 1), Tuning(library, cores)
            layouts, lone = [(single, cores), (threaded, 1)], [single, threaded]
            if library == "OpenVINO":
                layouts += [(single._replace(chunk=chunk), cores) for chunk in (8, 32)]
                lone = [each._replace(chunk=1) for each in (*lone, single._replace(overlapped=True))]
            for tuning, copies in layouts:
                workers: list[Decide] = [pipelines.hand_tuned(bundle, tuning) for _ in range(copies)]
                title = f"{tuning}, {copies} at once" if copies > 1 else str(tuning)
                self.for_throughput += [Side(f"Hand-tuned ({title}, batch {size})", workers, size) for size in _BATCHES]
            self.for_latency += [Side(f"Hand-tuned ({each})", [pipelines.hand_tuned(bundle, each)], 1) for each in lone]

    def best(self, frames: Pixels) -> tuple[Side, Side]:
        """For throughput and for one frame's latency, on these frames. The leaders are timed again, for longer."""

        def winner(sides: list[Side], cost: Callable[[Side, float], float]) -> Side:
            leaders = sorted(sides, key=lambda side: cost(side, _TUNING_S))[:3]
            return min(leaders, key=lambda side: cost(side, 3 * _TUNING_S))

        return (
            winner(self.for_throughput, lambda side, seconds: -side.frames_per_s(frames, seconds)),
            winner(self.for_latency, lambda side, seconds: time_batches(side.workers[0], frames, 1, seconds).median_ms),
        )


def throughputs(sides: list[Side], work: Workload, rounds: int, turn_s: float) -> list[tuple[float, Labels]]:
    """Each side's median frames/s, and its answers. Every turn is a prefix of the same shuffled frames."""
    counts = [
        max(side.batch * len(side.workers), int(turn_s * side.frames_per_s(work.frames, _TUNING_S))) for side in sides
    ]
    speeds: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, count, record in zip(sides, counts, speeds, strict=True):
            frames = np.resize(work.frames, (count, *work.frames.shape[1:]))
            start_s = time.perf_counter()
            side(frames)
            record.append(count / (time.perf_counter() - start_s))
    scored = work.frames[:_SCORED_FRAMES]
    return [(statistics.median(record), side(scored)) for side, record in zip(sides, speeds, strict=True)]


def compare(folder: Path, recipe: Recipe, workloads: dict[str, Workload], rounds: int, turn_s: float) -> str:
    bundle = Bundle.open(folder)
    early, whole = (as_user(vedette.load(folder, early_exit=on)) for on in (True, False))
    eager = Side("Eager PyTorch with scikit-image, batch 32", [pipelines.eager(bundle, recipe)], 32)
    ours = [
        Side("Vedette, no early exit, batch 32", [whole], 32),
        Side("Vedette, no early exit", [whole], 1024),
        Side("Vedette, batch 32", [early], 32),
        Side("Vedette", [early], 1024),
    ]
    contenders = Contenders(bundle)
    rows, latency_rows = [], []
    for name, work in workloads.items():
        log.info("tuning the peer, then timing: %s", name)
        tuned, tuned_alone = contenders.best(work.frames)
        sides = [eager, tuned, *ours]
        results = throughputs(sides, work, rounds, turn_s)
        for side, (speed, answers) in zip(sides, results, strict=True):
            ratios = (f"{speed / results[peer][0]:.2f}×" for peer in (0, 1))
            rows.append([f"{name}: {side.title}", f"{speed:,.0f}", *ratios, *work.quality(answers)])
        lone = tuned_alone.workers[0], whole, early
        turns = [[time_batches(decide, work.frames, 1, turn_s / 3).median_ms for decide in lone] for _ in range(rounds)]
        peer_ms, *our_ms = np.median(turns, axis=0)
        ratios = (f"{ms:.2f} ({peer_ms / ms:.2f}×)" for ms in our_ms)
        latency_rows.append([f"{name}: {tuned_alone.title}", f"{peer_ms:.2f}", *ratios])
    heading = ["Frames and side", "Frames/s", "To eager", "To hand-tuned", "Knowns kept", "Right", "Unknowns accepted"]
    latency_heading = ["Median ms at batch 1", "The peer", "Vedette, no early exit", "Vedette"]
    return f"{table(heading, rows)}\n{table(latency_heading, latency_rows)}"
