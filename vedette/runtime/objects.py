"""A frame's objects: each box is cut out and decided on its own, and one reply holds all their decisions."""

from collections.abc import Hashable, Sequence
from typing import Any

import msgspec

from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.decision import Decision, ObjectBox, TrackId
from vedette.runtime.transport import fitting, wire
from vedette.runtime.transport.wire import Header

MAX_NAMES_BYTES = 1024
"""Of a tracked frame's `stream` and `id` together, as JSON. Each track keeps them."""

_WORST_FIRST = {"rejected": 0, "accepted": 1, "error": 2}


class Sighting(msgspec.Struct, gc=False):
    """One object in one frame."""

    header: Header  # the frame's
    arrived_s: float
    track: TrackId | None
    box: ObjectBox | None = None
    pixels: bytes | None = None  # in the bundle's format
    key: Hashable = None  # of its track, among those of every stream
    begins_track: bool = False
    stream_json: bytes = b""
    id_json: bytes = b""
    decision: Decision | None = None  # on these pixels alone, if they were scored
    answer: Decision | None = None
    original: Any = None  # the frame's payload, if rejects are saved from that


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
    """Raises InputError for a fault of the whole frame. A fault of one box is that box's answer."""
    layout = wire.layout_of(header)
    if header.objects is None:
        pixels = frame_format.fit(image, layout, header.roi, from_wire)
        sightings = [Sighting(header, arrived_s, header.track, pixels=pixels.tobytes())]
    elif header.roi is not None or header.track is not None:
        raise InputError("got objects with a roi or a track; expected each object to have its own box and track")
    else:
        sightings = [Sighting(header, arrived_s, each.track, each.box) for each in header.objects]
        crops = frame_format.fit_boxes(image, layout, fitting.boxes_in_payload(header, frame_format), from_wire)
        for sighting, crop in zip(sightings, crops, strict=True):
            if isinstance(crop, InputError):
                sighting.answer = Decision(status="error", reason=str(crop))
            else:
                sighting.pixels = crop.tobytes()
    if tracked := [each for each in sightings if each.pixels and _is_track(each.track)]:
        _give_keys(tracked, header, sender)
    return sightings


def _is_track(track: TrackId | None) -> bool:
    """Trackers give -1 to every box that they have yet to confirm."""
    return isinstance(track, str) or (track is not None and track >= 0)


def _give_keys(sightings: Sequence[Sighting], header: Header, sender: Hashable) -> None:
    stream_json, id_json = wire.to_json(header.stream), wire.to_json(header.id)
    if (size := len(stream_json) + len(id_json)) > MAX_NAMES_BYTES:
        raise InputError(f"got a stream and id of {size:,} bytes; expected at most {MAX_NAMES_BYTES:,} with a track")
    owner = sender if header.stream is None else None  # senders that name no stream share no tracks
    seen = set()
    for sighting in sightings:
        sighting.key = owner, stream_json, sighting.track
        sighting.stream_json, sighting.id_json = stream_json, id_json
        if sighting.track in seen:
            sighting.pixels = None
            sighting.answer = Decision(status="error", reason=f"got track {sighting.track!r} twice in one frame")
        seen.add(sighting.track)


def reply(header: Header, sightings: Sequence[Sighting]) -> Decision:
    """For readers that know nothing of objects, the frame has the verdict of its first unknown one, if any."""
    answers = []
    for each in sightings:
        assert each.answer
        each.answer.track, each.answer.box = each.track, each.box
        each.answer.settled = None if each.track is None else bool(each.answer.settled)
        answers.append(each.answer)
    if header.objects is None:
        return answers[0]
    worst = min(answers, key=lambda answer: _WORST_FIRST[answer.status], default=Decision(status="accepted"))
    return Decision(
        status=worst.status, label=worst.label, confidence=worst.confidence, reason=worst.reason, objects=answers
    )
