"""Builds the CUDA source for the CPU, and runs the launches that the real launcher would make."""

import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np

from tests.toolkit import require
from vedette.kernels.geometry import (
    KERNELS,
    MACRO_OPTIONS,
    SOURCE_FOLDER,
    gather_launches,
    ssim_launches,
    ssim_scratch_bytes,
)

HERE = Path(__file__).parent

# What g++ needs for any file that includes cuda_on_cpu.hpp.
COMPILER_OPTIONS = ("-std=c++20", "-pthread", "-fno-strict-aliasing", f"-I{HERE}", f"-I{SOURCE_FOLDER}", *MACRO_OPTIONS)

_PARAMETERS = {kernel: parameters for kernels in KERNELS.values() for kernel, parameters in kernels.items()}
_UNWRITTEN = 0xFF  # NaN as a float


class KernelFaultError(Exception):
    """Holds the sanitizer's report."""


class CpuGpu:
    """A .cu file in `folder` takes the place of the package's own."""

    def __init__(self, folder, sanitizer=None):
        require(shutil.which("g++") is not None, "g++ is not installed")
        self._command = [folder / "run_launches"]
        options = ["-O0", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"] if sanitizer else ["-O1"]
        source = HERE / "run_launches.cpp"
        subprocess.run(["g++", f"-I{folder}", *COMPILER_OPTIONS, *options, source, "-o", *self._command], check=True)

    def ssim(self, first, second):
        buffers = [first, second, _unwritten(4 * len(first)), _unwritten(ssim_scratch_bytes(first.shape))]
        return self.run(buffers, ssim_launches(*map(address, range(4)), first.shape))[2].view(np.float32)

    def gather(self, source, rows, source_offset=0, target_offset=0):
        """The offsets, in bytes, move the buffers off their 16-byte alignment."""
        row_bytes = source.shape[1]
        padded_source = np.concatenate([_unwritten(source_offset), source.ravel()])
        buffers = [padded_source, np.array(rows, np.int32), _unwritten(target_offset + len(rows) * row_bytes)]
        addresses = address(0) + source_offset, address(1), address(2) + target_offset
        target = self.run(buffers, gather_launches(*addresses, len(rows), row_bytes))[2]
        return target[target_offset:].reshape(len(rows), row_bytes)

    def run(self, buffers, launches):
        """The buffers' bytes after the launches."""
        job = [_count(buffers), *(_sized(buffer.tobytes()) for buffer in buffers), _count(launches)]
        for kernel, grid, block, arguments in launches:
            parameters = _PARAMETERS[kernel]
            job += [_sized(kernel.encode()), struct.pack("6I", *grid, *block)]
            job += [_sized(struct.pack(parameters, *arguments)), struct.pack("Q", parameters.count("P"))]
        # LeakSanitizer needs ptrace, which containers often forbid, and the kernels allocate nothing.
        settings = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1:atexit_sleep_ms=0"}
        result = subprocess.run(self._command, input=b"".join(job), capture_output=True, env=settings, timeout=300)
        if result.returncode != 0:
            raise KernelFaultError(f"exit status {result.returncode}\n{result.stderr.decode()}")
        return np.split(np.frombuffer(result.stdout, np.uint8), np.cumsum([buffer.nbytes for buffer in buffers])[:-1])


def address(buffer_number):
    return buffer_number << 32


def _unwritten(size_bytes):
    return np.full(size_bytes, _UNWRITTEN, np.uint8)


def _count(items):
    return struct.pack("Q", len(items))


def _sized(content):
    return _count(content) + content
