"""How a client learns a server's frame format, and sends frames that are already in it.

Such a frame names the format in its header's `fitted`. A server with any other format does not decide the frame: it
replies with a notice of its own format. So a frame is never resized twice, whatever was reloaded in between.
"""

from typing import Any

import msgspec

from vedette.images import FrameFormat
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


def notice_for(header: wire.Header, frame_format: FrameFormat) -> bytes | None:
    """A server's reply to a frame that was fitted, unless that was to its own format."""
    own = msgspec.to_builtins(frame_format)
    return None if header.fitted == own else msgspec.json.encode(Notice(header.id, own))


def fitted(message: wire.Message, frame_format: FrameFormat) -> wire.Message:
    """With the very pixels that the server would have made of it. Raises InputError as the server would."""
    header, problem = wire.parse(message, 2)
    if problem or header.objects is not None:
        return message
    pixels = wire.to_pixels(header, message[1], frame_format)
    header.color, header.fitted = frame_format.color, msgspec.to_builtins(frame_format)
    header.roi = header.bits = header.range = header.matrix = None
    smaller = wire.pack(pixels, header)
    return smaller if len(smaller[0]) <= wire.MAX_HEADER_BYTES else message
