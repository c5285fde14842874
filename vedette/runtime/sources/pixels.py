"""From a decoded video frame to the upright BGR picture that a player would show."""

import struct
from fractions import Fraction
from typing import Any

import av
import cv2
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray


class Converter:
    """One for each video, whose first frame says which way is up."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._orientation: tuple[bool, bool, bool] | None = None

    def __call__(self, frame: av.VideoFrame) -> NDArray[Any]:
        self._orientation = transposed, mirrored, upside_down = self._orientation or _orientation(frame)
        shown = _top_field(frame) if frame.interlaced_frame else frame
        pixels: NDArray[Any] = self._reformatter.reformat(shown, frame.width, frame.height, "bgr24").to_ndarray()
        if transposed:
            pixels = cv2.transpose(pixels)
        if mirrored:
            pixels = cv2.flip(pixels, 1)
        return cv2.flip(pixels, 0) if upside_down else pixels


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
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
