"""Inference libraries behind one interface. Each builds engines from ONNX graphs and runs them."""

import importlib
from typing import NamedTuple

from vedette.errors import BackendUnavailableError, InputError
from vedette.runtime.backends.base import Backend, FrameShape, Precision
from vedette.runtime.backends.driver import gpu_present

_ANY_FRAME_SHAPE = 16, 16, 1


class Entry(NamedTuple):
    name: str
    module: str
    class_name: str
    on_gpu: bool
    precisions: tuple[Precision, ...]  # narrowest first
    remedy: str

    def backend_class(self) -> type[Backend]:
        try:
            return getattr(importlib.import_module(f"{__name__}.{self.module}"), self.class_name)
        except ImportError as error:
            raise BackendUnavailableError(f"the {self.name} backend cannot load ({error}); {self.remedy}") from error

    def open(self, frame_shape: FrameShape, max_batch: int) -> Backend:
        return self.backend_class()(frame_shape, max_batch)


FASTEST_FIRST = (
    Entry("tensorrt", "tensorrt.backend", "TensorRtBackend", True, ("int8", "fp16", "fp32"), "see `vedette doctor`"),
    Entry("torch", "cuda.torch", "TorchCudaBackend", True, ("fp16", "fp32"), "see `vedette doctor`"),
    Entry("openvino", "openvino", "OpenVinoBackend", False, ("int8", "fp32"), "pip install openvino"),
    Entry("onnxruntime", "onnxruntime", "OnnxRuntimeBackend", False, ("int8", "fp32"), "pip install onnxruntime"),
    Entry("torch", "torch", "TorchBackend", False, ("fp32",), "install Vedette's [train] extra"),
)


def candidates(name: str | None, precision: Precision | None) -> list[tuple[Entry, Precision]]:
    """What to try, in order. None leaves that choice open."""
    named = [entry for entry in FASTEST_FIRST if name in (None, entry.name)]
    if not named:
        known = ", ".join(dict.fromkeys(entry.name for entry in FASTEST_FIRST))
        raise InputError(f"got backend {name!r}; expected one of {known}")
    usable = [entry for entry in named if not entry.on_gpu or gpu_present()]
    if not usable:
        raise BackendUnavailableError(f"the {name} backend needs an NVIDIA GPU and found none; see `vedette doctor`")
    offered = [(entry, each) for entry in usable for each in entry.precisions]
    attempts = [(entry, each) for entry, each in offered if precision in (None, each)]
    if not attempts:
        known = " or ".join(dict.fromkeys(each for _, each in offered))
        raise InputError(f"got precision {precision!r}; {name or 'this machine'} runs {known}")
    return attempts


def first_usable(name: str | None = None) -> type[Backend]:
    """The fastest FP32 backend that opens here, for graphs that are run once and are no part of a cascade."""
    failures = []
    for entry, _ in candidates(name, "fp32"):
        try:
            entry.open(_ANY_FRAME_SHAPE, 1).close()
            return entry.backend_class()
        except BackendUnavailableError as error:
            failures.append(str(error))
    raise BackendUnavailableError("; and ".join(failures))
