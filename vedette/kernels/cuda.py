"""Launches the CUDA kernels through PyCUDA."""

from typing import TYPE_CHECKING

from vedette.errors import EngineError
from vedette.kernels.geometry import KERNELS, BatchShape, Launch, gather_launches, ssim_launches, ssim_scratch_bytes
from vedette.kernels.nvrtc import cached_cubin, nvrtc_version

if TYPE_CHECKING:
    from pycuda.driver import Stream

__all__ = ["CudaKernels", "ssim_scratch_bytes"]


class CudaKernels:
    """Make, use and drop this with one context current. Buffers are device addresses, and sizes are Python ints.

    Launches allocate no device memory and do not synchronise, so a CUDA graph can capture them.
    """

    def __init__(self, compute_capability: tuple[int, int]) -> None:
        from pycuda import driver

        self._modules = []  # a function does not keep its module loaded
        self._functions = {}
        for file_name, kernels in KERNELS.items():
            cubin = cached_cubin(file_name, compute_capability)
            try:
                module = driver.module_from_buffer(cubin)
                self._modules.append(module)
                for kernel, parameters in kernels.items():
                    self._functions[kernel] = module.get_function(kernel).prepare(parameters)
            except driver.Error as error:
                major, minor = nvrtc_version()
                raise EngineError(
                    f"the CUDA driver refused {file_name} as compiled by NVRTC {major}.{minor} ({error}); "
                    "the newest NVRTC installed is the one used, so remove any that is newer than the driver's CUDA"
                ) from error

    def ssim(self, first: int, second: int, scores: int, scratch: int, shape: BatchShape, stream: "Stream") -> None:
        """One float32 for each pair of uint8 frames. `scratch` is `ssim_scratch_bytes(shape)` of any content."""
        self._enqueue(ssim_launches(first, second, scores, scratch, shape), stream)

    def gather(self, source: int, rows: int, target: int, row_count: int, row_bytes: int, stream: "Stream") -> None:
        """target[i] = source[rows[i]]. The rows are int32 and not checked, and the buffers must not overlap."""
        self._enqueue(gather_launches(source, rows, target, row_count, row_bytes), stream)

    def _enqueue(self, launches: list[Launch], stream: "Stream") -> None:
        for kernel, grid, block, arguments in launches:
            self._functions[kernel].prepared_async_call(grid, block, stream, *arguments)
