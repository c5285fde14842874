"""PyTorch on the CPU. It runs the same ONNX graphs as the other backends, one operator at a time."""

import onnx
import torch

from vedette.runtime.backends import cpu, forks
from vedette.runtime.backends.base import Backend, Engine
from vedette.runtime.backends.torch_graph import TorchGraph


class TorchBackend(Backend):
    device = cpu.CpuDevice()

    def identity(self) -> str:
        return f"PyTorch {torch.__version__} on {cpu.description()}"

    def load(self, compiled: bytes) -> Engine:
        if forks.is_child():  # OpenMP would wait for threads that stayed behind
            torch.set_num_threads(1)
        graph = TorchGraph(onnx.load_model_from_string(compiled).graph, torch.device("cpu"))
        return lambda frames: [output.contiguous().numpy() for output in graph(torch.tensor(frames))]
