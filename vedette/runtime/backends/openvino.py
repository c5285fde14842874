"""OpenVINO on the CPU.

Every graph is compiled for two fixed sizes: one frame, and a small chunk. With a dynamic batch, each change of size
costs more than scoring a frame does, and each new size keeps megabytes of generated code. A batch is cut into chunks
that run side by side, one on each core, which keeps a chunk in its core's cache and beats splitting every layer.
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
# A graph's bytes times its pixels; a narrow member on 32×32 frames is 3e9. Above this, the weights do not stay in
# cache, so a chunk has to be longer to pay for fetching them, and even one frame is worth several threads.
_LARGE_WORK = 2e10
_LONE_FRAME_COST = 1.3  # of its share of a full batch, where a frame is large enough to keep every core busy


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
            return msgspec.msgpack.encode(self._at_both_sizes(self._core.read_model(graph), len(graph)))
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot compile the graph: {error}") from error

    def _at_both_sizes(self, model: Any, graph_bytes: int) -> list[_Model]:
        row = list(model.input(0).partial_shape)[1:]
        pixels = self.frame_shape[0] * self.frame_shape[1] if len(row) > 1 else 1  # a head reads one vector
        is_large, threads = graph_bytes * pixels > _LARGE_WORK, thread_count()
        streams = min(threads, _MOST_STREAMS)
        chunk = max(1, min(16 if is_large else 8, self.max_batch // streams))

        def compile_for(frames: int, threads: int, streams: int) -> _Model:
            settings = {**_SETTINGS, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
            model.reshape([frames, *row])
            blob = self._core.compile_model(model, "CPU", settings).export_model().getvalue()
            return _Model(blob, settings, is_large and pixels > SMALL_FRAME_PIXELS)

        sizes = (1, threads if is_large else 1, 1), (chunk, threads, streams)
        # One after the other: from two threads at once, OpenVINO 2025.2's bindings abort the process.
        return [compile_for(*size) for size in sizes[: self.max_batch]]

    def load(self, compiled: bytes) -> Engine:
        models = msgspec.msgpack.decode(compiled, type=list[_Model])
        try:
            with ThreadPoolExecutor() as pool:
                loaded = list(pool.map(lambda each: self._core.import_model(each.blob, "CPU", each.settings), models))
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load the engine: {error}") from error
        return _ChunkedEngine(loaded[0], loaded[-1], self.max_batch, models[-1])


class _ChunkedEngine:
    """Each request is bound, once, to its own rows of one input buffer and of the output buffers."""

    def __init__(self, single: Any, chunked: Any, max_batch: int, plan: _Model) -> None:
        self._chunk = chunk = chunked.input(0).shape[0]
        rows = -(-max_batch // chunk) * chunk
        ports = chunked.input(0), *chunked.outputs
        self._frames, *self._outputs = (
            np.zeros((rows, *port.shape[1:]), port.element_type.to_dtype()) for port in ports
        )
        self._chunk_requests = [self._bind(chunked, start, chunk) for start in range(0, rows, chunk)]
        # What is left after whole rounds, of one chunk for each stream, runs frame by frame if padding costs more. A
        # small frame costs two or three times its share of a chunk, so for those only a few are quicker.
        self._round = chunk * plan.settings["NUM_STREAMS"] if plan.fills_cores else rows + 1
        self._most_lone = int(self._round / _LONE_FRAME_COST) if plan.fills_cores else (chunk + 4) // 3
        lone_rows = range(rows if plan.fills_cores else self._most_lone)
        self._single_requests = [self._bind(single, row, 1) for row in lone_rows]

    def _bind(self, model: Any, start: int, count: int) -> Any:
        request = model.create_infer_request()
        for port, buffer in zip((model.input(0), *model.outputs), (self._frames, *self._outputs), strict=True):
            request.set_tensor(port, openvino.Tensor(buffer[start : start + count], shared_memory=True))
        return request

    def __call__(self, frames: NDArray[Any]) -> Sequence[NDArray[Any]]:
        count = len(frames)
        self._frames[:count] = frames
        rest = count % self._round
        chunked = count - rest if rest <= self._most_lone else count
        requests = self._chunk_requests[: -(-chunked // self._chunk)]
        try:
            if len(requests) == 1:
                requests[0].infer(share_outputs=True)
            else:
                for request in requests:
                    request.start_async()
                for request in reversed(requests):  # the last first, so that this thread wakes once
                    request.wait()
            for request in self._single_requests[chunked:count]:
                request.infer(share_outputs=True)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO failed to run an engine: {error}") from error
        return [output[:count] for output in self._outputs]
