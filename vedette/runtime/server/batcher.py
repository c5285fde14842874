"""The queue between the sockets and the cascade: in order within a stream, and fair between streams.

A batch is whatever came while the last one was being scored. It waits for more only while every stream is held up by
the decoders, to which it then leaves the cores.
"""

import math
from collections import deque
from collections.abc import Hashable, Iterator
from itertools import accumulate
from operator import itemgetter
from typing import Any

import msgspec

from vedette.runtime.decision import Decision
from vedette.runtime.objects import Sighting
from vedette.runtime.transport.wire import Header

BUDGET_BYTES = 64 * 1024 * 1024
"""For the waiting frames of each input."""

LEAST_COST_BYTES = BUDGET_BYTES // 4096
"""What even the smallest frame is charged, which bounds their number too."""

_AFTER_SHEDDING_BYTES = BUDGET_BYTES * 7 // 8  # choosing what to shed is slow, so each time makes some room
_MOST_SHED_FRAMES = 8192  # between two batches
_BACKLOG_FRAMES = 4  # of one stream, that no decoder has begun
_GATHER_S = 0.05


class Account:
    """One input's use of the queue."""

    is_camera = False

    def __init__(self, deadline_s: float | None, max_age_s: float = math.inf) -> None:
        self.deadline_s = deadline_s  # without one, nothing is dropped for waiting, and a full queue pushes back
        self.max_age_s = max_age_s  # since `captured_at`
        self.held_bytes = 0


class Job(msgspec.Struct, gc=False):
    """One frame, from its arrival to its answer."""

    number: int  # in the order of arrival
    account: Account
    route: Any  # where a reply goes, if anywhere
    header: Header
    cost_bytes: int  # what its account is charged
    arrived_s: float
    expires_s: float
    payload: Any = None  # until a decoder takes it
    payload_bytes: int = 0  # its part of the cost
    pixels: bytes | None = None  # in the bundle's format; empty once `sightings` holds them instead
    decision: Decision | None = None  # set early if the frame is bad or dropped
    sightings: list[Sighting] | None = None  # if it has `objects` or a `track`
    original: Any = None  # the payload again, if rejects are saved from that

    def refund(self, size_bytes: int) -> None:
        self.cost_bytes -= size_bytes
        self.account.held_bytes -= size_bytes
        self.payload_bytes, self.original = 0, None

    def drop(self, reason: str) -> None:
        self.payload = self.original = self.pixels = self.sightings = None
        if self.decision is None:
            self.decision = Decision(status="dropped", reason=reason)


LaneKey = tuple[Hashable, Hashable]  # the sender, and its name for the stream


class Batcher:
    def __init__(self) -> None:
        self._lanes: dict[LaneKey, deque[Job]] = {}  # only streams with frames waiting, next to be served first
        self._shed_frames = 0
        self._gathered_s = -math.inf

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def has_room(self, account: Account) -> bool:
        if account.deadline_s is None:
            return account.held_bytes < BUDGET_BYTES
        return self._shed_frames < _MOST_SHED_FRAMES

    def add(self, key: LaneKey, job: Job) -> None:
        account = job.account
        if account.deadline_s is not None and account.held_bytes >= BUDGET_BYTES:
            self._shed(account)
        account.held_bytes += job.cost_bytes
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = deque()
        lane.append(job)

    @property
    def next_expiry_s(self) -> float:
        return min((lane[0].expires_s for lane in self._lanes.values()), default=math.inf)

    @property
    def earliest_arrival_s(self) -> float:
        return min((lane[0].arrived_s for lane in self._lanes.values()), default=math.inf)

    def latest_lane(self, sender: Hashable) -> LaneKey:
        """For a frame whose stream cannot be read, so that its error does not overtake the frames before it."""
        keys = [key for key in self._lanes if key[0] == sender]
        return max(keys, key=lambda key: self._lanes[key][-1].number, default=(sender, None))

    def take(self, limit: int, answer_s: float) -> list[Job]:
        """Up to `limit` frames to score, in equal shares by stream, and among them those that are decided already.

        `answer_s` is when the batch is expected to end. Frames that expire before then are dropped.
        """
        taken: list[Job] = []
        self._shed_frames = 0
        lanes, room = self._lanes, limit
        if answer_s < self._gathered_s and all(map(_is_held_up, lanes.values())):
            return taken
        self._gathered_s = answer_s + _GATHER_S
        while lanes:
            room_before, share = room, room // len(lanes) or 1
            for key in list(lanes):
                lane = lanes.pop(key)
                room -= _take_from_lane(lane, share, answer_s, taken)
                if lane:
                    lanes[key] = lane
                if room <= 0:  # a frame's objects are never parted
                    return taken
            if room == room_before:
                break
        return taken

    def _shed(self, account: Account) -> None:
        """Drop the oldest frames of the streams that hold the most. They keep their places in the order of answers."""
        lanes = (lane for lane in self._lanes.values() if lane[0].account is account)
        candidates = [candidate for lane in lanes for candidate in _with_bytes_behind(lane)]
        for _, job in sorted(candidates, key=itemgetter(0), reverse=True):
            if account.held_bytes <= _AFTER_SHEDDING_BYTES:
                break
            job.drop("overload")
            job.refund(job.cost_bytes)
            self._shed_frames += 1


def _is_held_up(lane: deque[Job]) -> bool:
    return len(lane) > _BACKLOG_FRAMES and lane[-_BACKLOG_FRAMES].payload is not None and lane[0].expires_s == math.inf


def _with_bytes_behind(lane: deque[Job]) -> Iterator[tuple[int, Job]]:
    """The frames that a stream can spare, each with the bytes that the stream holds from there on."""
    for job in lane:
        if job.payload_bytes and job.payload is None:
            job.refund(job.payload_bytes)
    # Undecoded ones first: were the oldest dropped while being decoded, none would ever be finished.
    spare = [job for job in lane if job.payload_bytes] or [job for job in lane if job.cost_bytes]
    return zip(accumulate(job.cost_bytes for job in reversed(spare)), reversed(spare), strict=True)


def _take_from_lane(lane: deque[Job], share: int, answer_s: float, taken: list[Job]) -> int:
    to_score = 0
    while lane and to_score < share:
        job = lane[0]
        if job.expires_s < answer_s:
            job.drop("deadline")
        elif job.decision is None:
            if job.pixels is None:  # still being decoded
                break
            to_score += len(job.sightings) if job.sightings else 1
        job.account.held_bytes -= job.cost_bytes
        taken.append(lane.popleft())
    return to_score
