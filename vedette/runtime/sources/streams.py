"""Videos, cameras, URLs and pipelines as frames."""

import re
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import av

from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources import containers
from vedette.runtime.sources.damage import cause
from vedette.runtime.sources.gstreamer import Pipeline, csi_pipeline
from vedette.runtime.sources.live import Connection, LiveReader
from vedette.runtime.sources.names import CSI_CAMERA, PIPELINE_PREFIX, STREAM_URL
from vedette.runtime.sources.video import Picture


class LiveFrames(Iterator[Frame]):
    """The source is read until this is dropped."""

    def __init__(self, stream: str, connection: Connection, reconnect: Callable[[], Connection]) -> None:
        self._stream = stream
        self._reader = LiveReader(stream, connection, reconnect)
        weakref.finalize(self, self._reader.close)

    def __next__(self) -> Frame:
        return _frame(*self._reader.newest(), self._stream)


def file_frames(path: Path, stream: str) -> Iterator[Frame]:
    """Raises InputError where the video cannot be read any further."""
    return _every_frame(containers.file_pictures(path), stream)


def connect(source: str, stream: str) -> Iterator[Frame]:
    """Raises InputError at once if it is out of reach."""
    if url := STREAM_URL.fullmatch(source):
        return _url_frames(url, stream)
    if camera := CSI_CAMERA.fullmatch(source):
        return _pipeline_frames(csi_pipeline(camera[1]), stream)
    if source.startswith(PIPELINE_PREFIX):
        return _pipeline_frames(source.removeprefix(PIPELINE_PREFIX), stream)
    open_camera = partial(containers.open_camera, f"/dev/video{source}" if source.isdecimal() else source)
    return LiveFrames(stream, open_camera(), open_camera)


def _url_frames(url: re.Match[str], stream: str) -> Iterator[Frame]:
    video = containers.open_url(url)
    if not containers.is_finite(video):
        return LiveFrames(stream, video, partial(containers.open_url, url))
    video.close()  # its turn may come long after the server's patience has run out
    return _every_frame(containers.clip_pictures(url), stream)


def _pipeline_frames(description: str, stream: str) -> Iterator[Frame]:
    pipeline = Pipeline(description)
    if pipeline.is_live:
        return LiveFrames(stream, pipeline, partial(Pipeline, description))

    def pictures() -> Generator[Picture, None, None]:
        with closing(pipeline):
            yield from pipeline.pictures()

    return _every_frame(pictures(), stream)


def _every_frame(pictures: Generator[Picture, None, None], stream: str) -> Iterator[Frame]:
    number = None
    with closing(pictures):
        for number, picture in enumerate(pictures):
            yield _frame(number, picture, stream)
    if number is None:
        raise InputError("it holds no frame that can be decoded")


def _frame(number: int, picture: Picture, stream: str) -> Frame:
    try:
        image = picture.pixels() if picture.pixels else InputError(picture.damage)
    except av.FFmpegError as error:
        image = InputError(f"the frame's pixels cannot be converted: {cause(error)}")
    return Frame(image, "bgr", stream, {"frame": number, "time_s": picture.time_s})
