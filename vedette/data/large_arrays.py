"""Arrays that may not fit in memory. A large one lives in a nameless file, which the system pages in and out."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vedette.storage import cache_folder

MOST_IN_MEMORY_BYTES = 256 * 2**20
_STEP_BYTES = 8 * 2**20


def empty(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:  # not /tmp, which is often memory
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a crash on first use
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))


def filled(shape: Sequence[int], dtype: DTypeLike, rows_at: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
    """Asks for a few megabytes of rows at a time, in order."""
    array = empty(shape, dtype)
    step = max(1, _STEP_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), step):
        rows = slice(start, min(start + step, len(array)))
        array[rows] = rows_at(rows)
    return array


def take(array: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """`rows` are indices or a mask."""
    indices = np.arange(len(array))[rows]
    return filled((len(indices), *array.shape[1:]), array.dtype, lambda part: array[indices[part]])


def concatenate(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(arrays, out=empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype))
