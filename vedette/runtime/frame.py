"""One image on its way to a decision, with what is to be echoed."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import Box, Color, FrameFormat, Pixels
from vedette.runtime.decision import Decision
from vedette.runtime.transport import wire


class Frame(msgspec.Struct):
    image: Any  # an array, the bytes of an image file, or the InputError that reading it gave
    color: Color = "rgb"
    stream: Any = None
    meta: Any = None
    roi: Box | None = None

    def pack(self, number: int) -> tuple[bytes, bytes]:
        header = wire.Header(color=self.color, roi=self.roi, stream=self.stream, id=number, meta=self.meta)
        try:
            message = wire.pack(self._image(), header)
        except (TypeError, UnicodeError, RecursionError) as error:
            raise InputError(f"got a stream, meta or roi that is not JSON: {error}") from error
        wire.check_sendable(*message)
        return message

    def fit(self, frame_format: FrameFormat) -> Pixels:
        """What a server would make of it."""
        return frame_format.fit(self._image(), self.color, self.roi)

    def refusal(self, number: int, error: InputError) -> Decision:
        return Decision(stream=self.stream, id=number, status="error", reason=str(error), meta=self.meta)

    def _image(self) -> Any:
        image = self.image
        if isinstance(image, np.ndarray | bytes):
            return image
        if isinstance(image, InputError):
            raise image
        return bytes(image) if isinstance(image, bytearray | memoryview) else np.asarray(image)


def decide_each(items: Any, color: Color, bundle: Bundle, decide: Callable[[Pixels], list[Decision]]) -> list[Decision]:
    """For a caller in this process: bring its images to the bundle's format, and decide them."""
    return decide(bundle.manifest.frame.fit_all(items, color))
