"""Videos, cameras, URLs and pipelines as frames."""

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
from vedette.runtime.sources.live import Connection
from vedette.runtime.sources.names import CSI_CAMERA, PIPELINE_PREFIX, STREAM_URL
from vedette.runtime.sources.video import Picture, Video


def file_frames(path: Path, stream: str) -> Iterator[Frame]:
    """Raises InputError where the video cannot be read any further."""
    return _every_frame(containers.file_pictures(path), stream)


def connector(source: str) -> Callable[[], Video | Pipeline]:
    """What opens it. That raises InputError if it is out of reach."""
    if url := STREAM_URL.fullmatch(source):
        return partial(containers.open_url, url)
    if camera := CSI_CAMERA.fullmatch(source):
        return partial(Pipeline, csi_pipeline(camera[1]))
    if source.startswith(PIPELINE_PREFIX):
        return partial(Pipeline, source.removeprefix(PIPELINE_PREFIX))
    return partial(containers.open_camera, f"/dev/video{source}" if source.isdecimal() else source)


def connect(source: str, stream: str) -> Iterator[Frame] | Connection:
    """A recording's frames, or the connection to a live source. Raises InputError at once if it is out of reach."""
    opened = connector(source)()
    if isinstance(opened, Pipeline):
        return opened if opened.is_live else _every_frame(_pipeline_pictures(opened), stream)
    if (url := STREAM_URL.fullmatch(source)) and containers.is_finite(opened):
        opened.close()  # its turn may come long after the server's patience has run out
        return _every_frame(containers.clip_pictures(url), stream)
    return opened


def _pipeline_pictures(pipeline: Pipeline) -> Generator[Picture, None, None]:
    with closing(pipeline):
        yield from pipeline.pictures()


def _every_frame(pictures: Generator[Picture, None, None], stream: str) -> Iterator[Frame]:
    number = None
    with closing(pictures):
        for number, picture in enumerate(pictures):
            yield as_frame(number, picture, stream)
    if number is None:
        raise InputError("it holds no frame that can be decoded")


def as_frame(number: int, picture: Picture, stream: str) -> Frame:
    try:
        frame = picture.pixels() if picture.pixels else Frame(InputError(picture.damage))
    except av.FFmpegError as error:
        frame = Frame(InputError(f"the frame's pixels cannot be converted: {cause(error)}"))
    frame.stream, frame.meta = stream, {"frame": number, "time_s": picture.time_s}
    return frame
