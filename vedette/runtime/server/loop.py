"""The hot path: receive, batch, score, answer.

One thread does it all while the load is light, since handing a frame between threads costs more than receiving it.
During a long batch, a second thread takes over the sockets: it sends the last batch's answers and receives the next.
"""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from typing import Any, TypeVar

import zmq

from vedette.runtime import decision as decisions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decision import Decision
from vedette.runtime.event import Event
from vedette.runtime.monitor.tally import Tally
from vedette.runtime.monitor.view import Answered
from vedette.runtime.server import decoders
from vedette.runtime.server.batcher import Account, Batcher, Job
from vedette.runtime.server.inputs import ZMQ_QUEUE_MESSAGES, Input, Intake
from vedette.runtime.server.numbering import Numbering
from vedette.runtime.server.outputs import BACKLOG_BYTES, Outlet
from vedette.runtime.server.port import Port
from vedette.runtime.server.scorer import Scorer
from vedette.runtime.tracks.table import Tracks
from vedette.runtime.transport import wire
from vedette.runtime.transport.endpoints import READABLE
from vedette.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_MOST_ERRANDS = 4  # they pile up only behind a hung engine
_IDLE_WAIT_MS = 500
_RETRY_WAIT_MS = 20
_TENDING_INTERVAL_S = 1.0
_LONG_BATCH_S = 0.002
_QUIET_S = 0.1
_held_bytes = attrgetter("held_bytes")
FAREWELL_S = 2.0
"""At shutdown, the most time spent reading what is on its way, and again waiting for slow readers."""


