"""A TensorRT build takes minutes, so it may well be killed. The cache is the same for every backend."""

import signal
import subprocess
import sys

import pytest

from tests.runtime.backends.demo import BUNDLE
from vedette.engines import build

KILLED_BEFORE_THE_WRITE_ENDS = """
import os, signal, sys
from vedette.engines import build
os.fsync = lambda file: (os.ftruncate(file, 100), os.kill(os.getpid(), signal.SIGKILL))
build.load(sys.argv[1], "onnxruntime", "fp32")
"""


@pytest.fixture(autouse=True)
def engines(monkeypatch, tmp_path):
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path))
    return tmp_path / "engines"


def test_a_killed_build_leaves_no_engine_and_no_lock(engines):
    assert subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_WRITE_ENDS, BUNDLE]).returncode == -signal.SIGKILL
    assert not list(engines.glob("*.engines"))
    build.load(BUNDLE, "onnxruntime", "fp32").close()
    assert len(list(engines.glob("*.engines"))) == 1
