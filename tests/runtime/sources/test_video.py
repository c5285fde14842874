import io
import os
import struct
import threading

import av
import numpy as np
import pytest
from PIL import Image

from tests.runtime.sources.clips import number_of, numbered, read, serving, shown, write
from vedette.errors import InputError

KINDS = [
    ("matroska", "libx264"),
    ("mp4", "libx264"),
    ("mpegts", "libx264"),
    ("avi", "libx264"),
    ("flv", "libx264"),
    ("h264", "libx264"),
    ("mp4", "libx265"),
    ("webm", "libvpx"),
    ("avi", "mpeg4"),
    ("asf", "wmv2"),
    ("mpeg2video", "mpeg2video"),
    ("mjpeg", "mjpeg"),
    ("nut", "ffv1"),
    ("yuv4mpegpipe", "rawvideo"),
]


@pytest.mark.parametrize(("container", "codec"), KINDS)
def test_every_frame_comes_with_its_time_whatever_the_file_is_called(tmp_path, container, codec):
    frames = read(write(tmp_path / "12:30 %d.jpg", numbered(20), container, codec))
    assert list(map(number_of, frames)) == list(range(20))
    assert [frame.meta for frame in frames] == [{"frame": n, "time_s": pytest.approx(n / 25)} for n in range(20)]


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    clip = write(tmp_path / "clip", numbered(3), prepare=lambda stream: stream.metadata.update(title="cafe"))
    assert b"cafe" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert list(map(number_of, read(clip))) == [0, 1, 2]


def test_a_variable_rate_neither_repeats_nor_drops_frames(tmp_path):
    times_ms = [0, 10, 20, 500, 540, 3000, 3001, 3100]
    frames = read(write(tmp_path / "clip", numbered(8), times_ms=times_ms))
    assert [(number_of(frame), round(1000 * frame.meta["time_s"])) for frame in frames] == list(enumerate(times_ms))


def test_a_pipe_is_read(tmp_path):
    content = write(io.BytesIO(), numbered(5), "mpegts").getvalue()
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(content,), daemon=True).start()
    assert list(map(number_of, read(tmp_path / "pipe"))) == list(range(5))


def test_a_photo_is_a_still_whatever_it_is_called_and_whatever_follows_it(tmp_path):
    photo, preview = Image.fromarray(numbered(1)[0]), io.BytesIO()
    photo.resize((16, 12)).save(preview, "JPEG")
    photo.save(tmp_path / "png.mp4", "PNG")
    photo.save(tmp_path / "stereo", "MPO", save_all=True, append_images=[photo])
    photo.save(tmp_path / "phone", "JPEG")
    with (tmp_path / "phone").open("ab") as file:
        file.write(preview.getvalue() + write(io.BytesIO(), numbered(3), "mp4").getvalue())
    for name in ("png.mp4", "stereo", "phone"):
        assert [frame.meta for frame in read(tmp_path / name)] == [{"file": str(tmp_path / name)}]


@pytest.mark.parametrize(
    ("a", "b", "c", "d", "turned"),
    [
        (0, 1, -1, 0, lambda image: np.rot90(image, -1)),  # a phone held upright
        (0, -1, 1, 0, np.rot90),
        (-1, 0, 0, -1, lambda image: np.rot90(image, 2)),
        (-1, 0, 0, 1, np.fliplr),
        (1, 0, 0, -1, np.flipud),
        (0, 1, 1, 0, lambda image: image.swapaxes(0, 1)),
    ],
)
def test_a_rotated_or_mirrored_video_comes_upright(tmp_path, a, b, c, d, turned):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :16] = 255
    content = bytearray(write(io.BytesIO(), [image] * 2, "mp4").getvalue())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *(65536 * each for each in (a, b, 0, c, d)))
    (tmp_path / "clip").write_bytes(content)
    first, second = (shown(frame) > 128 for frame in read(tmp_path / "clip"))
    assert np.array_equal(first, turned(image) > 128) and np.array_equal(second, first)


def planar(luma, blue, red):
    planes = np.concatenate([np.broadcast_to(luma, (48, 64)), np.full((12, 64), blue), np.full((12, 64), red)])
    return av.VideoFrame.from_ndarray(planes.astype(np.uint8), "yuv420p")


