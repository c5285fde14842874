import select
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import vedette
from vedette.data import signs
from vedette.runtime.server.process import ServerProcess

EXAMPLES = Path(__file__).parent.parent / "examples"
NOISE = np.random.default_rng(0).integers(9, 256, (64, 64, 3), np.uint8)


def lines_of(example, *arguments):
    return subprocess.check_output(
        [sys.executable, EXAMPLES / example, *arguments], text=True, timeout=300
    ).splitlines()


@pytest.fixture(scope="module")
def server(demo_bundle):
    with ServerProcess(demo_bundle) as running:
        yield running


@pytest.fixture(scope="module")
def pictures(cpu_cascade):
    """A clear stop sign and a clear yield sign, in BGR, and noise."""
    clearest = []
    for name in ("stop", "yield"):
        frames = signs.render([name], 30, seed=4, size_px=64)[0].clip(9)
        familiarity = [each.scores.get("familiarity", -9) for each in cpu_cascade.classify(frames)]
        clearest.append(np.ascontiguousarray(frames[np.argmax(familiarity), ..., ::-1]))
    return [*clearest, NOISE]


@pytest.fixture
def video(pictures, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "video.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 64))
    for picture in pictures:
        writer.write(picture)
        writer.write(picture)
    writer.release()
    return tmp_path / "video.avi"


def test_webcam(demo_bundle, video):
    assert lines_of("webcam.py", demo_bundle, video) == ["stop", "yield", "unknown"]


def test_imagezmq_camera(server, video):
    assert lines_of("imagezmq_camera.py", server.address, video) == ["stop"] * 2 + ["yield"] * 2 + ["unknown"] * 2


def test_detector_crops(server, pictures, tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), np.hstack([np.pad(each, [(8, 8), (8, 8), (0, 0)]) for each in pictures]))
    expected = ["(8, 8, 64, 64) stop", "(88, 8, 64, 64) yield", "(168, 8, 64, 64) unknown"]
    assert lines_of("detector_crops.py", server.address, tmp_path / "scene.png") == expected


def test_consumer(server, pictures):
    arguments = [sys.executable, EXAMPLES / "consumer.py", server.feed]
    with vedette.Client(server.address) as client, subprocess.Popen(arguments, stdout=subprocess.PIPE) as consumer:
        try:
            for _ in range(600):  # until it has subscribed
                client.classify(pictures[:1], "bgr", "known")
                (decision,) = client.classify([NOISE], stream="gate")
                if select.select([consumer.stdout], [], [], 0.1)[0]:
                    break
            else:
                pytest.fail("it printed nothing")
            assert consumer.stdout.readline().decode() == f"unknown on gate: refused by {decision.reason}\n"
        finally:
            consumer.kill()


@pytest.mark.slow
def test_tracked_signs(demo_bundle, tmp_path):
    sign = signs.render(["stop"], 30, seed=4, size_px=128)[0]
    sign = sign[sign.std(axis=(1, 2, 3)).argmax(), ..., ::-1]
    writer = cv2.VideoWriter(str(tmp_path / "drive.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 320))
    for left in range(80, 100, 4):
        writer.write(cv2.copyMakeBorder(sign, 60, 132, left, 192 - left, cv2.BORDER_REPLICATE))
    writer.release()
    (line,) = lines_of("tracked_signs.py", demo_bundle, tmp_path / "drive.avi")
    assert line.startswith("stop, best seen at 0.")
