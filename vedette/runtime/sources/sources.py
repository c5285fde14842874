"""SOURCE: an image, a folder of images, an .npz, a video file, a camera or a network stream, as frames."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from vedette.data import datasets
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources import stills
from vedette.runtime.sources.names import STREAM_URL, display_name

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".h264", ".h265", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".ogv", ".ts", ".webm", ".wmv"}
)
_STREAM_TIMEOUT_MS = 10_000
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 8.0


def is_live(source: str) -> bool:
    """A camera (its number or its device) or a stream's URL: a source with no end."""
    path = Path(source)
    return bool(STREAM_URL.match(source)) or path.is_char_device() or (source.isdecimal() and not path.exists())


def read(sources: Sequence[str], stream: str | None = None) -> Iterator[Frame]:
    """The sources' frames in turn. Each frame's `stream` names its source, and `meta` its file or its position.

    A source that is missing or empty is refused before any frame is given. A file that cannot be read gives a frame
    that holds the error.
    """
    if len(sources) > 1 and any(map(is_live, sources[:-1])):
        raise InputError("got more sources after a camera or stream, which never ends; expected one process for each")
    return itertools.chain.from_iterable([_open(source, stream or display_name(source)) for source in sources])


def paced(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """At most `fps` frames a second. Time lost to a stall is not made up with a burst."""
    if not fps > 0:
        raise InputError(f"got {fps:g} frames a second; expected a number above 0")
    due_s = time.monotonic()
    for frame in frames:
        yield frame
        now_s = time.monotonic()
        due_s = max(due_s + 1 / fps, now_s - 0.01)
        time.sleep(max(0.0, due_s - now_s))  # before the next read, so that a camera's frame is fresh


def _open(source: str, stream: str) -> Iterator[Frame]:
    path = Path(source)
    if is_live(source):
        return _live_frames(source, stream)
    if not source or not path.exists():
        raise InputError(
            f"{display_name(source)!r} does not exist; expected an image, folder, .npz, video, camera or RTSP URL"
        )
    if not path.is_dir():
        return _file_frames(path, stream)
    return stills.folder_frames(path, stream)


def _file_frames(path: Path, stream: str) -> Iterator[Frame]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz":
            for index, image in enumerate(datasets.read_npz(path)["images"]):
                yield Frame(image, "rgb", stream, {"frame": index})
        elif suffix in VIDEO_SUFFIXES:
            yield from _video_frames(path, stream)
        else:
            yield from stills.file_frames(path, stream)
    except (InputError, OSError) as error:
        yield Frame(InputError(display_name(str(error))), stream=stream, meta={"file": display_name(path)})


def _video_frames(path: Path, stream: str) -> Iterator[Frame]:
    capture = _capture(str(path.absolute()), cv2.CAP_FFMPEG)  # absolute, or a colon in the name would be a protocol
    try:
        declared, count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0
        while (image := capture.read()[1]) is not None:
            yield Frame(image, "bgr", stream, {"frame": count})
            count += 1
    finally:
        capture.release()
    if not count:
        raise InputError(f"{path} holds no frame that can be decoded; expected a whole video file")
    if count < 0.95 * declared - 1:  # some containers only estimate their length
        log.warning("%s ended after %d of the %d frames that it declares", display_name(path), count, declared)


def _capture(target: str | int, api: int, *settings: int) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # both would print on their own, with the URL's password
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2.VideoCapture(target, api, list(settings))  # type: ignore[call-overload]


def _live_frames(source: str, stream: str) -> Iterator[Frame]:
    camera = _Camera(source)
    try:
        while True:
            index, image = camera.newest()
            yield Frame(image, "bgr", stream, {"frame": index})
    finally:
        camera.close()


class _Camera:
    """Reads all the time and keeps only the newest frame, so that a slow reader skips frames and never lags."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._newest: tuple[int, Any] | None = None
        self._arrived = threading.Condition()
        self._closed = threading.Event()
        capture = self._connect()
        if not capture.isOpened():
            raise InputError(f"cannot open the camera or stream {display_name(source)}")
        self._thread = threading.Thread(target=self._read, args=(capture,), name="camera", daemon=True)
        self._thread.start()

    def newest(self) -> tuple[int, Any]:
        with self._arrived:
            while self._newest is None:
                self._arrived.wait()
            newest, self._newest = self._newest, None
            return newest

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _connect(self) -> cv2.VideoCapture:
        if STREAM_URL.match(self._source):
            opening, reading = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC
            return _capture(self._source, cv2.CAP_FFMPEG, opening, _STREAM_TIMEOUT_MS, reading, _STREAM_TIMEOUT_MS)
        return _capture(int(self._source) if self._source.isdecimal() else self._source, cv2.CAP_ANY)

    def _read(self, capture: cv2.VideoCapture) -> None:
        count, retry_s = 0, _FIRST_RETRY_S
        while not self._closed.is_set():
            if (image := capture.read()[1]) is not None:
                with self._arrived:
                    self._newest = count, image
                    self._arrived.notify()
                count, retry_s = count + 1, _FIRST_RETRY_S
                continue
            if retry_s == _FIRST_RETRY_S:
                log.warning("lost %s; trying until it is back", display_name(self._source))
            capture.release()
            if not self._closed.wait(retry_s):
                capture, retry_s = self._connect(), min(2 * retry_s, _LONGEST_RETRY_S)
        capture.release()
