"""A deserialised TensorRT engine, with an optimisation profile, an execution context and a CUDA graph per bucket."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

from vedette.errors import EngineError
from vedette.runtime.backends.cuda import graph as cuda_graph
from vedette.runtime.backends.cuda.backend import Launch
from vedette.runtime.backends.cuda.device import CudaDevice, CudaTensor
from vedette.runtime.backends.tensorrt.builder import unpack
from vedette.runtime.backends.tensorrt.library import Library

log = logging.getLogger(__name__)


class TensorRtEngine:
    """Make it with the device's context current. No shape or address changes afterwards, which would void a graph."""

    def __init__(self, library: Library, device: CudaDevice, compiled: bytes, buckets: Sequence[int]) -> None:
        self._trt, self._checked, self._device = library.trt, library.checked, device
        self._contexts: list[Any] = []  # never held in a local, which a traceback would keep alive past `_release`
        self._engine: Any = None
        self._runtime: Any = None
        device.context.on_close(self._release)
        try:
            self._runtime = self._trt.Runtime(library.logger)
        except TypeError:  # how the bindings report a null from TensorRT
            self._checked(None, "start its runtime")
        ports, serialised = unpack(compiled)
        self._engine = self._checked(self._runtime.deserialize_cuda_engine(serialised), "load the engine")

        self._input_name, names = ports.input_name, ports.output_names
        self.input = device.engine_input(ports.input_row_shape, self._dtype(self._input_name))
        for profile, bucket in enumerate(buckets):
            self._add_context(profile, bucket)
        self.outputs = [self._output_buffer(name) for name in names]
        self._bind(dict(zip([self._input_name, *names], [self.input, *self.outputs], strict=True)))
        self.launches = [self._prepare(profile, bucket) for profile, bucket in enumerate(buckets)]

    def _add_context(self, profile: int, bucket: int) -> None:
        strategy = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._contexts.append(self._checked(self._engine.create_execution_context(strategy), "create a context"))
        try:
            selected = self._contexts[profile].set_optimization_profile_async(profile, self._device.stream.handle)
        except RuntimeError:
            selected = False
        self._checked(selected, f"select the profile for batches of {bucket}")
        self._device.stream.synchronize()  # selecting a profile may queue copies
        shape = self.input.first(bucket).shape
        self._checked(self._contexts[profile].set_input_shape(self._input_name, shape), f"take frames of {shape}")

    def _output_buffer(self, name: str) -> CudaTensor:
        shape = tuple(self._contexts[-1].get_tensor_shape(name))
        if shape[:1] != (self._device.max_batch,) or min(shape) < 1:
            raise EngineError(f"the output `{name}` has shape {shape}; expected a row of fixed size for each frame")
        return self._device.output_buffer(name, shape[1:], self._dtype(name))

    def _dtype(self, name: str) -> Any:
        return self._trt.nptype(self._engine.get_tensor_dtype(name))

    def _bind(self, tensors: dict[str, CudaTensor]) -> None:
        """The contexts take turns on one stream, so they share the buffers and the scratch memory."""
        scratch_bytes = self._engine.device_memory_size_v2
        scratch = self._device.context.allocate(scratch_bytes)
        for profile in range(len(self._contexts)):
            self._contexts[profile].set_device_memory(scratch, scratch_bytes)
            for name, tensor in tensors.items():
                self._checked(self._contexts[profile].set_tensor_address(name, tensor.address), f"bind `{name}`")

    def _prepare(self, profile: int, bucket: int) -> Launch:
        enqueue = functools.partial(self._enqueue, profile, bucket)
        enqueue()  # the first run finishes setting the context up, in ways that cannot be captured
        self._device.stream.synchronize()
        try:
            return cuda_graph.capture(self._device.context, self._device.stream.handle, enqueue)
        except EngineError as error:
            log.warning("batches of %d will run without a CUDA graph, which is slower: %s", bucket, error)
            return enqueue

    def _enqueue(self, profile: int, bucket: int) -> None:
        self._checked(self._contexts[profile].execute_async_v3(self._device.stream.handle), f"run a batch of {bucket}")
        self._device.send_back(self.outputs, bucket)

    def _release(self) -> None:
        self._contexts.clear()  # TensorRT requires this order
        self._engine = None
        self._runtime = None
