"""PyTorch on an NVIDIA GPU, for machines without TensorRT. It shares that backend's buffers, stream and kernels."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace

import onnx
import torch

from vedette.errors import BackendUnavailableError, EngineError
from vedette.runtime.backends.base import Engine, FrameShape
from vedette.runtime.backends.cuda.backend import CudaBackend
from vedette.runtime.backends.cuda.device import CudaTensor
from vedette.runtime.backends.onnx_input import input_row
from vedette.runtime.backends.torch_graph import TorchGraph

# Some releases of PyTorch keep one capture state for the process, and refuse to replay on any thread during a capture.
# Re-entrant, because the garbage collector may close a dropped backend while it is held.
_graph_lock = threading.RLock()


class TorchCudaBackend(CudaBackend):
    members_per_group = 32  # branches would launch their kernels one after another

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        if not torch.cuda.is_available():
            raise BackendUnavailableError(f"PyTorch {torch.__version__} cannot use the GPU; install a CUDA build of it")
        super().__init__(frame_shape, max_batch)
        self._stream = torch.cuda.ExternalStream(self.device.stream.handle, device=0)
        self._pool = torch.cuda.graph_pool_handle()  # graphs take turns and copy their results out, so they can share
        self._recordings: list[torch.cuda.CUDAGraph] = []
        self._networks: list[TorchGraph] = []  # a recording does not keep the weights that it reads alive
        self.device.context.on_close(_release, self._recordings, self._networks)

    def identity(self) -> str:
        return f"PyTorch {torch.__version__} on {self.device.context.description}"

    def load(self, compiled: bytes) -> Engine:
        exact_convolutions = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
        with self.device.context, self._on_stream(), exact_convolutions:
            graph = onnx.load_model_from_string(compiled).graph
            source = self.device.engine_input(*input_row(graph))
            frames = as_torch(source)
            network = TorchGraph(graph, frames.device)
            self._networks.append(network)
            samples = [result[0].cpu().numpy() for result in network(frames[:1])]
            outputs = [
                self.device.output_buffer(output.name, sample.shape, sample.dtype)
                for output, sample in zip(graph.output, samples, strict=True)
            ]
            targets = [as_torch(output) for output in outputs]
            # Largest first, so that the smaller graphs fit in the memory it leaves in the pool.
            indices = {size: self._record(network, frames[:size], targets) for size in reversed(self.buckets)}

        def launch(size: int) -> None:
            self._replay(indices[size])
            self.device.send_back(outputs, size)

        return self._engine(source, [functools.partial(launch, size) for size in self.buckets], outputs)

    def _record(self, network: TorchGraph, frames: torch.Tensor, targets: Sequence[torch.Tensor]) -> int:
        def run() -> None:
            for target, result in zip(targets, network(frames), strict=True):
                target[: len(frames)].copy_(result)

        run()  # cuDNN picks its algorithms on the first run, which cannot be captured
        recording = torch.cuda.CUDAGraph()
        capture = torch.cuda.graph(recording, pool=self._pool, stream=self._stream, capture_error_mode="thread_local")
        with _graph_lock, capture:
            run()
        self._recordings.append(recording)
        return len(self._recordings) - 1

    def _replay(self, index: int) -> None:
        with _graph_lock, self._on_stream():
            self._recordings[index].replay()

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        try:
            with torch.cuda.stream(self._stream):
                yield
        except RuntimeError as error:
            raise EngineError(f"PyTorch failed on the GPU: {error}") from error


def _release(recordings: list[torch.cuda.CUDAGraph], networks: list[TorchGraph]) -> None:
    with _graph_lock:
        recordings.clear()
        networks.clear()
        torch.cuda.empty_cache()


def as_torch(tensor: CudaTensor) -> torch.Tensor:
    """A view of the same memory."""
    interface = {"shape": tensor.shape, "typestr": tensor.dtype.str, "data": (tensor.address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda:0")
