"""Batches on an NVIDIA GPU. Every buffer is allocated once, and the host waits only when it needs a result."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pycuda import driver

from vedette.errors import EngineError
from vedette.kernels.cuda import CudaKernels, ssim_scratch_bytes
from vedette.runtime.backends.base import FEATURES, FrameShape, Later
from vedette.runtime.backends.cuda.context import CudaContext

_NON_BLOCKING = 1  # a stream that does not wait for other libraries' work on the default stream

_RowKind = tuple[tuple[int, ...], np.dtype[Any]]


class CudaTensor(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    host: NDArray[Any] | None = None  # its pinned copy, complete once the queued work is
    upload_slot: int | None = None  # set if it arrives on the copy stream

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def first(self, count: int) -> "CudaTensor":
        if not 1 <= count <= self.shape[0]:
            raise EngineError(f"got a batch of {count}; expected 1 to {self.shape[0]}")
        host = None if self.host is None else self.host[:count]
        return CudaTensor(self.address, (count, *self.shape[1:]), self.dtype, host, self.upload_slot)


class CudaDevice:
    """The methods of `Device` serve the cascade. Engines call the rest, inside `with context:`."""

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        self.context = CudaContext()
        self.max_batch = max_batch
        self._in_use: set[int] = set()  # the addresses that work queued since the last wait touches
        self._chores: deque[Callable[[], None]] = deque()
        try:
            with self.context:
                self._open(frame_shape)
        except BaseException:
            self.context.close()
            raise

    def _open(self, frame_shape: FrameShape) -> None:
        self.context.on_close(self._drop_handles)
        self.stream = driver.Stream(_NON_BLOCKING)
        self._copy_stream = driver.Stream(_NON_BLOCKING)
        self._arrivals = [driver.Event(driver.event_flags.DISABLE_TIMING) for _ in range(2)]
        self._kernels = CudaKernels(self.context.compute_capability)

        self._uploads = [self._upload_buffer(frame_shape, slot) for slot in range(2)]
        self._next_slot = 0
        self._rows, self._rows_address = self.context.pin((self.max_batch,), np.int32)
        self._scores = self.output_buffer("ssim", (), np.float32)
        self._ssim_scratch: dict[tuple[int, ...], int] = {}
        self._engine_inputs: dict[_RowKind, CudaTensor] = {}
        self._in_engine_input: dict[int, CudaTensor] = {}  # by its address, what was last put there
        self.engine_input(frame_shape, np.uint8)

    def upload(self, frames: NDArray[np.uint8]) -> CudaTensor:
        slot = self._next_slot
        tensor = self._uploads[slot].first(len(frames))
        if frames.shape != tensor.shape or frames.dtype != np.uint8:
            raise EngineError(f"got {frames.dtype} frames of {frames.shape}; expected uint8 frames of {tensor.shape}")
        assert tensor.host is not None
        with self.context:
            if tensor.address in self._in_use:  # after a download, it is not
                self.wait()
            if tensor.upload_slot is None:
                np.copyto(tensor.host, frames)
            else:
                self._arrivals[slot].synchronize()
                np.copyto(tensor.host, frames)
                driver.memcpy_htod_async(tensor.address, tensor.host, self._copy_stream)
                self._arrivals[slot].record(self._copy_stream)
        self._next_slot = 1 - slot
        return tensor

    def blank(self, count: int, row_shape: tuple[int, ...], dtype: DTypeLike) -> CudaTensor:
        with self.context:
            batch = self.engine_input(row_shape, dtype).first(count)
        self._in_engine_input[batch.address] = batch
        return batch

    def gather(self, batch: CudaTensor, rows: NDArray[np.intp]) -> CudaTensor:
        """Straight into the input of the engines that take such rows."""
        count = len(rows)
        if rows.min() < 0 or rows.max() >= batch.shape[0]:
            raise EngineError(f"got rows {rows.min()} to {rows.max()} of a batch of {batch.shape[0]}")
        with self.context:
            target = self.engine_input(batch.shape[1:], batch.dtype).first(count)
            self.wait()  # the last gather reads its rows from the same memory
            self._rows[:count] = rows
            row_bytes = target.size_bytes // count
            self._kernels.gather(self._use(batch), self._rows_address, target.address, count, row_bytes, self.stream)
        self._in_engine_input[target.address] = target
        return target

    def ssim(self, first: CudaTensor, second: CudaTensor) -> CudaTensor:
        if first.shape != second.shape or not first.dtype == second.dtype == np.uint8:
            raise EngineError(
                f"got {first.dtype} {first.shape} and {second.dtype} {second.shape}; expected uint8 twins"
            )
        count, height, width, channels = first.shape
        scores, size = self._scores.first(count), (height, width, channels)
        with self.context:
            if size not in self._ssim_scratch:  # an autoencoder's pair need not be the size of its input
                self._ssim_scratch[size] = self.context.allocate(ssim_scratch_bytes((self.max_batch, *size)))
            pair = self._use(first), self._use(second)
            self._kernels.ssim(*pair, scores.address, self._ssim_scratch[size], (count, *size), self.stream)
            self.send_back([scores], count)
        return scores

    def download(self, tensor: CudaTensor) -> NDArray[Any]:
        self._do_chores()
        with self.context:
            if tensor.host is None:
                array = np.empty(tensor.shape, tensor.dtype)
                driver.memcpy_dtoh_async(array, self._use(tensor), self.stream)
                self.wait()
                return array
            self.wait()
            return tensor.host.copy()

    @contextmanager
    def overlapping(self) -> Iterator[Later]:
        try:
            yield self._chores.append
            self._do_chores()
        finally:
            self._chores.clear()

    def output_buffer(self, name: str, row_shape: tuple[int, ...], dtype: DTypeLike) -> CudaTensor:
        """Scores get a pinned copy. Features, and images, which are uint8, stay on the GPU unless asked for."""
        buffer = self._buffer(row_shape, dtype)
        if buffer.dtype == np.uint8 or name == FEATURES:
            return buffer
        return buffer._replace(host=self.context.pin(buffer.shape, dtype)[0])

    def engine_input(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> CudaTensor:
        """A CUDA graph freezes its addresses, so engines read such rows from here. Those past the batch are padding."""
        kind = row_shape, np.dtype(dtype)
        if kind not in self._engine_inputs:
            self._engine_inputs[kind] = buffer = self._buffer(*kind)
            driver.memset_d8_async(self._use(buffer), 0, buffer.size_bytes, self.stream)
        return self._engine_inputs[kind]

    def feed(self, engine_input: CudaTensor, batch: CudaTensor) -> None:
        """Queue a copy into an engine's input, unless that batch is there already."""
        address = self._use(batch)
        if batch is not self._in_engine_input.get(engine_input.address):
            if (batch.shape[1:], batch.dtype) != (engine_input.shape[1:], engine_input.dtype):
                raise EngineError(f"got {batch.dtype} rows of {batch.shape[1:]}; expected {engine_input.shape[1:]}")
            driver.memcpy_dtod_async(engine_input.address, address, batch.size_bytes, self.stream)
            self._in_engine_input[engine_input.address] = batch

    def send_back(self, outputs: Sequence[CudaTensor], count: int) -> None:
        """Queue the copies to the host now, so that one wait serves them all. A CUDA graph can capture this."""
        for tensor in outputs:
            if tensor.host is not None:
                driver.memcpy_dtoh_async(tensor.host[:count], self._use(tensor), self.stream)

    def wait(self) -> None:
        if self._in_use:
            self.stream.synchronize()
            self._in_use.clear()

    def close(self) -> None:
        self.context.close(self._finish_work)

    def _do_chores(self) -> None:
        while self._chores:
            self._chores.popleft()()

    def _use(self, tensor: CudaTensor) -> int:
        """Its address, for work about to be queued. Waiting for an upload only now lets the next overlap that work."""
        self._in_use.add(tensor.address)
        if tensor.upload_slot is not None:
            self.stream.wait_for_event(self._arrivals[tensor.upload_slot])
        return tensor.address

    def _buffer(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> CudaTensor:
        unplaced = CudaTensor(0, (self.max_batch, *row_shape), np.dtype(dtype))
        return unplaced._replace(address=self.context.allocate(unplaced.size_bytes))

    def _upload_buffer(self, frame_shape: FrameShape, slot: int) -> CudaTensor:
        host, mapped_address = self.context.pin((self.max_batch, *frame_shape), np.uint8)
        if self.context.shares_host_memory:
            return CudaTensor(mapped_address, host.shape, host.dtype, host)
        return self._buffer(frame_shape, np.uint8)._replace(host=host, upload_slot=slot)

    def _finish_work(self) -> None:
        self._copy_stream.synchronize()
        self.stream.synchronize()

    def _drop_handles(self) -> None:
        """PyCUDA destroys streams, events and modules only with their last reference."""
        for name in ("_kernels", "_arrivals", "_copy_stream", "stream"):
            vars(self).pop(name, None)
