"""What the CPU backends share: facts about the processor, and a device whose tensors are NumPy arrays."""

import platform
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import llvmlite.binding
import numpy as np
from numpy.typing import DTypeLike, NDArray

from vedette.kernels.cpu import ssim
from vedette.runtime.backends.base import Later


def description() -> str:
    return f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"


def int8_weight_limit() -> int:
    """x86 without VNNI adds pairs of products in 16 bits, which full-range weights would saturate."""
    features = llvmlite.binding.get_host_cpu_features()
    saturates = "sse2" in features and not (features.get("avx512vnni") or features.get("avxvnni"))
    return 63 if saturates else 127


class CpuDevice:
    def upload(self, frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return frames

    def blank(self, count: int, row_shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros((count, *row_shape), dtype)

    def gather(self, batch: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
        return batch.take(rows, axis=0)

    def ssim(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        return ssim(first, second)

    def download(self, tensor: NDArray[Any]) -> NDArray[Any]:
        return tensor

    def overlapping(self) -> AbstractContextManager[Later]:
        return nullcontext(lambda chore: chore())
