"""A pytest plugin for a process that runs over the simulated driver. Every test must leave the GPU as it found it."""

import gc
import sys

import pytest

from tests.runtime.backends.simulator import driver, tensorrt, torch_cuda
from vedette.runtime.backends.tensorrt.library import load_library

sys.modules["tensorrt"] = tensorrt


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
