import importlib.util
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import vedette
from vedette.data import signs

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # beside other tests, PyTorch's spinning threads train ten times as slowly
os.environ["VEDETTE_STAGES"] = "1"  # left to timings, the stages and so the scores would differ between runs
os.environ["VEDETTE_PRECISIONS"] = "int8,fp16,fp32"  # and so would the precision
# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def engine_cache(tmp_path_factory):
    """One cache for the whole run, shared with child processes, and never the user's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VEDETTE_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def demo_bundle():
    return Path(vedette.__file__).parent / "demo_bundle"


@pytest.fixture(scope="session")
def known_signs():
    """Frames and labels that the demo bundle has not seen."""
    return signs.render(signs.KNOWN, per_class=50, seed=101)


@pytest.fixture(scope="session")
def mixed_frames(known_signs):
    unknown = signs.render(signs.UNKNOWN, per_class=25, seed=102)[0], signs.render_backgrounds(150, seed=103)
    return np.random.default_rng(0).permutation(np.concatenate([known_signs[0], *unknown]))


@pytest.fixture(scope="session")
def cpu_cascade(engine_cache, demo_bundle):
    with vedette.load(demo_bundle, "openvino" if importlib.util.find_spec("openvino") else "onnxruntime") as cascade:
        yield cascade


@pytest.fixture
def bundle_copy(demo_bundle, tmp_path):
    return shutil.copytree(demo_bundle, tmp_path / "bundle")
