"""What the GPU backends share: the device's lifetime, and running a batch in its bucket."""

import bisect
import weakref
from collections.abc import Callable, Collection, Sequence

from vedette.runtime.backends.base import Backend, Engine, FrameShape
from vedette.runtime.backends.cuda.buckets import batch_buckets
from vedette.runtime.backends.cuda.device import CudaDevice, CudaTensor

Launch = Callable[[], None]
"""Queues one bucket's work on the device's stream, from the engine's input to its scores' copies on the host."""


class CudaBackend(Backend):
    device: CudaDevice

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        super().__init__(frame_shape, max_batch)
        self.buckets = batch_buckets(max_batch)
        self.device = CudaDevice(frame_shape, max_batch)
        self._close = weakref.finalize(self, self.device.close)  # also at exit, while the driver is still loaded

    def retire(self, buckets: Collection[int]) -> bool:
        if sound := tuple(size for size in self.buckets if size not in buckets):
            self.buckets, self.max_batch = sound, sound[-1]
        return bool(sound)

    def close(self) -> None:
        self._close()

    def _engine(self, source: CudaTensor, launches: Sequence[Launch], outputs: Sequence[CudaTensor]) -> Engine:
        """`launches` has one entry for each bucket."""
        by_bucket = dict(zip(self.buckets, launches, strict=True))

        def run(frames: CudaTensor) -> list[CudaTensor]:
            device, count = self.device, frames.shape[0]
            with device.context:
                device.feed(source, frames)
                by_bucket[self.buckets[bisect.bisect_left(self.buckets, count)]]()
            return [output.first(count) for output in outputs]

        return run
