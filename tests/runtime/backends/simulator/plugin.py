"""A pytest plugin for a process that runs over the simulated driver. Every test must leave the GPU as it found it."""

import functools
import gc
import sys
from pathlib import Path

import pytest

from tests.runtime.backends.simulator import driver, tensorrt, torch_cuda
from vedette.engines.derive import Derivation
from vedette.kernels import nvrtc
from vedette.runtime.backends.cuda.context import CudaContext
from vedette.runtime.backends.tensorrt.library import load_library

sys.path.insert(0, str(Path(__file__).with_name("site")))
CudaContext().close()  # the process keeps its first reference to the context

# Most scenarios start with an empty cache. These two steps are pure, tested elsewhere, and most of what a start costs.
nvrtc.compile_cubin = functools.cache(nvrtc.compile_cubin)
_derive, _derived = Derivation.engine_graphs, {}


def _derive_once(derivation, boundaries):
    settings = derivation.precision, derivation.style, derivation.ranges, derivation.members_per_group
    recipe = repr((derivation.bundle.manifest, settings, boundaries))
    if recipe not in _derived:
        _derived[recipe] = _derive(derivation, boundaries)
    return _derived[recipe]


Derivation.engine_graphs = _derive_once


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """The stand-in TensorRT's switches and counts."""
    torch_cuda.install(monkeypatch)
    monkeypatch.setattr(tensorrt, "_faults", tensorrt._Faults())
    monkeypatch.setattr(tensorrt, "_first_logger", None)
    load_library.cache_clear()
    monkeypatch.setattr(driver, "misuses", [])
    refusals, live_objects = driver.count("refusals"), driver.live_objects()
    yield tensorrt._faults
    if driver.live_objects() != live_objects:
        gc.collect()
    assert driver.misuses == []
    assert driver.count("refusals") == refusals
    assert driver.live_objects() == live_objects