class Loop:
    """It outlives reloads. Each cascade's thread calls `serve` in turn, and only one at a time."""

    def __init__(
        self,
        inputs: Sequence[Input],
        outputs: Sequence[Outlet],
        event_outputs: Sequence[Outlet],
        ports: Sequence[Port],
        tally: Tally,
        tracks: Tracks,
    ) -> None:
        self._inputs = inputs
        self._by_socket = {source.socket: source for source in inputs}
        self._outputs = list(outputs)
        self._event_outputs = list(event_outputs)  # an output may be in both lists
        self._ports = ports
        replies = [source.replies for source in inputs if source.replies]
        self.outlets = list(dict.fromkeys([*replies, *outputs, *event_outputs]))
        self.deadline_s = min(filter(None, (source.account.deadline_s for source in inputs)), default=None)
        self._tally = tally
        self._tracks = tracks
        self._numbering = Numbering()
        self._wakeup = Wakeup()
        self._batcher = Batcher()
        self._decoders = decoders.open_pool(self._wakeup, lambda: self._scorer.lead_s)
        self.intake = Intake(self._batcher, self._decoders)
        self._stand_in = ThreadPoolExecutor(1, "sockets")
        self._unanswered: list[Job] = []
        self._handed_in: deque[tuple[Account, wire.Header, wire.Payload | Decision]] = deque()
        self.on_answered: Callable[[list[Job]], None] | None = None
        self.drops_stale = False  # it costs a look at every frame
        self._events: deque[Event] = deque()
        self._event_numbers = itertools.count()
        self._errands: deque[tuple[Callable[[Cascade], Any], Future[Any]]] = deque(maxlen=_MOST_ERRANDS)
        self._scoring = False
        self._reading = True
        self._tending_due_s = 0.0
        self.last_turn_s = time.monotonic()

    def interrupt(self) -> None:
        """Make `serve` look at its condition now. Any thread may call this."""
        self._wakeup.ring()

    def hand_in(self, account: Account, header: wire.Header, content: wire.Payload | Decision) -> None:
        """A frame from any thread of this process, which has to limit how many are unanswered."""
        self._handed_in.append((account, header, content))
        self.interrupt()

    def publish(self, event: Event) -> None:
        """To every output that carries events. Any thread may call this."""
        self._events.append(event)
        self.interrupt()

    def between_batches(self, errand: Callable[[Cascade], Result]) -> Future[Result]:
        """For other threads, which may not use the cascade themselves. Wait for the result with a timeout."""
        future: Future[Result] = Future()
        self._errands.append((errand, future))
        self.interrupt()
        return future

    def serve(self, scorer: Scorer, until: Callable[[], object]) -> None:
        self._scorer = scorer
        self._bundle_id = scorer.cascade.bundle.id
        self._reading = True
        self.intake.expect(scorer.frame_format)
        self._turn_until(lambda: until() or scorer.fatal_fault, _IDLE_WAIT_MS)

    def empty_queue(self) -> None:
        """Stop reading, and answer every frame that has been read."""
        self._reading = False
        self._turn_until(lambda: not self._batcher, _RETRY_WAIT_MS)

    def finish(self) -> None:
        """Answer what has been sent so far, including what still lies in the system's buffers."""
        give_up_s, received = time.monotonic() + FAREWELL_S, -1
        while (self._batcher or received != self.intake.received) and time.monotonic() < give_up_s:
            received, pause_ends_s = self.intake.received, time.monotonic() + _QUIET_S
            self._turn_until(lambda: time.monotonic() > pause_ends_s, _RETRY_WAIT_MS)  # noqa: B023
        self.empty_queue()
        self._tracks.end_all()
        self._queue_track_events()
        self._answer()
        give_up_s = time.monotonic() + FAREWELL_S
        self._turn_until(lambda: not self._holds_decisions() or time.monotonic() > give_up_s, _RETRY_WAIT_MS)
        for outlet in self.outlets:
            outlet.abandon()

    def close(self) -> None:
        self._stand_in.shutdown()
        self._decoders.close()
        self._wakeup.close()

    def _turn_until(self, done: Callable[[], object], idle_wait_ms: int) -> None:
        wait_ms = 0
        while not done():
            self._receive(wait_ms)
            took_any = self._score_next_batch()
            if not self._batcher:
                wait_ms = idle_wait_ms
            elif took_any:
                wait_ms = 0
            else:  # all are being decoded, and one that expires must not hold up those behind it
                left_ms = 1000 * (self._batcher.next_expiry_s - self._scorer.lead_s - time.monotonic())
                wait_ms = int(min(idle_wait_ms, 1 + max(0.0, left_ms)))
            if wait_ms:
                self._answer()
            while self._errands:
                self._run_errand(*self._errands.popleft())
        self._answer()

    def _run_errand(self, errand: Callable[[Cascade], Result], future: Future[Result]) -> None:
        try:
            future.set_result(errand(self._scorer.cascade))
        except Exception as error:  # the asker's trouble, not the stream's
            future.set_exception(error)

    def _score_next_batch(self) -> bool:
        self.last_turn_s = now_s = time.monotonic()
        if now_s > self._tending_due_s:
            self._tending_due_s = now_s + _TENDING_INTERVAL_S
            for port in self._ports:
                port.tend()
            self._tracks.expire(min(now_s, self._batcher.earliest_arrival_s))  # a frame that waits may continue one

        scorer = self._scorer
        jobs = self._batcher.take(scorer.batch_limit, answer_s=now_s + scorer.lead_s)
        if self.drops_stale:
            _drop_stale(jobs)
        batch = [job for job in jobs if job.decision is None]
        if len(batch) >= ZMQ_QUEUE_MESSAGES // 2 or _rows(batch) * scorer.seconds_per_frame > _LONG_BATCH_S:
            scored = self._score_while_receiving(batch)
        else:
            if self._unanswered:
                self._answer()
            scored = scorer.decide(batch, self._tracks) if batch else ()
        self._unanswered = jobs
        self._batch = scored, now_s
        self._queue_track_events()  # only now, so that each follows the decision that caused it
        return bool(jobs)

    def _queue_track_events(self) -> None:
        for event in self._tracks.take_events():
            self._tally.tracks[event.status, event.cause] += 1
            self._events.append(event)

    def _score_while_receiving(self, batch: list[Job]) -> Sequence[Answered]:
        self._scoring = True
        stand_in = self._stand_in.submit(self._attend_sockets)
        try:
            return self._scorer.decide(batch, self._tracks)
        finally:
            self._scoring = False
            self._wakeup.ring()
            stand_in.result()

    def _attend_sockets(self) -> None:
        self._answer()
        while self._scoring:
            self._receive(_IDLE_WAIT_MS)

    def _receive(self, wait_ms: int) -> None:
        if self._holds_decisions():
            for outlet in self.outlets:
                outlet.retry()
            wait_ms = min(wait_ms, _RETRY_WAIT_MS)
        sources = self._by_socket
        watched: list[tuple[Any, int]] = [(each.socket, READABLE) for each in self._inputs if self._may_read(each)]
        watched.append((self._wakeup.fileno(), READABLE))
        for ready, _ in zmq.zmq_poll(watched, wait_ms):
            if ready in sources:
                self.intake.read_from(sources[ready])
            else:
                self._wakeup.clear()
        while self._handed_in and self._reading:
            self.intake.accept(*self._handed_in.popleft())

    def _may_read(self, source: Input) -> bool:
        if not (self._reading and self._batcher.has_room(source.account)):
            return False
        # PULL to PUSH is lossless from end to end: its senders get no reply, so they wait for the reader.
        lossless = source.replies is None and source.account.deadline_s is None
        return not lossless or all(output.held_bytes < BACKLOG_BYTES // 2 for output in self._outputs)

    def _holds_decisions(self) -> bool:
        return any(map(_held_bytes, self.outlets))

    def _answer(self) -> None:
        jobs, self._unanswered = self._unanswered, []
        if jobs:
            self._send_decisions(jobs)
        while self._events:
            self._send_event(self._events.popleft())

    def _send_event(self, event: Event) -> None:
        event.seq = next(self._event_numbers)
        topic, encoded = wire.topic(event.event, event.stream), decisions.encode(event)
        for output in self._event_outputs:
            output.send((topic,), encoded)

    def _send_decisions(self, jobs: list[Job]) -> None:
        now_s, bundle_id, outputs, stamp = time.monotonic(), self._bundle_id, self._outputs, self._numbering.stamp
        (scored, scoring_began_s), any_late, unix_s = self._batch, False, round(time.time(), 6)
        for job in jobs:
            decision, header = job.decision, job.header
            assert decision is not None
            if now_s > job.expires_s and decision.status in ("accepted", "rejected"):
                decision = job.decision = Decision(status="dropped", reason="deadline")
                any_late = True
            decision.stream, decision.id, decision.meta = header.stream, header.id, header.meta
            decision.captured_at, decision.decided_at = header.captured_at, unix_s
            decision.bundle = decision.bundle or bundle_id  # a settled track keeps its own
            decision.latency_ms = int((now_s - job.arrived_s) * 1e6) / 1000
            for sighting in job.sightings or ():
                if sighting.decision:  # monitors see it in place of the job
                    sighting.decision.latency_ms = decision.latency_ms
            topic = wire.topic(decision.status, header.stream)
            stamp(decision, topic)
            encoded = decisions.encode(decision)
            if job.route:
                replies, envelope = job.route
                replies.send(envelope, encoded)
            for output in outputs:
                output.send((topic,), encoded)
        if any_late:
            scored = [job for job in scored if job.decision and job.decision.status != "dropped"]
        self._tally.record(jobs, scored, scoring_began_s)
        if self.on_answered:
            self.on_answered(jobs)


def _drop_stale(jobs: list[Job]) -> None:
    """Only before scoring: otherwise a slow engine would spend all its time on frames that it then drops."""
    unix_s = time.time()
    for job in jobs:
        if job.header.captured_at is not None and unix_s - job.header.captured_at > job.account.max_age_s:
            job.drop("stale")


def _rows(batch: list[Job]) -> int:
    return sum([len(job.sightings) if job.sightings else 1 for job in batch])
