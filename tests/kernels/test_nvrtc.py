import re
import sys

import pytest

from tests.toolkit import require
from vedette.errors import BackendUnavailableError, EngineError
from vedette.kernels import nvrtc
from vedette.kernels.geometry import KERNELS, MACRO_OPTIONS, SOURCE_FOLDER

ORIN = (8, 7)
ELF_MAGIC = b"\x7fELF"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    try:
        nvrtc.nvrtc_version()
    except BackendUnavailableError as error:
        require(False, str(error))
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def local_memory_bytes(source, compute_capability, *options):
    """Each kernel's stack and spills, from the assembler's report."""
    options = [*MACRO_OPTIONS, "--ptxas-options=--verbose", *options]
    if nvrtc.nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # a result from the driver's cache would skip the assembler
    log = nvrtc.compile_cubin(source, "kernels.cu", compute_capability, options).log
    pattern = r"properties for (\w+)\n.* (\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
    return {kernel: sum(map(int, sizes)) for kernel, *sizes in re.findall(pattern, log)}


@pytest.mark.parametrize("file_name", KERNELS)
@pytest.mark.parametrize("compute_capability", [(7, 5), ORIN, (9, 0), (11, 0)], ids=str)
def test_kernels_compile_without_spills(file_name, compute_capability):
    require(compute_capability < (11, 0) or nvrtc.nvrtc_version() >= (13, 0), "sm_110 needs NVRTC 13")
    source = (SOURCE_FOLDER / file_name).read_text()
    assert local_memory_bytes(source, compute_capability) == dict.fromkeys(KERNELS[file_name], 0)


def test_a_spill_would_be_seen():
    unbounded = (SOURCE_FOLDER / "ssim.cu").read_text().replace("__launch_bounds__(MAX_SSIM_THREADS)", "")
    assert local_memory_bytes(unbounded, ORIN, "--maxrregcount=32")["ssim_color_tiles"] > 0


def test_a_compile_error_carries_the_log():
    with pytest.raises(EngineError, match=r"(?s)broken\.cu did not compile for sm_87.*\"missing\" is undefined"):
        nvrtc.compile_cubin("__global__ void kernel() { missing(); }", "broken.cu", ORIN, [])


def test_an_unknown_gpu_is_named():
    with pytest.raises(BackendUnavailableError, match="cannot compile for sm_20"):
        nvrtc.cached_cubin("gather.cu", (2, 0))


def test_missing_bindings_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(BackendUnavailableError, match="install cuda-bindings"):
        nvrtc.cached_cubin("gather.cu", ORIN)


def test_a_cached_cubin_is_not_compiled_again(monkeypatch):
    cubin = nvrtc.cached_cubin("gather.cu", ORIN)
    assert cubin.startswith(ELF_MAGIC)
    monkeypatch.delattr(nvrtc, "compile_cubin")
    assert nvrtc.cached_cubin("gather.cu", ORIN) == cubin


def test_the_cache_is_keyed_by_gpu_source_options_and_version(monkeypatch, tmp_path, cache):
    (tmp_path / "gather.cu").write_text((SOURCE_FOLDER / "gather.cu").read_text() + "\n")
    nvrtc.cached_cubin("gather.cu", (9, 0))
    nvrtc.cached_cubin("gather.cu", ORIN)
    for name, value in {"SOURCE_FOLDER": tmp_path, "MACRO_OPTIONS": (), "nvrtc_version": lambda: (99, 0)}.items():
        monkeypatch.setattr(nvrtc, name, value)
        nvrtc.cached_cubin("gather.cu", ORIN)
    assert len(list(cache.iterdir())) == 5


def test_a_damaged_entry_is_replaced(cache):
    cubin = nvrtc.cached_cubin("gather.cu", ORIN)
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert nvrtc.cached_cubin("gather.cu", ORIN) == cubin
    assert entry.read_bytes().endswith(cubin)


def test_an_unwritable_cache_only_warns(cache, caplog):
    cache.touch()
    assert nvrtc.cached_cubin("gather.cu", ORIN).startswith(ELF_MAGIC)
    assert "cannot be written" in caplog.text
