"""The device shared by the CPU backends: tensors are NumPy arrays, so nothing needs copying."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.kernels.cpu import ssim


class CpuDevice:
    def upload(self, frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return frames

    def gather(self, frames: NDArray[np.uint8], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        return frames.take(rows, axis=0)

    def ssim(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
        return ssim(first, second)

    def download(self, tensor: NDArray[Any]) -> NDArray[Any]:
        return tensor
