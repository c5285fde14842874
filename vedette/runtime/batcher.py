"""The queue between the sockets and the cascade: in order within a stream, and fair between streams.

It never waits to fill a batch. A batch is whatever came while the last one was being scored.
"""

from collections import deque
from collections.abc import Hashable
from typing import Any

import msgspec

from vedette.runtime.decision import Decision
from vedette.runtime.wire import Header

BUDGET_BYTES = 64 * 1024 * 1024
"""For the waiting frames of each input."""

LEAST_COST_BYTES = BUDGET_BYTES // 2048
"""What even the smallest frame is charged, which bounds their number too."""

_MOST_SHED_FRAMES = 8192


class Account:
    """One input's use of the queue."""

    def __init__(self, deadline_s: float | None) -> None:
        self.deadline_s = deadline_s  # without one, nothing is dropped and a full queue pushes back
        self.held_bytes = 0


class Job(msgspec.Struct, gc=False):
    """One frame, from its arrival to its answer."""

    seq: int
    account: Account
    route: Any  # where a reply goes, if anywhere
    header: Header
    cost_bytes: int
    arrived_s: float
    expires_s: float
    payload: Any = None  # until it is decoded
    pixels: bytes | None = None  # in the bundle's format
    decision: Decision | None = None  # set early if the frame is bad or dropped

    def drop(self, reason: str) -> None:
        self.payload = self.pixels = None
        if self.decision is None:
            self.decision = Decision(status="dropped", reason=reason)


LaneKey = tuple[Hashable, Hashable]  # the sender, and its name for the stream


class Batcher:
    def __init__(self) -> None:
        self._lanes: dict[LaneKey, deque[Job]] = {}  # only streams with frames waiting, next to be served first
        self._shed: list[Job] = []

    def __bool__(self) -> bool:
        return bool(self._lanes or self._shed)

    def has_room(self, account: Account) -> bool:
        if account.deadline_s is None:
            return account.held_bytes < BUDGET_BYTES
        return len(self._shed) < _MOST_SHED_FRAMES

    def add(self, key: LaneKey, job: Job) -> None:
        account = job.account
        while account.deadline_s is not None and account.held_bytes >= BUDGET_BYTES:
            self._shed_from_fullest_lane(account)
        account.held_bytes += job.cost_bytes
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = deque()
        lane.append(job)

    def latest_lane(self, sender: Hashable) -> LaneKey:
        """For a frame whose stream cannot be read, so that its error does not overtake the frames before it."""
        keys = [key for key in self._lanes if key[0] == sender]
        return max(keys, key=lambda key: self._lanes[key][-1].seq, default=(sender, None))

    def take(self, limit: int, now_s: float) -> list[Job]:
        """Up to `limit` frames to score, in equal shares by stream, and among them those that are decided already."""
        taken, self._shed = self._shed, []
        lanes, room = self._lanes, limit
        while lanes:
            room_before, share = room, max(1, room // len(lanes))
            for key in list(lanes):
                lane = lanes.pop(key)
                room -= _take_from_lane(lane, min(share, room), now_s, taken)
                if lane:
                    lanes[key] = lane
                if not room:
                    return taken
            if room == room_before:
                break
        return taken

    def _shed_from_fullest_lane(self, account: Account) -> None:
        own = ((key, lane) for key, lane in self._lanes.items() if lane[0].account is account)
        key, lane = max(own, key=lambda item: len(item[1]) * item[1][0].cost_bytes)
        for _ in range(1 + len(lane) // 16):  # several at once, as the search is slow
            job = lane.popleft()
            job.drop("overload")
            account.held_bytes -= job.cost_bytes
            self._shed.append(job)
        if not lane:
            del self._lanes[key]


def _take_from_lane(lane: deque[Job], share: int, now_s: float, taken: list[Job]) -> int:
    to_score = 0
    while lane and to_score < share:
        job = lane[0]
        if job.expires_s < now_s:
            job.drop("deadline")
        elif job.decision is None:
            if job.pixels is None:  # still being decoded
                break
            to_score += 1
        job.account.held_bytes -= job.cost_bytes
        taken.append(lane.popleft())
    return to_score
