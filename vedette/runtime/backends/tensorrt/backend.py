"""TensorRT 10.3 and later, on PyCUDA."""

import hashlib

from vedette.runtime.backends.base import Engine, FrameShape
from vedette.runtime.backends.cuda.backend import CudaBackend
from vedette.runtime.backends.tensorrt.builder import INT8_STYLE, build_engine
from vedette.runtime.backends.tensorrt.engine import TensorRtEngine
from vedette.runtime.backends.tensorrt.library import load_library
from vedette.storage import cache_path


class TensorRtBackend(CudaBackend):
    int8_style = INT8_STYLE

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        self._library = load_library()
        super().__init__(frame_shape, max_batch)
        self._platform = f"TensorRT {self._library.trt.__version__} on {self.device.context.description}"

    def identity(self) -> str:
        return f"{self._platform}, for batches of {', '.join(map(str, self.buckets))}"

    def compile(self, graph: bytes) -> bytes:
        timing_cache = cache_path("tensorrt") / f"{hashlib.sha256(self._platform.encode()).hexdigest()[:32]}.timings"
        with self.device.context:
            return build_engine(self._library, graph, self.buckets, timing_cache)

    def load(self, compiled: bytes) -> Engine:
        with self.device.context:
            engine = TensorRtEngine(self._library, self.device, compiled, self.buckets)
        return self._engine(engine.input, engine.launches, engine.outputs)
