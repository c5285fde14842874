"""OpenVINO on the CPU."""

# ruff: noqa: E402
import sys

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # if importable, it reports the import below

import openvino

from vedette.errors import EngineError
from vedette.runtime.backends import cpu
from vedette.runtime.backends.base import Backend, Engine, FrameShape, Int8Style


class OpenVinoBackend(Backend):
    int8_style = Int8Style(unsigned=True, every_output=False, weight_limit=cpu.int8_weight_limit())
    device = cpu.CpuDevice()

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        super().__init__(frame_shape, max_batch)
        self._core = openvino.Core()
        self._settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": cpu.thread_count(),
            "INFERENCE_PRECISION_HINT": "f32",  # or it quietly picks bfloat16 where the CPU has it
            "ENABLE_CPU_PINNING": False,
        }

    def identity(self) -> str:
        return f"OpenVINO {openvino.__version__} on {cpu.description()}, {cpu.thread_count()} threads"

    def compile(self, graph: bytes) -> bytes:
        try:
            compiled = self._core.compile_model(self._core.read_model(graph), "CPU", self._settings)
            return bytes(compiled.export_model().getvalue())
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot compile the graph: {error}") from error

    def load(self, compiled: bytes) -> Engine:
        try:
            request = self._core.import_model(compiled, "CPU", self._settings).create_infer_request()
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load the engine: {error}") from error
        return lambda frames: request.infer(frames, share_inputs=True, share_outputs=True).to_tuple()
