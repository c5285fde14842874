"""One image on its way to a decision, with what is to be echoed."""

import operator
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from vedette import images
from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import PLAIN_COLORS, YUV_COLORS, Box, Color, FrameFormat, Layout, Matrix, Pixels, Range
from vedette.runtime.decision import Decision, TrackId
from vedette.runtime.objects import Sighting, cut_out, reply
from vedette.runtime.transport import wire


class StaleError(InputError):
    """Stands for a camera's picture that was too old when it was read."""


class Frame(msgspec.Struct):
    """An image, with the keys of its header: see docs/wire.md. A `color` or `stream` of None is the call's."""

    image: Any  # an array, the bytes of an image file, or the InputError that reading it gave
    color: Color | None = None
    stream: Any = None
    meta: Any = None
    roi: Box | None = None
    bits: int | None = None
    range: Range | None = None
    matrix: Matrix | None = None
    objects: Sequence[Mapping[str, Any]] | None = None  # each {"box": (x, y, width, height), "track": ID}
    track: TrackId | None = None
    captured_at: float | None = None
    from_video: bool = False

    def pack(self, number: int, may_borrow: bool = False) -> wire.Message:
        """As plain pixels or a file, which every release's server reads; but YUV is shrunk before it is converted."""
        image, color = self._image(), self.color or "rgb"
        is_yuv = color in YUV_COLORS and images.is_8_bit_yuv(image, self.layout)
        if not is_yuv and (color not in PLAIN_COLORS or self.bits is not None or self.range or self.matrix):
            image, color = images.to_plain(image, self.layout)
        elif isinstance(image, bytes) and not images.is_sendable(image):
            with suppress(InputError):  # the server says what is wrong with it
                image, color = images.to_plain(image, Layout())
        header = wire.Header(color=color, roi=self._box(), stream=self.stream, id=number, meta=self.meta)
        if is_yuv:
            wire.state_layout(header, self.layout)
        if self.has_objects or self.captured_at is not None:
            stated = wire.checked(objects=self.objects, track=self.track, captured_at=self.captured_at)
            header.objects, header.track, header.captured_at = stated.objects, stated.track, stated.captured_at
        try:
            message = wire.pack(image, header, may_borrow)
        except (TypeError, UnicodeError, RecursionError) as error:
            raise InputError(f"got a stream or meta that is not JSON: {error}") from error
        wire.check_sendable(*message)
        return message

    def fit(self, frame_format: FrameFormat) -> Pixels:
        """What a server would make of it."""
        return frame_format.fit(self._image(), self.layout, self._box())

    @property
    def layout(self) -> Layout:
        return Layout(self.color or "rgb", self.bits, self.range, self.matrix, self.from_video)

    @property
    def has_objects(self) -> bool:
        return self.objects is not None or self.track is not None

    def cut_out(self, number: int, frame_format: FrameFormat) -> tuple[wire.Header, list[Sighting]]:
        """What a server would make of a frame that has objects."""
        header = wire.checked(objects=self.objects, track=self.track, captured_at=self.captured_at)
        wire.state_layout(header, self.layout)
        header.roi, header.stream, header.id = self._box(), self.stream, number
        return header, cut_out(header, self._image(), frame_format, time.monotonic())

    def refusal(self, number: int, error: InputError) -> Decision:
        decision = Decision(stream=self.stream, id=number, status="error", reason=str(error), meta=self.meta)
        if isinstance(error, StaleError):
            decision.status, decision.reason, decision.captured_at = "dropped", "stale", self.captured_at
        return decision

    def _image(self) -> Any:
        image = self.image
        if isinstance(image, np.ndarray | bytes):
            return image
        if isinstance(image, InputError):
            raise image
        if isinstance(image, str | os.PathLike):
            raise InputError(f"got the path {image!s:.100}; expected an array, or the file's bytes from read_bytes()")
        return bytes(image) if isinstance(image, bytearray | memoryview) else images.as_array(image)

    def _box(self) -> Box | None:
        if self.roi is None:
            return None
        try:
            x, y, width, height = map(operator.index, self.roi)
        except (TypeError, ValueError):
            raise InputError(f"got roi {self.roi!r:.100}; expected four integers: x, y, width, height") from None
        return x, y, width, height


def as_frame(item: Any, color: Color, stream: Any = None) -> Frame:
    """A call's `color` and `stream` apply wherever the item does not state its own."""
    if not isinstance(item, Frame):
        return Frame(item, color, stream)
    if item.color is not None and (item.stream is not None or stream is None):
        return item
    return msgspec.structs.replace(
        item, color=item.color or color, stream=stream if item.stream is None else item.stream
    )


def check_batch(items: Any) -> None:
    if isinstance(items, Frame | bytes | bytearray | str):
        raise InputError(f"got one {type(items).__name__}; expected a batch: pass one image as [image]")
    images.check_batch(items)


def decide_each(
    items: Any,
    color: Color,
    bundle: Bundle,
    decide: Callable[[Pixels], list[Decision]],
    decide_objects: Callable[[list[Sighting]], None],
    numbers: Iterator[int],
) -> list[Decision]:
    """For a caller in this process: bring its images to the bundle's format, and decide them.

    A frame that has objects takes one of `numbers` as its id, by which an event can name it.
    """
    frame_format = bundle.manifest.frame
    if isinstance(items, np.ndarray) and items.dtype.char != "H":  # 16-bit frames are judged one by one, as if sent
        return decide(frame_format.fit_all(items, color))
    check_batch(items)
    items, layout = list(items), Layout(color)
    batch = np.empty((len(items), *frame_format.shape), np.uint8)
    cut: dict[int, tuple[wire.Header, list[Sighting]]] = {}  # by place among the items
    for place, item in enumerate(items):
        if isinstance(item, np.ndarray):
            batch[place - len(cut)] = frame_format.fit(item, layout)
        elif (frame := as_frame(item, color)).has_objects:
            cut[place] = frame.cut_out(next(numbers), frame_format)
        else:
            batch[place - len(cut)] = frame.fit(frame_format)
    decisions = decide(batch[: len(items) - len(cut)])
    if cut:
        decide_objects([sighting for _, sightings in cut.values() for sighting in sightings])
    for place, (header, sightings) in cut.items():
        decision = reply(header, sightings)
        decision.id, decision.bundle = header.id, decision.bundle or bundle.id
        decisions.insert(place, decision)
    for item, decision in zip(items, decisions, strict=True):
        if isinstance(item, Frame):
            decision.stream, decision.meta, decision.captured_at = item.stream, item.meta, item.captured_at
    return decisions
