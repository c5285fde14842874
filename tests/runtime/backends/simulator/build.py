"""Compiles the simulated driver, and runs Python over it. It needs a process of its own, as libcuda loads only once."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.kernels.cuda_on_cpu import COMPILER_OPTIONS
from tests.runtime.backends.native import undefined_symbols
from tests.toolkit import require

REPOSITORY = Path(__file__).parents[4]


def compile_driver(folder):
    require(shutil.which("g++") is not None, "g++ is not installed")
    pycuda = _installed_file("pycuda", "_driver.*.so")
    header = _installed_file("nvidia-cuda-runtime", "cuda.h")
    _installed_file("cuda-bindings", "METADATA")
    # PyCUDA cannot be imported unless every function that it names exists.
    names = [name for name in undefined_symbols(pycuda) if name.startswith("cu")]
    rest = folder / "not_supported.cpp"
    rest.write_text("".join(f'extern "C" [[gnu::weak]] int {name}() {{ return 801; }}\n' for name in names))
    options = ["-shared", "-fPIC", "-Og", "-Wno-deprecated-declarations", "-isystem", header.parent, *COMPILER_OPTIONS]
    sources = [Path(__file__).with_name("libcuda.cpp"), rest]
    output = ["-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    subprocess.run(["g++", *options, *sources, *output], check=True)


def run_python(driver_folder, *arguments):
    settings = os.environ | {"LD_LIBRARY_PATH": str(driver_folder), "VEDETTE_THREADS": "1"}
    settings.pop("CUDA_VISIBLE_DEVICES", None)
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=REPOSITORY, env=settings, capture_output=True, text=True, timeout=900)


def _installed_file(package, pattern):
    try:
        files = [file for file in importlib.metadata.files(package) if file.match(pattern)]
    except importlib.metadata.PackageNotFoundError:
        files = []
    require(bool(files), f"{package} is not installed; run .ci/install-cuda-checks")
    return Path(files[0].locate())
