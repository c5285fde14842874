"""A bundle's networks as others would run them: one OpenVINO model each, and OpenCV's filters for SSIM."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from bench.ssim import opencv_job
from vedette.cores import thread_count
from vedette.images import Pixels
from vedette.runtime.backends.openvino import openvino
from vedette.runtime.cascade.fusion import Fused, scores_of, summarise
from vedette.runtime.cascade.outcome import passes
from vedette.storage import cache_folder

Labels = NDArray[np.intp]  # -1 for a rejected frame
Runner = Callable[[Pixels], Any]


class Design(msgspec.Struct, frozen=True):
    """One pipeline that a user might build. Networks are the paths of their models."""

    precision: str
    guards: tuple[str, ...]  # the autoencoder and the gate, or neither
    members: tuple[str, ...]
    thresholds: dict[str, float] | None  # without any, the one network is a backbone, and only gives features

    def __str__(self) -> str:
        if self.thresholds is None:
            return f"The backbone alone, {self.precision}"
        count = len(self.members)
        return f"{count} member{'s' * (count > 1)}, {'guards' if self.guards else 'no guards'}, {self.precision}"


class Tuning(NamedTuple):
    """How one batch is spread over the cores. Every model is compiled for `chunk` frames."""

    chunk: int
    workers: int = 1  # Python threads, each with its part of the batch
    streams: int = 1  # chunks that OpenVINO runs side by side
    threads: int = 1  # OpenVINO's, for each worker

    def __str__(self) -> str:
        kind = "workers" if self.workers > 1 else "streams" if self.streams > 1 else "threads"
        return f"chunks of {self.chunk} on {getattr(self, kind)} {kind}"


def tunings(chunks: Sequence[int], batch: int) -> list[Tuning]:
    cores = thread_count()
    side_by_side = [size for size in chunks if size * cores <= batch]
    return [
        *(Tuning(size, workers=cores) for size in side_by_side),
        *(Tuning(size, streams=cores, threads=cores) for size in side_by_side),
        Tuning(min(batch, max(chunks)), threads=cores),
    ]


@cache
def core() -> Any:
    made = openvino.Core()
    made.set_property({"CACHE_DIR": str(cache_folder("peers"))})
    return made


class Network:
    def __init__(self, path: str, tuning: Tuning) -> None:
        model = core().read_model(Path(path))
        model.reshape([tuning.chunk, *list(model.input(0).partial_shape)[1:]])
        settings = {"INFERENCE_NUM_THREADS": tuning.threads, "NUM_STREAMS": tuning.streams}
        settings |= {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._model, self._tuning = core().compile_model(model, "CPU", settings), tuning
        self._requests: list[Any] = []
        self._buffers: list[NDArray[Any]] = []

    def __call__(self, frames: Pixels) -> list[NDArray[Any]]:
        """The outputs last until the next call."""
        chunks = -(-len(frames) // self._tuning.chunk)
        if chunks > len(self._requests):
            self._bind(chunks)
        self._buffers[0][: len(frames)] = frames
        requests = self._requests[:chunks]
        if self._tuning.streams > 1 and chunks > 1:
            for request in requests:
                request.start_async()
            for request in reversed(requests):
                request.wait()
        else:
            for request in requests:
                request.infer(share_outputs=True)
        return [buffer[: len(frames)] for buffer in self._buffers[1:]]

    def _bind(self, chunks: int) -> None:
        size, ports = self._tuning.chunk, [self._model.input(0), *self._model.outputs]
        self._buffers = [np.zeros((chunks * size, *port.shape[1:]), port.element_type.to_dtype()) for port in ports]
        self._requests = [self._model.create_infer_request() for _ in range(chunks)]
        for index, request in enumerate(self._requests):
            for port, buffer in zip(ports, self._buffers, strict=True):
                request.set_tensor(port, openvino.Tensor(buffer[index * size :][:size], shared_memory=True))


@cache
def network(path: str, tuning: Tuning, worker: int = 0) -> Network:
    return Network(path, tuning)


def similarity(pair: Sequence[Pixels]) -> NDArray[np.float64]:
    """Padded, since OpenCV's filters take small frames in stacks that divide the batch."""
    count = len(pair[0])
    padded = (np.resize(each, (count + -count % 8, *each.shape[1:])) if count % 8 else each for each in pair)
    return np.array(opencv_job(*padded)()[:count])


def verdicts(votes: Sequence[Sequence[NDArray[Any]]]) -> tuple[Labels, dict[str, NDArray[np.float64]]]:
    """Labels and scores, from each member's outputs."""
    labels, statistics = summarise(Fused(*(sum(column) / len(column) for column in zip(*votes, strict=True))))
    return labels, scores_of(statistics)


def _pipeline(design: Design, tuning: Tuning, worker: int) -> Runner:
    """Every step skips the frames that the one before it rejected."""
    guards, members = ([network(path, tuning, worker) for path in paths] for paths in (design.guards, design.members))
    if (least := design.thresholds) is None:
        return lambda frames: members[0](frames)[0]
    of_members = {check: least[check] for check in least if check not in ("ssim", "gate")}

    def run(frames: Pixels) -> Labels:
        answers, rows = np.full(len(frames), -1), np.arange(len(frames))
        if guards:
            rows = rows[similarity(guards[0](frames)) >= least["ssim"]]
            rows = rows[guards[1](frames[rows])[0] >= least["gate"]] if len(rows) else rows
            frames = frames[rows]
        if len(rows):
            labels, scores = verdicts([member(frames) for member in members])
            answers[rows] = np.where(passes(scores, of_members), labels, -1)
        return answers

    return run


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count())


def runner(design: Design, tuning: Tuning) -> Runner:
    """Like Vedette's `classify`, it is given one batch and returns when all of it is decided."""
    own, *others = (_pipeline(design, tuning, worker) for worker in range(tuning.workers))

    def run(frames: Pixels) -> Any:
        first, *rest = np.array_split(frames, tuning.workers)
        begun = [_helpers().submit(other, part) for other, part in zip(others, rest, strict=True)]
        return np.concatenate([own(first), *(each.result() for each in begun)])

    return run if others else own
