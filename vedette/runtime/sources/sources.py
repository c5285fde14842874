"""SOURCE: an image, a folder of images, an .npz, a video, a camera, a URL or a GStreamer pipeline, as frames."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vedette.data import datasets
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources import kinds, stills
from vedette.runtime.sources.names import CSI_CAMERA, PIPELINE_PREFIX, STREAM_URL, display_name, missing_name

_EXPECTED = "an image, folder, .npz, video, camera, csi://N, gst:PIPELINE, or an RTSP, RTMP or HTTP URL"


class Frames(Iterator[Frame]):
    def __init__(self, frames: Iterator[Frame], is_live: bool = False) -> None:
        self._frames = frames
        self.is_live = is_live  # they never end, and those that are not taken in time are skipped

    def __next__(self) -> Frame:
        return next(self._frames)


def read(sources: Sequence[str], stream: str | None = None) -> Frames:
    """The sources' frames in turn. Each frame's `stream` names its source, and `meta` its file or its position.

    A source that is missing, empty or out of reach is refused before any frame is given. Whatever cannot be read
    later gives a frame that holds the error.
    """
    opened = []
    for number, source in enumerate(sources, 1):
        opened.append(_open(source, stream or display_name(source), number))
        if opened[-1].is_live and number < len(sources):
            raise InputError("got more sources after a camera or stream, which never ends; expected a process for each")
    return Frames(itertools.chain.from_iterable(opened), any(each.is_live for each in opened))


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


def _open(source: str, stream: str, number: int) -> Frames:
    path = Path(source)
    if not os.path.exists(source):  # noqa: PTH110  # a Path raises for a long name, and repeats it
        if (
            source.isdecimal()
            or source.startswith(PIPELINE_PREFIX)
            or any(form.fullmatch(source) for form in (STREAM_URL, CSI_CAMERA))
        ):
            return _stream_frames(source, stream)
        name = missing_name(source)
        raise InputError(f"{f'source {number}' if name is None else repr(name)} does not exist; expected {_EXPECTED}")
    if path.is_char_device():
        return _stream_frames(source, stream)
    if path.is_dir():
        return Frames(stills.folder_frames(path, stream))
    return Frames(_ending_with_any_error(_file_frames(path, stream), stream, {"file": display_name(path)}))


def _stream_frames(source: str, stream: str) -> Frames:
    from vedette.runtime.sources import streams  # FFmpeg is slow to import

    try:
        frames = streams.connect(source, stream)
    except InputError as error:
        raise InputError(f"cannot open {stream}: {error}") from None
    return Frames(_ending_with_any_error(frames, stream, None), isinstance(frames, streams.LiveFrames))


def _file_frames(path: Path, stream: str) -> Iterator[Frame]:
    if path.suffix.lower() == ".npz":
        for index, image in enumerate(datasets.read_npz(path)["images"]):
            yield Frame(image, "rgb", stream, {"frame": index})
    elif kinds.is_still(path):
        yield from stills.file_frames(path, stream)
    else:
        from vedette.runtime.sources import streams

        yield from streams.file_frames(path, stream)


def _ending_with_any_error(frames: Iterator[Frame], stream: str, meta: dict[str, str] | None) -> Iterator[Frame]:
    try:
        yield from frames
    except (InputError, OSError) as error:
        yield Frame(InputError(display_name(str(error))), stream=stream, meta=meta)
