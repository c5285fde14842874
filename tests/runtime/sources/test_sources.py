import os
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.sources import sources

FORMAT = FrameFormat(16, 16, "rgb", "area")


def red(level):
    """As OpenCV holds it."""
    return np.full((32, 48, 3), (0, 0, level), np.uint8)


def levels(frames):
    return [round(frame.fit(FORMAT)[..., 0].mean() / 20) * 20 for frame in frames]


def write_video(path, count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (48, 32))
    for number in range(count):
        writer.write(red(20 * (number % 12)))
    writer.release()


def test_sources_come_in_order_and_in_the_right_colours(tmp_path):
    (tmp_path / "stills" / "b").mkdir(parents=True)
    for name, level in (("stills/a.PNG", 200), ("stills/b/c.jpg", 220), ("stills/.hidden.png", 0), ("one.bmp", 240)):
        cv2.imwrite(str(tmp_path / name), red(level))
    (tmp_path / "stills" / "notes.txt").write_text("not a frame")
    np.savez(tmp_path / "set.npz", images=np.stack([red(100), red(120)])[..., ::-1])
    write_video(tmp_path / "12:30.avi", 3)

    names = [str(tmp_path / name) for name in ("stills", "set.npz", "12:30.avi", "one.bmp")]
    frames = list(sources.read(names))
    assert levels(frames) == [200, 220, 100, 120, 0, 20, 40, 240]
    assert [names.index(frame.stream) for frame in frames] == [0, 0, 1, 1, 2, 2, 2, 3]
    assert [frames[1].meta, frames[6].meta] == [
        {"file": str(tmp_path / "stills/b/c.jpg")},
        {"frame": 2, "time_s": 0.08},
    ]


@pytest.mark.parametrize("name", ["bad.jpg", "bad.npz", "bad.mp4", os.fsdecode(b"caf\xe9.npz")], ids=ascii)
def test_an_unreadable_file_is_one_bad_frame(tmp_path, name):
    (tmp_path / name).write_bytes(b"nonsense")
    cv2.imwrite(str(tmp_path / "good.png"), red(200))
    bad, good = sources.read([str(tmp_path / name), str(tmp_path / "good.png")])
    with pytest.raises(InputError) as raised:
        bad.fit(FORMAT)
    assert f"{bad.stream}{bad.meta}{raised.value}".encode() and levels([good]) == [200]


def test_a_missing_or_empty_source_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="holds no image"):
        sources.read([str(tmp_path)])
    with pytest.raises(InputError, match="does not exist"):
        sources.read([str(tmp_path / "typo.png")])
    with pytest.raises(InputError, match="expected a V4L2 camera"):
        sources.read([os.devnull])


def test_pacing_keeps_to_the_schedule_and_does_not_burst_after_a_stall(monkeypatch):
    steps_s = []
    monkeypatch.setattr(sources, "time", SimpleNamespace(monotonic=lambda: sum(steps_s), sleep=steps_s.append))
    times = []
    for number in sources.paced(range(6), fps=10):
        times.append(sum(steps_s))
        steps_s.append(5 if number == 2 else 0.03)
    assert times == pytest.approx([0, 0.1, 0.2, 5.2, 5.3, 5.4], abs=0.011)
