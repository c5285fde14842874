import io
import itertools
import queue
import socket
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest

from tests.runtime.sources.clips import motion_jpeg, number_of, numbered, read, serving, write
from vedette.errors import InputError
from vedette.runtime.sources import newest, sources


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


def test_a_live_mp4_is_not_taken_for_a_clip():
    content = write(io.BytesIO(), numbered(20), "mp4", muxer={"movflags": "empty_moov+frag_keyframe"}, g="5").getvalue()
    with serving(sending(content)) as url:
        assert sources.read([url]).is_live


def test_live_sources_are_read_at_once_after_the_files_and_one_that_is_down_joins_later(tmp_path, caplog):
    clip, is_down = str(write(tmp_path / "clip.mkv", numbered(3))), True
    pictures = {f"/{number}": numbered(30)[number] for number in (10, 20, 29)}

    def respond(request):
        if request.path == "/29" and is_down:
            return request.start(503)
        return motion_jpeg(request, itertools.repeat(pictures[request.path]))

    with serving(respond) as url:
        with pytest.raises(InputError, match="different --stream for each"):
            sources.read([f"{url}/10", f"{url}/20"], ["same"])
        frames = sources.read([f"{url}/10", clip, f"{url}/20", f"{url}/29"], ["a", "clip", "b", "c"], fps=20)
        assert [number_of(next(frames)) for _ in range(3)] == [0, 1, 2]
        assert "cannot open c" in caplog.text
        seen, is_down = set(), False
        for frame in itertools.islice(frames, 2000):
            if number_of(frame) is not None:  # or the machine has stalled, and it is stale
                seen.add((frame.stream, number_of(frame)))
                assert 0 <= time.time() - frame.captured_at < 60
            if len(seen) == 3:
                break
        del frames
    assert seen == {("a", 10), ("b", 20), ("c", 29)}


def test_a_frame_that_was_held_up_is_dropped_and_not_passed_off_as_new(monkeypatch):
    monkeypatch.setattr(newest, "MAX_AGE_S", 0.5)
    content, ends = live_matroska(step_ms=200)
    stalled = threading.Event()

    def respond(request):
        request.start()
        request.wfile.write(content[: ends[35]])
        stalled.wait(30)
        time.sleep(1.5)
        request.wfile.write(content[ends[35] : ends[36]])
        time.sleep(1)

    with serving(respond) as url:
        frames = sources.read([url])
        next(frame for frame in frames if frame.meta["frame"] == 35)
        stalled.set()
        late = next(frames)
    decision = late.refusal(0, late.image)
    assert (decision.status, decision.reason, decision.meta["frame"]) == ("dropped", "stale", 36)
    assert time.time() - decision.captured_at > 1.2


def live_matroska(step_ms):
    """With where each frame ends."""
    times_ms = list(range(0, 40 * step_ms, step_ms))  # so that FFmpeg has soon seen enough to start
    content = write(io.BytesIO(), numbered(40), times_ms=times_ms, muxer={"live": "1"}, bf="0").getvalue()
    with av.open(io.BytesIO(content)) as container:
        return content, [content.index(bytes(packet)) + packet.size for packet in container.demux() if packet.size]


def test_a_live_frame_is_given_before_the_next_is_sent():
    content, ends = live_matroska(step_ms=1000)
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
        motion_jpeg(request, [numbered(40)[min(39, next(connections))]] * 10)

    with serving(respond) as url:
        frames = sources.read([f"{url}/video?token=hunter2"])
        (reader,) = (each for each in set(threading.enumerate()) - others if each.name == "camera")
        first = next(frames)
        later = next(frame for frame in itertools.islice(frames, 100) if (number_of(frame) or 0) > number_of(first))
        del frames
        reader.join(30)
    assert later.meta["frame"] > first.meta["frame"] and later.meta["time_s"] > first.meta["time_s"] + 0.2
    assert f"lost {first.stream}" in caplog.text and "hunter2" not in caplog.text and not reader.is_alive()


def test_a_command_keeps_its_status_and_unloads_no_library_under_a_camera_that_hangs():
    script = """
import ctypes, sys
from vedette.cli.main import main
from vedette.runtime.sources import live, streams
live.LiveReader(streams.connector(sys.argv.pop()), print, print, max_age_s=2).start()
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.abort, None, None)
main()
"""
    with socket.create_server(("127.0.0.1", 0)) as mute:
        command = [sys.executable, "-c", script, "send", "typo.png", f"rtsp://127.0.0.1:{mute.getsockname()[1]}"]
        ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1 and "does not exist" in ended.stderr