@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
def test_interlaced_video_shows_one_instant(tmp_path, codec):
    fields = np.tile([[235], [16]], (24, 1))
    frames = read(write(tmp_path / "clip", [planar(fields, 128, 128)] * 3, codec=codec, flags="+ildct+ilme"))
    assert [(frame.image.shape, frame.image.min() > 245) for frame in frames] == [((48, 64, 3), True)] * 3


@pytest.mark.parametrize("flags", ["", "+ildct"])
@pytest.mark.parametrize(
    ("matrix", "extent", "red"),  # pure red, from the standards' formulas
    [("smpte170m", "tv", (81, 90, 240)), ("bt709", "tv", (63, 102, 240)), ("bt709", "pc", (54, 99, 255))],
)
def test_colours_follow_the_videos_matrix_and_range(tmp_path, matrix, extent, red, flags):
    options = {"colorspace": matrix, "color_range": extent} | ({"flags": flags} if flags else {})
    (frame,) = read(write(tmp_path / "clip", [planar(*red)], **options))
    assert shown(frame).mean(axis=(0, 1)) == pytest.approx([0, 0, 255], abs=3)


def places(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


def overwrite(path, start, count, byte=b"\0"):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(byte * count)


def test_one_lost_frame_is_one_error_in_its_place(tmp_path):
    path = write(tmp_path / "clip", numbered(30), "mov", "mjpeg")
    for number in (0, 20, 29):
        overwrite(path, *places(path)[number])
    assert list(map(number_of, read(path))) == [None if n in (0, 20, 29) else n for n in range(30)]


@pytest.mark.parametrize(
    ("codec", "share_kept"),
    [
        ("libx264", 0),
        ("libx264", 0.3),
        ("libx265", 0),
        ("mpeg4", 0),
        ("mpeg4", 0.3),
        ("mpeg2video", 0.3),
        ("mjpeg", 0.7),
    ],
)
def test_frames_that_are_predicted_from_damage_are_errors_until_the_next_key_frame(tmp_path, codec, share_kept):
    no_scene_cuts = "0" if codec == "libx264" else "1000000000"
    path = write(tmp_path / "clip", numbered(30), "mov", codec, g="10", bf="0", sc_threshold=no_scene_cuts)
    start, size = places(path)[14]
    kept = int(size * share_kept)
    overwrite(path, start + kept, size - kept, b"\xff" if codec == "mjpeg" else b"\0")
    spoilt = range(14, 15 if codec == "mjpeg" else 20)
    assert list(map(number_of, read(path))) == [None if n in spoilt else n for n in range(30)]


@pytest.mark.parametrize("container", ["matroska", "mpegts", "avi", "mp4"])
def test_reading_goes_on_after_a_wiped_stretch(tmp_path, container):
    muxer = {"cluster_time_limit": "200"} if container == "matroska" else None
    path = write(tmp_path / "clip", numbered(40), container, muxer=muxer, g="10", sc_threshold="0")
    start = places(path)[14][0] + 250
    overwrite(path, start, places(path)[18][0] - start)
    numbers = list(map(number_of, read(path)))
    good = [number for number in numbers if number is not None]
    assert None in numbers and good[:10] == list(range(10)) and good[-20:] == list(range(20, 40))
    assert good == sorted(set(good))


@pytest.mark.parametrize("container", ["avi", "matroska", "mp4"])
def test_a_video_that_was_cut_short_ends_with_an_error(tmp_path, container):
    muxer = {"movflags": "faststart"} if container == "mp4" else None
    path = write(str(tmp_path / "clip"), numbered(30), container, "mjpeg", muxer=muxer)
    os.truncate(path, places(path)[15][0])
    assert list(map(number_of, read(path))) == [*range(15), None]


def test_a_file_opens_no_other_file_and_no_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.ts", numbered(3), "mpegts")
    requests = []
    with serving(lambda request: requests.append(request.path)) as url:
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/other.ts\n#EXT-X-ENDLIST\n"
        files = {"a.m3u8": playlist.format(url), "b.m3u8": playlist.format(tmp_path), "notes.txt": "words " * 999}
        for name, text in (files | {"c.mp4": "ffconcat version 1.0\nfile other.ts\n"}).items():
            (tmp_path / name).write_text(text)
            (frame,) = read(name)
            assert isinstance(frame.image, InputError) and "whole in itself" in str(frame.image)
    assert not requests
