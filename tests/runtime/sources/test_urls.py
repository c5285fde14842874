import io
import itertools
import queue
import threading
import time

import av
import numpy as np
import pytest

from tests.runtime.sources.clips import number_of, numbered, read, serving, write
from vedette.errors import InputError
from vedette.runtime.sources import sources


def sending(content, declared_bytes=None):
    """Like Python's own server, it cannot send a range."""

    def respond(request):
        request.start(**({"Content_Length": declared_bytes} if declared_bytes else {}))
        request.wfile.write(content)

    return respond


@pytest.mark.parametrize(
    ("container", "has_length"), [("matroska", True), ("matroska", False), ("mpegts", True), ("mp4", True)]
)
def test_a_clip_ends_and_a_slow_reader_loses_none_of_it(container, has_length):
    images = [np.tile(image, (4, 4, 1)) for image in numbered(30)]  # more than FFmpeg's buffer holds
    content = write(io.BytesIO(), images, container, crf="0", g="1").getvalue()
    with serving(sending(content, has_length and len(content))) as url:
        frames = sources.read([f"{url}/clip", f"{url}/again"])
        time.sleep(0.05)
        assert not frames.is_live and list(map(number_of, frames)) == 2 * list(range(30))


def test_a_download_that_breaks_off_ends_with_an_error():
    content = write(io.BytesIO(), numbered(30), codec="mjpeg").getvalue()
    with serving(sending(content[: len(content) // 2], len(content))) as url:
        *numbers, last = map(number_of, read(url))
    assert numbers == list(range(len(numbers))) and len(numbers) > 10 and last is None


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_playlist_is_live_until_it_has_ended(has_ended):
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n" + b"#EXT-X-ENDLIST\n" * has_ended
    files = {"/a.m3u8": playlist, "/a.ts": write(io.BytesIO(), numbered(25), "mpegts").getvalue()}
    with serving(lambda request: sending(files[request.path], len(files[request.path]))(request)) as url:
        assert sources.read([f"{url}/a.m3u8"]).is_live != has_ended


def test_a_server_cannot_have_a_local_file_read(tmp_path):
    clip = write(tmp_path / "private.ts", numbered(3), "mpegts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{clip}\n#EXT-X-ENDLIST\n".encode()
    with serving(sending(playlist, len(playlist))) as url, pytest.raises(InputError, match="cannot open"):
        read(f"{url}/a.m3u8")


def test_a_live_mp4_is_not_taken_for_a_clip_and_nothing_may_follow_it():
    content = write(io.BytesIO(), numbered(20), "mp4", muxer={"movflags": "empty_moov+frag_keyframe"}, g="5").getvalue()
    with serving(sending(content)) as url, pytest.raises(InputError, match="never ends"):
        sources.read([url, url])


def test_a_live_frame_is_given_before_the_next_is_sent():
    times_ms = list(range(0, 40_000, 1000))  # so that FFmpeg has soon seen enough to start
    content = write(io.BytesIO(), numbered(40), times_ms=times_ms, muxer={"live": "1"}, bf="0").getvalue()
    with av.open(io.BytesIO(content)) as container:
        ends = [content.index(bytes(packet)) + packet.size for packet in container.demux() if packet.size]
    wanted = queue.SimpleQueue()

    def respond(request):
        request.start()
        for start, end in itertools.pairwise([0, *ends[30:]]):
            request.wfile.write(content[start:end])
            wanted.get(timeout=30)

    with serving(respond) as url:
        frames = sources.read([url])
        next(frame for frame in frames if number_of(frame) == 30)
        for number in range(31, 40):
            wanted.put(None)
            assert number_of(next(frames)) == number
        wanted.put(None)


def test_a_lost_camera_is_reconnected_and_is_let_go_when_its_frames_are(caplog):
    connections, others = itertools.count(), set(threading.enumerate())

    def respond(request):
        """Hangs up after a few frames, and is brighter each time."""
        jpeg = write(io.BytesIO(), [numbered(40)[min(39, next(connections))]], "mjpeg", "mjpeg").getvalue()
        request.start(Content_Type="multipart/x-mixed-replace; boundary=frame")
        for _ in range(10):
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
            time.sleep(0.01)

    with serving(respond) as url:
        frames = sources.read([f"{url}/video?token=hunter2"])
        (reader,) = (each for each in set(threading.enumerate()) - others if each.name == "camera")
        first = next(frames)
        later = next(frame for frame in itertools.islice(frames, 100) if (number_of(frame) or 0) > number_of(first))
        del frames
        reader.join(30)
    assert later.meta["frame"] > first.meta["frame"] and later.meta["time_s"] > first.meta["time_s"] + 0.2
    assert f"lost {first.stream}" in caplog.text and "hunter2" not in caplog.text and not reader.is_alive()
