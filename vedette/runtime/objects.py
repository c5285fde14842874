"""A frame's objects: each box is cut out and decided on its own, and one reply holds all their decisions."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgspec
import numpy as np

from vedette.errors import InputError
from vedette.images import FrameFormat, Pixels
from vedette.runtime.decision import Decision, ObjectBox, TrackId
from vedette.runtime.transport import wire
from vedette.runtime.transport.wire import Header

_WORST_FIRST = {"rejected": 0, "accepted": 1, "error": 2}


class Sighting(msgspec.Struct, gc=False):
    """One object in one frame."""

    header: Header  # the frame's
    arrived_s: float
    sender: Hashable
    track: TrackId | None
    box: ObjectBox | None = None
    pixels: bytes | None = None  # in the bundle's format
    decision: Decision | None = None  # on these pixels alone, if they were scored
    answer: Decision | None = None


def has_objects(header: Header) -> bool:
    return header.objects is not None or header.track is not None


def cut_out(
    header: Header,
    image: Any,
    frame_format: FrameFormat,
    arrived_s: float,
    sender: Hashable = None,
    from_wire: bool = False,
) -> list[Sighting]:
    """Raises InputError for a fault of the whole frame. A box outside the picture gets its own error."""
    layout = wire.layout_of(header)
    if header.objects is None:
        pixels = frame_format.fit(image, layout, header.roi, from_wire)
        return [Sighting(header, arrived_s, sender, header.track, pixels=pixels.tobytes())]
    if header.roi is not None or header.track is not None:
        raise InputError("got objects with a roi or a track; expected each object to have its own box and track")
    sightings = [Sighting(header, arrived_s, sender, each.track, each.box) for each in header.objects]
    crops = frame_format.fit_boxes(image, layout, [each.box for each in header.objects], from_wire)
    for sighting, crop in zip(sightings, crops, strict=True):
        if isinstance(crop, InputError):
            sighting.answer = Decision(status="error", reason=str(crop))
        else:
            sighting.pixels = crop.tobytes()
    return sightings


def decide(sightings: Sequence[Sighting], shape: tuple[int, ...], judge: Callable[[Pixels], list[Decision]]) -> None:
    if waiting := [each for each in sightings if each.pixels]:
        frames = np.frombuffer(bytearray().join(each.pixels or b"" for each in waiting), np.uint8).reshape(-1, *shape)
        for sighting, decision in zip(waiting, judge(frames), strict=True):
            sighting.answer = sighting.decision = decision


def reply(header: Header, sightings: Sequence[Sighting]) -> Decision:
    """For readers that know nothing of objects, the frame has the verdict of its first unknown one, if any."""
    answers = []
    for each in sightings:
        assert each.answer
        each.answer.track, each.answer.box = each.track, each.box
        answers.append(each.answer)
    if header.objects is None:
        return answers[0]
    worst = min(answers, key=lambda answer: _WORST_FIRST[answer.status], default=Decision(status="accepted"))
    return Decision(
        status=worst.status, label=worst.label, confidence=worst.confidence, reason=worst.reason, objects=answers
    )
