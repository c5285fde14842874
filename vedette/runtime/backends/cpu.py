"""What the CPU backends share: facts about the processor, and a device whose tensors are NumPy arrays."""

import os
import platform
import sys
from typing import Any

import llvmlite.binding
import numpy as np
from numpy.typing import NDArray

from vedette.kernels.cpu import ssim


def thread_count() -> int:
    """$VEDETTE_THREADS, or the cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return int(os.environ.get("VEDETTE_THREADS") or allowed or 1)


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

    def gather(self, frames: NDArray[np.uint8], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        return frames.take(rows, axis=0)

    def ssim(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        return ssim(first, second)

    def download(self, tensor: NDArray[Any]) -> NDArray[Any]:
        return tensor
