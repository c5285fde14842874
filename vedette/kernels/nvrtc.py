"""Compiles the CUDA kernels with NVRTC, which needs neither nvcc nor a GPU, and caches the result."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from vedette.errors import BackendUnavailableError, EngineError
from vedette.kernels.geometry import MACRO_OPTIONS, SOURCE_FOLDER
from vedette.storage import cache_path, read_cached, write_cached


class Compiled(NamedTuple):
    cubin: bytes
    log: str


def nvrtc_version() -> tuple[int, int]:
    """Raises BackendUnavailableError if NVRTC cannot be loaded."""
    try:
        major, minor = _call("nvrtcVersion")
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailableError(
            f"NVRTC could not be loaded ({error}); install cuda-bindings with the same major version as CUDA, and "
            "NVRTC from JetPack, the CUDA toolkit or `pip install 'cuda-bindings[all]'`"
        ) from error
    return major, minor


def cached_cubin(file_name: str, compute_capability: tuple[int, int]) -> bytes:
    """The machine code of one of the package's .cu files, compiled on first use."""
    source = (SOURCE_FOLDER / file_name).read_text(encoding="utf-8")
    key = repr((source, MACRO_OPTIONS, nvrtc_version(), tuple(compute_capability)))
    path = cache_path("kernels") / f"{file_name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.bin"
    cubin = read_cached(path)
    if cubin is None:
        cubin = compile_cubin(source, file_name, compute_capability, MACRO_OPTIONS).cubin
        write_cached(path, cubin)
    return cubin


def compile_cubin(source: str, file_name: str, compute_capability: tuple[int, int], options: Sequence[str]) -> Compiled:
    """Raises BackendUnavailableError if NVRTC does not know the GPU, and EngineError if it refuses the source."""
    major, minor = nvrtc_version()
    target = 10 * compute_capability[0] + compute_capability[1]
    (known_targets,) = _call("nvrtcGetSupportedArchs")
    if target not in known_targets:
        raise BackendUnavailableError(
            f"NVRTC {major}.{minor} cannot compile for sm_{target}, only for {', '.join(map(str, known_targets))}; "
            "install a CUDA release that supports this GPU"
        )
    arguments = [option.encode() for option in (f"--gpu-architecture=sm_{target}", *options)]
    (program,) = _call("nvrtcCreateProgram", source.encode(), file_name.encode(), 0, [], [])
    try:
        try:
            _call("nvrtcCompileProgram", program, len(arguments), arguments)
        except EngineError as error:
            raise EngineError(f"{file_name} did not compile for sm_{target}: {error}\n{_log_of(program)}") from None
        return Compiled(_fetch("nvrtcGetCUBIN", program), _log_of(program))
    finally:
        _call("nvrtcDestroyProgram", program)


def _log_of(program: Any) -> str:
    return _fetch("nvrtcGetProgramLog", program).rstrip(b"\0").decode(errors="replace")


def _fetch(getter: str, program: Any) -> bytes:
    (size,) = _call(f"{getter}Size", program)
    buffer = bytearray(size)
    _call(getter, program, buffer)
    return bytes(buffer)


def _call(function: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise EngineError(f"{function} returned {status.name}")
    return results
