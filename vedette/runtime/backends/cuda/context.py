"""The CUDA context: which thread may use it, when it is current, and the order in which its contents are released."""

import functools
import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings
from numpy.typing import DTypeLike, NDArray
from pycuda import driver

from vedette.errors import BackendUnavailableError, EngineError
from vedette.runtime.backends.driver import driver_cuda_version, driver_fault

log = logging.getLogger(__name__)


class CudaContext:
    """The first GPU's primary context, which TensorRT and PyTorch use too.

    It is current only inside `with context:`, where PyCUDA's errors become EngineError. So backends on one thread may
    close in any order, and PyCUDA, which aborts a process that exits with a context pushed, never has cause to.
    """

    def __init__(self) -> None:
        if fault := driver_fault():
            raise BackendUnavailableError(f"{fault}; see `vedette doctor`")
        try:
            driver.init()
            gpu = driver.Device(0)
            self.compute_capability: tuple[int, int] = gpu.compute_capability()
            self.shares_host_memory = bool(gpu.get_attribute(driver.device_attribute.INTEGRATED))
            self.description = "{} (sm_{}{}, {} SMs, CUDA {}.{} driver)".format(
                gpu.name(),
                *self.compute_capability,
                gpu.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT),
                *driver_cuda_version(),
            )
            _start_for_process()
            self._context = gpu.retain_primary_context()
        except (driver.Error, EngineError, RuntimeError) as error:
            raise BackendUnavailableError(f"CUDA did not start ({error}); see `vedette doctor`") from error
        self._owner, self._process_id = threading.current_thread(), os.getpid()
        self._releases = ExitStack()
        self._closed = False

    def __enter__(self) -> None:
        if self._closed:
            raise EngineError("the GPU backend is closed; load the bundle again")
        if threading.current_thread() is not self._owner:
            raise EngineError(f"the GPU backend belongs to thread {self._owner.name}; load the bundle where it is used")
        try:
            self._context.push()
        except driver.Error as error:
            raise _engine_error(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            driver.Context.pop()
        except driver.Error as pop_error:
            error = error or pop_error
        if isinstance(error, driver.Error):
            raise _engine_error(error) from error

    def on_close(self, release: Callable[..., object], *arguments: object) -> None:
        """Releases run last first, with the context current."""
        self._releases.callback(release, *arguments)

    def allocate(self, size_bytes: int) -> int:
        """The address of device memory that lasts until `close`. CUDA aligns it to the 256 bytes TensorRT needs."""
        allocation = driver.mem_alloc(max(1, int(size_bytes)))
        self.on_close(allocation.free)
        return int(allocation)

    def pin(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[NDArray[Any], int]:
        """Page-locked host memory, and the address at which the GPU sees it. `close` frees it, so hand out copies."""
        array = driver.pagelocked_empty(shape, np.dtype(dtype), mem_flags=driver.host_alloc_flags.DEVICEMAP)
        self.on_close(array.base.free)
        return array, int(array.base.get_device_pointer())

    def close(self, wait_for_work: Callable[[], None] | None = None) -> None:
        """Never raises: it also runs after a fault, which CUDA goes on reporting from every later call."""
        if self._closed or os.getpid() != self._process_id:  # a forked child may not call CUDA
            return
        self._closed = True
        if wait_for_work:
            self.on_close(wait_for_work)
        try:
            self._context.push()
            try:
                self._releases.close()
            finally:
                driver.Context.pop()
                self._context.detach()
                if threading.get_ident() == self._owner.ident:
                    call("cuCtxPopCurrent")  # detach pushes a primary context, releases it and leaves it pushed
                else:
                    call("cuDevicePrimaryCtxRelease", *call("cuDeviceGet", 0))  # here, detach only forgets it
        except (driver.Error, EngineError, RuntimeError) as error:
            log.warning("the GPU was not released cleanly: %s", error)


@functools.cache
def _start_for_process() -> None:
    """Keeps the primary context for good. Its last release would reset it under a TensorRT that is still loaded."""
    call("cuInit", 0)  # cuda-bindings finds the driver's functions for itself
    (gpu,) = call("cuDeviceGet", 0)
    if os.environ.get("VEDETTE_GPU_SPIN") == "1":  # a Jetson's default may sleep, and be slow to wake
        call("cuDevicePrimaryCtxSetFlags", gpu, bindings.CUctx_flags.CU_CTX_SCHED_SPIN.value)
    call("cuDevicePrimaryCtxRetain", gpu)


def call(function: str, *arguments: Any) -> list[Any]:
    """A driver function that PyCUDA lacks, through cuda-bindings."""
    status, *results = getattr(bindings, function)(*arguments)
    if status != bindings.CUresult.CUDA_SUCCESS:
        raise EngineError(f"{function} returned {status.name}")
    return results


def _engine_error(error: BaseException) -> EngineError:
    if isinstance(error, driver.MemoryError):
        return EngineError(f"the GPU is out of memory ({error}); lower the batch limit or stop other programs on it")
    return EngineError(f"CUDA failed ({error}); restart the process, and see `vedette doctor` if it fails again")
