"""A stand-in for the part of `torch.cuda` that Vedette uses. As on a GPU, a replay runs no Python of the network's."""

from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.runtime.backends.simulator import driver

_current_streams = []


class CUDAGraph:
    def __init__(self):
        self.calls = []

    def replay(self):
        calls = self.calls

        @torch.inference_mode()
        def run():
            fresh = {}

            def current(old):
                return list(map(current, old)) if isinstance(old, list) else fresh.get(id(old), old)

            for function, positional, named, result in calls:
                fresh[id(result)] = function(*map(current, positional), **named)

        driver.enqueue(_current_streams[-1].cuda_stream, run)


class _Recorder(TorchDispatchMode):
    def __init__(self, recording):
        super().__init__()
        self.recording = recording

    def __torch_dispatch__(self, function, types, positional=(), named=None):
        result = function(*positional, **(named or {}))
        assert isinstance(result, torch.Tensor), f"{function} would wait for the GPU during a capture"
        copies_from_host = function.overloadpacket in (torch.ops.aten.lift_fresh, torch.ops.aten.tensor)
        assert not copies_from_host, "a tensor made from host data cannot be captured"
        self.recording.calls.append((function, positional, named or {}, result))
        return result


@contextmanager
def stream(stream):
    _current_streams.append(stream)
    try:
        yield
    finally:
        _current_streams.pop()


def graph(cuda_graph, pool, stream, capture_error_mode):
    return _Recorder(cuda_graph)


def as_tensor(data, device):
    interface = data.__cuda_array_interface__
    return torch.from_numpy(driver.view(interface["data"][0], interface["shape"], interface["typestr"]))


def install(monkeypatch):
    torch.set_num_threads(1)  # the operations are too small to share
    replacements = {
        "is_available": lambda: True,
        "ExternalStream": lambda stream_ptr, device: SimpleNamespace(cuda_stream=stream_ptr),
        "graph_pool_handle": object,
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "stream": stream,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(torch, "as_tensor", as_tensor)
