"""OpenVINO on the CPU.

Every graph is compiled for a few fixed sizes: one frame, a short chunk and a long one. With a dynamic batch, each
change of size costs more than scoring a frame does, and each new size keeps megabytes of generated code. A batch is cut
into chunks that run side by side, one on each core, which keeps a chunk in its core's cache and beats splitting every
layer. The short chunks are for what is left over, and for the few frames that an early exit passes on.
"""

# ruff: noqa: E402
import sys

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # if importable, it reports the import below

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np
import openvino
from numpy.typing import NDArray

from vedette.cores import thread_count
from vedette.errors import EngineError
from vedette.runtime.backends import cpu, forks
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS, Backend, Engine, FrameShape, Int8Style

_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",  # or it quietly picks bfloat16 where the CPU has it
    "ENABLE_CPU_PINNING": False,
}
_MOST_STREAMS = 4  # each has its own copy of the generated code
_SHORT_CHUNK, _LONG_CHUNK = 4, 16
# A graph's bytes times its pixels; a narrow member on 32×32 frames is 3e9. Above this, even one frame is worth several
# threads.
_LARGE_WORK = 2e10
_LONE_FRAME_COST = 1.3  # of its share of a full batch, where a frame is large enough to keep every core busy
_MOST_LONE_SMALL_FRAMES = 2  # each costs about half of a short chunk


class _Model(msgspec.Struct):
    blob: bytes
    settings: dict[str, Any]
    fills_cores: bool  # whether one frame does


class OpenVinoBackend(Backend):
    int8_style = Int8Style(unsigned=True, every_output=False, weight_limit=cpu.int8_weight_limit())
    members_per_group = 5  # wider groups fall out of the cache
    buckets = (1,)
    device = cpu.CpuDevice()

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        super().__init__(frame_shape, max_batch)
        self._core = openvino.Core()
        if forks.is_child():  # the last one to go joins the parent's threads, which crashes
            forks.never_destroy(self._core)

    def identity(self) -> str:
        return f"OpenVINO {openvino.__version__} on {cpu.description()}, {thread_count()} threads"

    def compile(self, graph: bytes) -> bytes:
        try:
            return msgspec.msgpack.encode(self._at_each_size(self._core.read_model(graph), len(graph)))
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot compile the graph: {error}") from error

    def _at_each_size(self, model: Any, graph_bytes: int) -> list[_Model]:
        row = list(model.input(0).partial_shape)[1:]
        pixels = self.frame_shape[0] * self.frame_shape[1] if len(row) > 1 else 1  # a head reads one vector
        is_large, threads = graph_bytes * pixels > _LARGE_WORK, thread_count()
        streams = min(threads, _MOST_STREAMS)
        fills_cores = is_large and pixels > SMALL_FRAME_PIXELS
        chunks = [max(1, min(_SHORT_CHUNK, self.max_batch // streams))] if self.max_batch > 1 else []
        chunks += [_LONG_CHUNK] if self.max_batch >= _LONG_CHUNK * streams and not fills_cores else []

        def compile_for(frames: int, threads: int, streams: int) -> _Model:
            settings = {**_SETTINGS, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
            model.reshape([frames, *row])
            blob = self._core.compile_model(model, "CPU", settings).export_model().getvalue()
            return _Model(blob, settings, fills_cores)

        # One after the other: from two threads at once, OpenVINO 2025.2's bindings abort the process.
        return [
            compile_for(1, threads if is_large else 1, 1),
            *(compile_for(each, threads, streams) for each in chunks),
        ]

    def load(self, compiled: bytes) -> Engine:
        models = msgspec.msgpack.decode(compiled, type=list[_Model])
        try:
            with ThreadPoolExecutor() as pool:
                loaded = list(pool.map(lambda each: self._core.import_model(each.blob, "CPU", each.settings), models))
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load the engine: {error}") from error
        return _ChunkedEngine(loaded, self.max_batch, models[-1])


class _ChunkedEngine:
    """Each request is bound, once, to its own rows of one input buffer and of the output buffers."""

    def __init__(self, models: Sequence[Any], max_batch: int, plan: _Model) -> None:
        self._models, self._plan = models, plan
        self._sizes = [model.input(0).shape[0] for model in models]
        self._frames, *self._outputs = (
            np.zeros((max_batch + _SHORT_CHUNK, *port.shape[1:]), port.element_type.to_dtype())
            for port in (models[0].input(0), *models[0].outputs)
        )
        self._bound: dict[tuple[int, int], Any] = {}
        self._schedules: dict[int, tuple[list[Any], list[Any]]] = {}

    def __call__(self, frames: NDArray[Any]) -> Sequence[NDArray[Any]]:
        count = len(frames)
        self._frames[:count] = frames
        try:
            on_streams, on_this_thread = self._schedules.get(count) or self._schedule(count)
            for request in on_streams:
                request.start_async()
            for request in reversed(on_streams):  # the last first, so that this thread wakes once
                request.wait()
            for request in on_this_thread:
                request.infer(share_outputs=True)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO failed to run an engine: {error}") from error
        return [output[:count] for output in self._outputs]

    def _schedule(self, count: int) -> tuple[list[Any], list[Any]]:
        """Long chunks for as many whole rounds as there are, of one for each stream. The rest goes in short chunks, or
        frame by frame where padding would cost more."""
        one_round = self._sizes[-1] * self._plan.settings["NUM_STREAMS"]
        in_rounds = count - count % one_round
        if self._plan.fills_cores:
            is_lone = (count - in_rounds) * _LONE_FRAME_COST <= one_round
        else:
            is_lone = count <= _MOST_LONE_SMALL_FRAMES
        chunks = [self._request(len(self._sizes) - 1, row) for row in range(0, in_rounds, self._sizes[-1])]
        lone = [self._request(0, row) for row in range(in_rounds, count) if is_lone]
        if not is_lone:
            chunks += [self._request(1, row) for row in range(in_rounds, count, self._sizes[1])]
        self._schedules[count] = ([], chunks + lone) if len(chunks) == 1 else (chunks, lone)
        return self._schedules[count]

    def _request(self, index: int, start: int) -> Any:
        if (index, start) not in self._bound:
            model, rows = self._models[index], slice(start, start + self._sizes[index])
            request = model.create_infer_request()
            for port, buffer in zip((model.input(0), *model.outputs), (self._frames, *self._outputs), strict=True):
                request.set_tensor(port, openvino.Tensor(buffer[rows], shared_memory=True))
            self._bound[index, start] = request
        return self._bound[index, start]
