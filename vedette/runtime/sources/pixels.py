"""From a decoded video frame to the upright picture that a player would show.

The usual kinds of YUV stay as they are, so that only a box, or the shrunk picture, has to be converted.
"""

import struct
from fractions import Fraction
from typing import Any

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from vedette.images import Color, Matrix, Range, yuv
from vedette.runtime.frame import Frame

_Orientation = tuple[bool, bool, bool]  # transposed, mirrored, upside down

_COLORS: dict[str, Color] = {"yuv420p": "i420", "yuvj420p": "i420", "yuv422p": "i422", "yuvj422p": "i422"}
_MATRICES: dict[int, Matrix] = {number: name for name, number in yuv.FFMPEG_MATRICES.items()}
_MATRICES |= {2: "bt601", 6: "bt601"}  # unstated, and NTSC's


class Converter:
    """One for each video, whose first frame says which way is up."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._orientation: _Orientation | None = None

    def __call__(self, frame: av.VideoFrame) -> Frame:
        self._orientation = orientation = self._orientation or _orientation(frame)
        if unconverted := _unconverted(frame, orientation):
            return unconverted
        shown = _top_field(frame) if frame.interlaced_frame else frame
        pixels = self._reformatter.reformat(shown, frame.width, frame.height, "bgr24").to_ndarray()
        return Frame(_upright(pixels, *orientation), "bgr")


def _unconverted(frame: av.VideoFrame, orientation: _Orientation) -> Frame | None:
    color, matrix = _COLORS.get(frame.format.name), _MATRICES.get(frame.colorspace)
    is_regular = not (frame.width % 2 or frame.height % 2 or frame.interlaced_frame)
    if not (color and matrix and is_regular) or (color == "i422" and orientation[0]):
        return None
    planes = [_upright(plane, *orientation) for plane in yuv.planes_of_video(frame)]
    samples = np.empty((sum(plane.size for plane in planes) // planes[0].shape[1], planes[0].shape[1], 1), np.uint8)
    for source, target in zip(planes, yuv.planes(samples, color), strict=True):
        target[:] = source
    span: Range = "full" if frame.color_range == yuv.FFMPEG_FULL_RANGE or "j" in frame.format.name else "limited"
    return Frame(samples, color, range=span, matrix=matrix, from_video=True)


def _upright(pixels: NDArray[Any], transposed: bool, mirrored: bool, upside_down: bool) -> NDArray[Any]:
    if transposed:
        pixels = cv2.transpose(pixels)
    if mirrored:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if upside_down else pixels


def _orientation(frame: av.VideoFrame) -> _Orientation:
    """The display matrix takes (x, y) to (ax + cy, bx + dy)."""
    matrix: Any = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


def _top_field(frame: av.VideoFrame) -> av.VideoFrame:
    """One instant, without combing. Filters that blend fields would hold each frame until the next one came."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
