"""Opening files, URLs and cameras, each with access to no more than it needs. Errors name neither file nor URL."""

import os
import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av

from vedette.errors import InputError
from vedette.images import MAX_PIXELS
from vedette.runtime.sources.damage import cause, complaint_count
from vedette.runtime.sources.names import ESCAPE_THE_PASSWORD, check_host
from vedette.runtime.sources.video import Picture, Video

TIMEOUT_S = 10

# With genpts, it would wait for later frames to make up a missing time.
_OPTIONS = {"fflags": "-genpts", "fpsprobesize": "0", "max_pixels": str(MAX_PIXELS)}
_NETWORK_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,rtmp,rtmps,crypto",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    "analyzeduration": "5000000",  # µs; for FLV it would otherwise wait 90 s for sound that never comes
}
# Before 19, which Python 3.10 cannot have, PyAV refuses a title that is not UTF-8.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_video(target: Any, options: dict[str, str], **settings: Any) -> Video:
    try:
        return Video(av.open(target, "r", options=_OPTIONS | options, **_ANY_METADATA, **settings))
    except av.FFmpegError as error:
        raise InputError(cause(error)) from None


def file_pictures(path: Path) -> Generator[Picture, None, None]:
    """On all cores while the file is sound. From the first sign of damage, it is read again, a frame at a time."""
    given = 0
    if path.is_file():
        with _open_file(path) as video:
            complaints = complaint_count()
            for picture in video.pictures(frame_threads=True):
                if picture.damage or complaint_count() != complaints:
                    break
                yield picture
                given += 1
            else:
                if complaint_count() == complaints:
                    return
    with _open_file(path) as video:
        yield from islice(video.pictures(), given, None)


@contextmanager
def _open_file(path: Path) -> Iterator[Video]:
    """FFmpeg gets no name and no protocol, so a playlist in disguise reaches no other file and no address."""
    with os.fdopen(os.open(path, os.O_RDONLY), "rb", buffering=0) as file:
        try:
            video = open_video(file, {"protocol_whitelist": "none"}, buffer_size=256 * 1024)
        except InputError as error:
            raise InputError(f"expected an image, or a video that is whole in itself ({error})") from None
        with closing(video):
            yield video


def open_camera(device: str) -> Video:
    try:
        return open_video(device, {"video_size": "640x480"}, format="v4l2")  # the driver takes its nearest size
    except ValueError as error:  # also where FFmpeg has no V4L2
        raise InputError(f"{error}; expected a V4L2 camera, or csi://N for a Jetson's CSI camera") from None


def open_url(url: re.Match[str]) -> Video:
    check_host(url)
    try:
        return open_video(_address(url), _NETWORK_OPTIONS, timeout=TIMEOUT_S)
    except InputError as error:
        raise InputError(f"{error}; {ESCAPE_THE_PASSWORD}" if "@" in url["rest"] else str(error)) from None


def is_finite(video: Video) -> bool:
    """Whether what is behind a URL is a recording."""
    container = video.container
    if container.format.name in ("hls", "dash"):  # the size is the playlist's
        return bool(container.duration)
    if (container.size or 0) > 0:
        return True
    # A live MP4 comes in fragments, and declares the first one's duration.
    return bool(video.stream.frames if _is_mp4(video) else container.duration)


def clip_pictures(url: re.Match[str]) -> Generator[Picture, None, None]:
    with closing(open_url(url)) as video:
        pictures = video.pictures()
        try:
            first = next(pictures, None)
        except InputError:
            if not _is_mp4(video):
                raise
            first = None
        if not _is_mp4(video) or (first and not first.damage):
            yield from chain([first] if first else [], pictures)
            return
    # An MP4's index is often at its end, and some servers cannot go back from there.
    with tempfile.NamedTemporaryFile() as copy:
        try:
            with av.open(_address(url), format="data", options=_NETWORK_OPTIONS, timeout=TIMEOUT_S) as download:
                copy.writelines(download.demux())
        except av.FFmpegError as error:
            raise InputError(f"the download broke off: {cause(error)}") from None
        copy.flush()
        yield from file_pictures(Path(copy.name))


def _is_mp4(video: Video) -> bool:
    return "mp4" in video.container.format.name


def _address(url: re.Match[str]) -> str:
    return f"{url['scheme'].lower()}://{url['authority']}{url['rest']}"
