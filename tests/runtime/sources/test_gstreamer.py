import itertools
import os
import shutil
import subprocess

import pytest

from tests.runtime.sources.clips import read
from tests.toolkit import require
from vedette.errors import InputError
from vedette.runtime.sources import sources

LAUNCH = shutil.which("gst-launch-1.0")
require(LAUNCH is not None, "GStreamer is not installed; run .ci/install-cuda-checks")


def test_a_pipeline_that_ends_gives_every_frame_with_its_time():
    caps = "video/x-raw, format=I420, width=50, height=30, framerate=10/1"  # GStreamer pads these rows
    frames = read(f"gst:videotestsrc pattern=red num-buffers=12 ! {caps} ! appsink drop=true")
    assert [frame.meta for frame in frames] == [{"frame": n, "time_s": pytest.approx(n / 10)} for n in range(12)]
    assert all(frame.image.shape == (30, 50, 3) and abs(frame.image - [0, 0, 255]).max() < 5 for frame in frames)


def test_a_live_pipeline_is_started_again():
    frames = sources.read(["gst:videotestsrc is-live=true num-buffers=3"])
    assert frames.is_live and list(itertools.islice(frames, 4))[-1].meta["frame"] >= 3


def test_a_pipeline_that_fails_midway_ends_with_an_error():
    *good, last = read("gst:videotestsrc ! identity error-after=6")
    assert len(good) == 5 and "GstIdentity" in str(last.image)


def test_a_csi_camera_is_read_past_nvidias_chatter_and_then_stopped(tmp_path, monkeypatch):
    """A test source stands in for NVIDIA's two elements."""
    (tmp_path / "gst-launch-1.0").write_text(
        f"""#!/bin/bash
        echo "GST_ARGUS: Creating output stream"; echo $$ > {tmp_path}/pid
        words="${{*/nvarguscamerasrc/videotestsrc is-live=true}}"; words=${{words/sensor-id=1/pattern=blue}}
        exec {LAUNCH} ${{words/nvvidconv/videoconvert}}"""
    )
    (tmp_path / "gst-launch-1.0").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    frames = sources.read(["csi://1"])
    frame = next(frames)
    assert (frames.is_live, frame.stream, frame.image[0, 0].tolist()) == (True, "csi://1", [255, 0, 0])
    del frames
    pid = (tmp_path / "pid").read_text().strip()
    subprocess.run(["tail", f"--pid={pid}", "--sleep-interval=0.05", "--follow", os.devnull], timeout=30, check=True)


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        ("nosuchsrc key=hunter2", "no element, nosuchsrc"),
        ("videotestsrc name=my hunter2", "no element|syntax error"),
        ("videotestsrc pattern=hunter2", "could not set property"),
        ("filesrc location=/nowhere/hunter2 ! decodebin", "GstFileSrc"),
        ("videotestsrc name='hunter2", "unmatched quote"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(pipeline, cause, capfd):
    with pytest.raises(InputError, match=cause) as raised:
        read(f"gst:{pipeline}")
    assert "hunter2" not in f"{raised.value}{capfd.readouterr()}"
