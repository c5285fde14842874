"""A child of `fork` may not use its parent's cascade. It can load its own, and it can exit."""

import subprocess
import sys

import pytest

PROGRAM = """
import gc, os, signal, sys
import numpy as np
import vedette

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(120)
        work()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0

def use_inherited():
    global cascade
    try:
        cascade.classify(frames)
    except vedette.VedetteError as error:
        print(error)
    cascade.close()
    del cascade
    gc.collect()

def load_anew():
    print(vedette.load(*sys.argv[1:]).classify(frames) == expected)

frames = np.random.default_rng(0).integers(0, 256, (32, 32, 32, 3), np.uint8)
cascade = vedette.load(*sys.argv[1:])
expected = cascade.classify(frames)
in_child(use_inherited)
assert cascade.classify(frames) == expected
del cascade
gc.collect()
in_child(load_anew)
"""


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_a_child_is_refused_at_once_and_may_load_its_own(demo_bundle, backend, monkeypatch):
    monkeypatch.setenv("VEDETTE_THREADS", "2")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, demo_bundle, backend], text=True, timeout=300)
    refusal, same = output.splitlines()
    assert "loaded before the process forked" in refusal
    assert same == "True"
