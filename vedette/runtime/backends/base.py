"""The interfaces that the cascade is written over.

A *tensor* is whatever a device keeps a batch in: a NumPy array on the CPU, a pointer and a shape on a GPU. The cascade
never looks inside one, and never passes an empty batch or more than `max_batch` rows.

Every graph has one input with a dynamic batch: the bundle's frames as uint8 NHWC, or an earlier tier's features as
float32. Each tier's file says what its outputs are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Precision = Literal["int8", "fp16", "fp32"]
FrameShape = tuple[int, int, int]  # height, width, channels
Tensor = Any
SMALL_FRAME_PIXELS = 64 * 64  # up to the papers' sizes, a frame costs about as much as a call

Engine = Callable[[Tensor], Sequence[Tensor]]
"""Runs one graph on a batch. The outputs are valid until the same engine runs again."""

Later = Callable[[Callable[[], None]], None]
"""Takes host work that can wait until the device is busy."""

FEATURES = "features"
"""The name of an output that later tiers read, and that the host therefore does not."""


class EngineOptions(NamedTuple):
    """How a bundle is to be run. None leaves a choice to the device."""

    backend: str | None = None
    precision: Precision | None = None
    max_batch: int | None = None
    early_exit: bool = True

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}"


class Int8Style(NamedTuple):
    """Where a backend wants its Q/DQ pairs."""

    unsigned: bool  # uint8 activations with a zero point; otherwise symmetric int8
    every_output: bool  # pairs after each Conv and Add too, not only before each Conv and on skip connections
    weight_limit: int = 127


class Device(Protocol):
    """Holds batches and runs the kernels. Work may be queued; only `download` has to wait for it."""

    def upload(self, frames: NDArray[np.uint8]) -> Tensor:
        """Valid until the second upload after it, so one batch can be copied while the last is being scored."""

    def blank(self, count: int, row_shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        """A batch of no particular content, to time an engine on."""

    def gather(self, batch: Tensor, rows: NDArray[np.intp]) -> Tensor:
        """The given rows of uploaded frames or of features, packed together. Valid until the next gather."""

    def ssim(self, first: Tensor, second: Tensor) -> Tensor:
        """One float32 score for each pair of uint8 frames. Valid until the next call."""

    def download(self, tensor: Tensor) -> NDArray[Any]:
        """The tensor on the host, valid for as long as the tensor is."""

    def overlapping(self) -> AbstractContextManager[Later]:
        """Work given to `later` is done in order, by the next download or the block's end. An exception drops it."""


class Backend(ABC):
    """One inference library on one device. The constructor raises BackendUnavailableError if it cannot run here."""

    int8_style: Int8Style | None = None
    members_per_group: int = 1  # above 1, members of one architecture run as grouped convolutions
    buckets: Sequence[int] = ()  # the batch sizes that have code of their own, if any do
    device: Device

    def __init__(self, frame_shape: FrameShape, max_batch: int) -> None:
        self.frame_shape = frame_shape
        self.max_batch = max_batch

    @classmethod
    def for_probing(cls, frame_shape: FrameShape, sizes: Sequence[int]) -> "Backend":
        """For engines that run only briefly: it builds for no other bucket than these, and closing it frees them."""
        backend = cls(frame_shape, max(sizes))
        backend.retire(set(backend.buckets) - set(sizes))
        return backend

    @abstractmethod
    def identity(self) -> str:
        """Library version and device: everything but the graph that a stored engine is tied to."""

    def compile(self, graph: bytes) -> bytes:
        """Turn a serialised ONNX graph, which carries its own precision, into what `load` takes and the cache keeps."""
        return graph

    @abstractmethod
    def load(self, compiled: bytes) -> Engine:
        """Both this and `compile` raise EngineError on failure."""

    def retire(self, buckets: Collection[int]) -> bool:
        """Stop using these buckets, if the others can take their batches. `max_batch` may fall."""
        return False

    def close(self) -> None:  # noqa: B027 - only GPUs hold anything that must be released in order
        """Release the engines and the device."""
