"""Both commands on a real Ray cluster of two nodes, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import pytest
from PIL import Image

from tests.command import command, output_of
from vedette.data import signs

pytestmark = pytest.mark.slow

RECIPE = """
backbone = "none"
size = [16, 16]
members = {count = 2, width = 4, steps = 20, batch_size = 32}
watchdog = {autoencoder = false, gate = false}
scout = {enabled = false}
"""
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
    "RAY_AUTH_MODE": "disabled",
    "RAY_health_check_period_ms": "500",  # a dead node is noticed sooner
    "RAY_memory_monitor_refresh_ms": "0",  # other tests' memory is no reason to kill a worker
    "VEDETTE_THREADS": "1",
}


def wait_until(condition, process):
    deadline_s = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline_s
        time.sleep(0.02)


@contextmanager
def running(arguments, **options):
    with subprocess.Popen(arguments, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def tell_cluster(tmp_path_factory):
    """Each node has one core, and a working folder and a cache of its own. Left to itself, it would plan otherwise."""
    with TemporaryDirectory() as short, pytest.MonkeyPatch.context() as patch:  # sockets' paths must be short
        for name, value in {**SETTINGS, "RAY_TMPDIR": short}.items():
            patch.setenv(name, value)
        environment = os.environ | {"VEDETTE_STAGES": "99", "VEDETTE_PRECISIONS": "fp32,fp16,int8"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with running([sys.executable, Path(__file__).with_name("nodes.py")], env=environment, **pipes) as nodes:

            def tell(line):
                print(line, file=nodes.stdin, flush=True)
                return nodes.stdout.readline().strip()

            yield tell
            nodes.communicate(timeout=60)


@pytest.fixture(scope="module")
def address(tell_cluster, tmp_path_factory):
    return tell_cluster(tmp_path_factory.mktemp("head"))


@pytest.fixture
def second(address, tell_cluster, tmp_path_factory):
    """That node's cache, and a function that kills it."""
    tell_cluster(folder := tmp_path_factory.mktemp("second"))
    return folder, lambda: tell_cluster("")


def test_a_worker_with_other_code_ends_the_command(address, demo_bundle, mixed_frames, tmp_path):
    changed = shutil.copytree(demo_bundle.parent, tmp_path / "other" / "vedette")
    (changed / "newer.py").write_text("pass")
    np.savez(tmp_path / "frames.npz", images=mixed_frames[:3])
    arguments = command("classify", demo_bundle, "frames.npz", "--ray", address)
    environment = os.environ | {"PYTHONPATH": str(changed.parent)}
    result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"on {socket.gethostname()}, another version" in result.stderr.splitlines()[-1]


def test_classify_loses_nothing_with_a_node(address, second, bundle_copy, mixed_frames, tmp_path):
    np.savez(tmp_path / "archive.npz", images=np.concatenate([mixed_frames] * 5)[:6000])
    (tmp_path / "photos").mkdir()
    for index, frame in enumerate(mixed_frames[:20]):
        Image.fromarray(frame).resize((90, 70)).save(tmp_path / "photos" / f"{index}.jpg")
    (tmp_path / "photos" / "5.jpg").write_bytes(b"\xff\xd8\xff and no more")
    with av.open(tmp_path / "clip.mp4", "w") as clip:
        video = clip.add_stream("mpeg4", 10, width=96, height=64)
        for frame in mixed_frames[:20]:
            clip.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        clip.mux(video.encode())
    arguments = "classify", bundle_copy.name, "photos", "archive.npz", "clip.mp4"  # which no worker could open
    alone = output_of(*arguments, cwd=tmp_path).splitlines()
    assert {json.loads(line)["status"] for line in alone} == {"accepted", "rejected", "error"}

    cache, kill = second
    with running(command(*arguments, "--ray", address), cwd=tmp_path, stdout=subprocess.PIPE, text=True) as spread:
        lines = [spread.stdout.readline() for _ in range(2000)]  # unread, it cannot run far ahead
        wait_until(lambda: any(cache.glob("engines/*.engines")), spread)
        kill()
        lines += spread.stdout
        assert spread.wait() == 0
    assert len(lines) == len(alone) == 6040
    for decision, expected in zip(map(json.loads, lines), map(json.loads, alone), strict=True):
        for key in ("scores", "confidence"):  # whose last digit follows the batch, on one machine too
            expected[key] = pytest.approx(expected[key], abs=1e-4)
        assert decision == expected


def test_train_loses_nothing_with_a_node(address, second, tmp_path):
    classes = signs.KNOWN[-3:]
    frames, labels = signs.render(classes, 60, seed=0)
    np.savez(tmp_path / "data.npz", images=frames, labels=labels, classes=classes)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    arguments = "train", "data.npz", "--recipe", "recipe.toml", "--out"

    cache, kill = second
    with running(command(*arguments, "spread", "--ray", address), cwd=tmp_path) as spread:
        wait_until(lambda: any(cache.glob("scratch/*")), spread)  # it has begun a network
        kill()
        assert spread.wait(600) == 0
    output_of(*arguments, "alone", cwd=tmp_path)

    def contents(name):
        files = [tmp_path / name / "manifest.json", *(tmp_path / name / "weights").iterdir()]
        return {path.name: path.read_bytes() for path in files}

    assert len(contents("alone")) == 1 + 2 + 3
    assert contents("spread") == contents("alone")
