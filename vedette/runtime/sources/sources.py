"""SOURCE: an image, a folder of images, an .npz, a video, a camera, a URL or a GStreamer pipeline, as frames."""

import itertools
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from vedette.data import datasets
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.sources import kinds, stills
from vedette.runtime.sources.names import display_name, is_stream, missing_name

log = logging.getLogger(__name__)

_MOST_CALLS = 32
_EXPECTED = "an image, folder, .npz, video, camera, csi://N, gst:PIPELINE, or an RTSP, RTMP or HTTP URL"


class Frames(Iterator[Frame]):
    def __init__(self, frames: Iterator[Frame], live_sources: int) -> None:
        self._frames = frames
        self.live_sources = live_sources
        self.is_live = live_sources > 0  # they never end, and those that are not taken in time are skipped

    def __next__(self) -> Frame:
        return next(self._frames)


def read(sources: Sequence[str], names: Sequence[str] = (), fps: float | None = None) -> Frames:
    """The frames of the sources that end, in turn; and then of all the live ones at once, each at up to `fps`.

    Each frame's `stream` names its source, and `meta` its file or its position. `names` has one name for all, or one
    for each. A source that is missing, empty or out of reach is refused before any frame is given, but beside a live
    one, a stream that is out of reach is tried until it answers. Whatever cannot be read later gives a frame that holds
    the error.
    """
    if len(names) not in (0, 1, len(sources)):
        raise InputError(f"got {len(names)} names for {len(sources)} sources; expected one for all, or one for each")
    if fps is not None and not fps > 0:
        raise InputError(f"got {fps:g} frames a second; expected a number above 0")
    streams = [name or display_name(source) for source, name in zip(sources, itertools.cycle(names or [""]))]
    opened = [_open_files(*each) for each in zip(sources, streams, itertools.count(1))]
    with ThreadPoolExecutor(_MOST_CALLS) as pool:  # each may take until its timeout
        calls = {row: pool.submit(_connect, sources[row], streams[row]) for row, each in enumerate(opened) if not each}
    results: list[Any] = [each or calls[row].result() for row, each in enumerate(opened)]

    finite = itertools.chain.from_iterable(each for each in results if isinstance(each, Iterator))
    frames = finite if fps is None else paced(finite, fps)
    live = [(sources[row], streams[row], each) for row, each in enumerate(results) if not isinstance(each, Iterator)]
    if not live:
        return Frames(frames, 0)
    if all(isinstance(result, InputError) for *_, result in live):
        raise live[0][2]
    if names and len({stream for _, stream, _ in live}) < len(live):
        raise InputError("got one name for several live sources; expected a different --stream for each source")

    from vedette.runtime.sources.newest import NewestFrames

    newest = NewestFrames(fps)
    for source, stream, result in live:
        if isinstance(result, InputError):
            log.warning("%s; trying until it answers", result)
        newest.add(source, stream, None if isinstance(result, InputError) else result)
    return Frames(itertools.chain(frames, newest), len(live))


def paced(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """At most `fps` frames a second. Time lost to a stall is not made up with a burst."""
    due_s = time.monotonic()
    for frame in frames:
        yield frame
        now_s = time.monotonic()
        due_s = max(due_s + 1 / fps, now_s - 0.01)
        time.sleep(max(0.0, due_s - now_s))


def _open_files(source: str, stream: str, number: int) -> Iterator[Frame] | None:
    """None for a camera, a URL or a pipeline."""
    path = Path(source)
    if not os.path.exists(source):  # noqa: PTH110  # a Path raises for a long name, and repeats it
        if is_stream(source):
            return None
        name = missing_name(source)
        raise InputError(f"{f'source {number}' if name is None else repr(name)} does not exist; expected {_EXPECTED}")
    if path.is_char_device():
        return None
    if path.is_dir():
        return stills.folder_frames(path, stream)
    return _ending_with_any_error(_file_frames(path, stream), stream, {"file": display_name(path)})


def _connect(source: str, stream: str) -> Any:
    """A recording's frames, a live source's connection, or the InputError that says why there is neither."""
    from vedette.runtime.sources import streams  # FFmpeg is slow to import

    try:
        opened = streams.connect(source, stream)
    except InputError as error:
        return InputError(f"cannot open {stream}: {error}")
    return _ending_with_any_error(opened, stream, None) if isinstance(opened, Iterator) else opened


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
