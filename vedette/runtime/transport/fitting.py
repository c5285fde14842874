"""How a client learns a server's frame format, and sends frames that are already in it.

Such a frame names the format in its header's `fitted`. A server with any other format does not decide the frame: it
replies with a notice of its own format. So a frame is never resized twice, whatever was reloaded in between.
"""

import math
from typing import Any

import msgspec
import numpy as np

from vedette.errors import InputError
from vedette.images import FrameFormat, Layout, Pixels
from vedette.images.samples import MAX_SIDE
from vedette.runtime.decision import ObjectBox
from vedette.runtime.transport import wire

QUESTION_ID = -1
QUESTION = wire.pack(b"", wire.Header(id=QUESTION_ID, fitted={}, meta="not a frame: a client asks for the format"))
"""Fitted to no format at all. A server from before notices answers it with an `error`."""


class Notice(msgspec.Struct):
    id: Any
    frame: dict[str, Any]

    @property
    def frame_format(self) -> FrameFormat | None:
        """None if it says anything that this release does not understand."""
        try:
            frame_format = msgspec.convert(self.frame, FrameFormat)
        except msgspec.ValidationError:
            return None
        return frame_format if msgspec.to_builtins(frame_format) == self.frame else None


decode_notice = msgspec.json.Decoder(Notice).decode


def notice_for(header: wire.Header, frame_format: FrameFormat, wants_whole: bool = False) -> bytes | None:
    """A server's reply to a frame that was fitted, unless that was to its own format."""
    own = msgspec.to_builtins(frame_format)
    stated = own | {"whole": True} if wants_whole else own  # no client shrinks to a format with a key that it lacks
    return None if header.fitted == own else msgspec.json.encode(Notice(header.id, stated))


def fitted(message: wire.Message, frame_format: FrameFormat) -> wire.Message:
    """With the very pixels that the server would have made of it. Raises InputError as the server would."""
    header, problem = wire.parse(message, 2)
    if problem:
        return message
    if header.objects is None:
        pixels = wire.to_pixels(header, message[1], frame_format)
    elif header.roi is None and _is_smaller_stacked(len(header.objects), len(message[1]), frame_format):
        pixels = _stacked(header, message[1], frame_format)
    else:
        return message
    header.roi, header.fitted = None, msgspec.to_builtins(frame_format)
    wire.state_layout(header, Layout(frame_format.color))
    smaller = wire.pack(pixels, header)
    return smaller if len(smaller[0]) <= wire.MAX_HEADER_BYTES else message


def boxes_in_payload(header: wire.Header, frame_format: FrameFormat) -> list[ObjectBox]:
    """A fitted frame holds its objects' crops, one below the other."""
    boxes = [each.box for each in header.objects or ()]
    height, width = frame_format.height, frame_format.width
    return boxes if header.fitted is None else [(0, row * height, width, height) for row in range(len(boxes))]


def _is_smaller_stacked(objects: int, payload_bytes: int, frame_format: FrameFormat) -> bool:
    return objects * math.prod(frame_format.shape) < payload_bytes and objects * frame_format.height <= MAX_SIDE


def _stacked(header: wire.Header, payload: wire.Payload, frame_format: FrameFormat) -> Pixels:
    image, boxes = wire.to_image(header, payload), boxes_in_payload(header, frame_format)
    crops = []
    for crop in frame_format.fit_boxes(image, wire.layout_of(header), boxes, from_wire=True):
        if isinstance(crop, InputError):
            raise crop
        crops.append(crop)
    return np.concatenate(crops) if crops else np.zeros((1, 1, frame_format.shape[2]), np.uint8)
