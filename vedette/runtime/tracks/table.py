"""The tracks in hand, and the deciding of objects against them."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.decision import Decision
from vedette.runtime.objects import Sighting
from vedette.runtime.tracks.track import Cause, Track, TrackEvent
from vedette.runtime.tracks.trail import Step

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT_S = 5.0
MOST_TRACKS = 16_384

Judge = Callable[[Pixels], tuple[list[Decision], list[str]]]
"""Gives frames their decisions, and their likeliest labels even if they are rejected."""


class Tracks:
    def __init__(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        if not timeout_s > 0:
            raise InputError(f"got a timeout for tracks of {timeout_s:g} s; expected a number above 0")
        self.timeout_s = timeout_s
        self._tracks: OrderedDict[Hashable, Track] = OrderedDict()  # the longest unseen first
        self._events: deque[TrackEvent] = deque(maxlen=2 * MOST_TRACKS)  # a caller in this process may never ask
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._tracks)

    def decide(self, sightings: Sequence[Sighting], bundle: Bundle, judge: Judge) -> None:
        """Answers each. A round scores one frame of every track, so that none is scored after its track has settled."""
        shape = bundle.manifest.frame.shape
        queues: dict[Hashable, deque[Sighting]] = {}
        for sighting in sightings:
            if not sighting.answer:
                queues.setdefault(sighting.key or id(sighting), deque()).append(sighting)
        with self._lock:
            waiting = list(queues.values())
            while due := [each for queue in waiting if (each := self._next_to_score(queue, shape))]:
                pixels = bytearray().join([sighting.pixels or b"" for sighting, _ in due])
                judged = judge(np.frombuffer(pixels, np.uint8).reshape(-1, *shape))
                for (sighting, step), decision, label in zip(due, *judged, strict=True):
                    sighting.decision, decision.track = decision, sighting.track
                    if step and decision.status != "error":
                        sighting.answer = self._learn(sighting, step, label, bundle)
                    else:
                        sighting.answer = decision
                waiting = [queue for queue in waiting if queue]
            while len(self._tracks) > MOST_TRACKS:
                log.warning("over %d tracks are in hand, so the longest unseen end early", MOST_TRACKS)
                self._end(next(iter(self._tracks)), "evicted")

    def expire(self, now_s: float) -> None:
        with self._lock:
            while self._tracks:
                key, track = next(iter(self._tracks.items()))
                if now_s - track.trail.seen_s <= self.timeout_s:
                    return
                self._end(key, "timeout")

    def end_all(self) -> None:
        with self._lock:
            for key in list(self._tracks):
                self._end(key, "stopped")

    def take_events(self) -> list[TrackEvent]:
        if not self._events:  # a server asks after every batch
            return []
        with self._lock:
            return [self._events.popleft() for _ in range(len(self._events))]

    def _next_to_score(self, queue: deque[Sighting], shape: tuple[int, ...]) -> tuple[Sighting, Step | None] | None:
        """On the way, it answers the frames that need no scoring."""
        while queue:
            sighting = queue.popleft()
            if not sighting.key:
                return sighting, None
            track = self._track_of(sighting)
            step = track.trail.step_to(sighting, shape)
            if step.looks_different or step.is_displaced or not track.is_settled:
                return sighting, step
            sighting.answer = track.repeat_answer(step)
        return None

    def _track_of(self, sighting: Sighting) -> Track:
        key = sighting.key
        if key in self._tracks and self._tracks[key].trail.gap_s(sighting) > self.timeout_s:
            self._end(key, "timeout")
        if key not in self._tracks:
            self._tracks[key], sighting.begins_track = Track(sighting), True
        self._tracks.move_to_end(key)
        return self._tracks[key]

    def _learn(self, sighting: Sighting, step: Step, label: str, bundle: Bundle) -> Decision:
        assert sighting.decision
        track = self._tracks[sighting.key]
        if track.is_another_object(step, sighting.decision, label, bundle):
            self._end(sighting.key, "reused")
            track = self._track_of(sighting)
        was_settled = track.is_settled
        answer = track.learn(sighting, step, label, bundle)
        if track.is_settled and not was_settled:
            self._events.append(track.event("settled"))
        return answer

    def _end(self, key: Hashable, cause: Cause) -> None:
        track = self._tracks.pop(key)
        if track.answer and not track.is_settled:
            self._events.append(track.event(cause))
