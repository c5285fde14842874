"""The client: pipelined, spread over any number of servers, and resending whatever a failed one left unanswered."""

import itertools
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from vedette.errors import InputError, TransportError
from vedette.images import Color
from vedette.runtime.client.affinity import Affinity, tracked_stream
from vedette.runtime.client.link import RECONNECT_PAUSE_S, Link
from vedette.runtime.client.shrinker import GATHER_S, LARGE_BYTES, Shrinker
from vedette.runtime.decision import Decision
from vedette.runtime.frame import as_frame, check_batch
from vedette.runtime.objects import has_objects
from vedette.runtime.read_ahead import ReadAhead
from vedette.runtime.transport import keys as key_files
from vedette.runtime.transport import wire
from vedette.runtime.transport.endpoints import DEFAULT_SERVER, READABLE, Endpoint, open_context
from vedette.runtime.transport.wire import Message
from vedette.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT_S = 15.0
DEFAULT_WINDOW = 512
_WINDOW_BYTES = 64 * 1024 * 1024
_LONGEST_COUNTED_GAP_S = 1.0  # between two looks at the sockets; any more was the caller's own time
_SHORT_SLEEP_S = 0.0001
_STAY_AWAKE_S = 0.001
_WRITABLE = int(zmq.POLLOUT)
_yield_core = getattr(os, "sched_yield", lambda: None)

_Packed = tuple[int, Message | Decision]  # a frame's number; and its message, or the error that stands for it


class Client:
    """Talks to `vedette serve`. Use it from one thread at a time, in the process that made it.

    `urls` is one address or several, each `tcp://HOST:PORT`, `ipc://PATH` or `dealer+connect:ADDRESS`. A call raises
    TransportError once frames have waited `timeout_s` with no answer from any server, not counting their upload.
    `window` is how many frames `classify` and `stream` keep in flight, and `keys` is this client's folder from
    `vedette keys`. Large frames are brought to the bundle's size before they are sent; `shrink=False` leaves that
    work to the server.

    The client numbers its frames from 0, and that number is each decision's `id`.
    """

    def __init__(
        self,
        urls: str | Sequence[str] = DEFAULT_SERVER,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        window: int = DEFAULT_WINDOW,
        keys: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        shrink: bool = True,
    ) -> None:
        listed = [urls] if isinstance(urls, str) else urls
        servers = [Endpoint.parse(url, ("dealer",), binds_by_default=False) for url in listed]
        if not servers or window < 1 or not timeout_s > 0:
            raise InputError(
                f"got {len(servers)} URLs, a window of {window} and a timeout of {timeout_s} s; expected each above 0"
            )
        if not (keys or insecure):
            for server in servers:
                server.refuse_if_exposed()
        security = key_files.client_options(Path(keys) if keys else None)
        self._timeout_s = timeout_s
        self._window = window
        self._numbers = itertools.count()
        self._pending: dict[int, Message] = {}  # everything undecided, sent or not
        self._pending_bytes = self._borrowed_bytes = 0
        self._unsent: deque[int] = deque()
        self._decided: dict[int, Decision] = {}  # and not yet handed to the caller
        self._to_receive: set[int] = set()  # the frames that came through `send`
        self._last_look_s = self._unanswered_for_s = self._last_lone_wait_s = 0.0
        self._shrinker = Shrinker(self._pending, shrink)
        self._affinity = Affinity()
        self._pid = os.getpid()
        self._context, threads = open_context(servers)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._links = [
                Link(self._context, server, {**security, zmq.AFFINITY: threads[server]}, self._shrinker, timeout_s)
                for server in servers
            ]
            on_failure.pop_all()

    def classify(self, frames: Any, color: Color = "rgb", stream: Any = None) -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes, raw or encoded."""
        # The caller waits meanwhile, so the frames that it has already made need no copy.
        return list(self._stream(frames, color, stream, may_borrow=isinstance(frames, list | tuple | np.ndarray)))

    def stream(
        self, frames: Iterable[Any], color: Color = "rgb", stream: Any = None
    ) -> Generator[Decision, None, None]:
        """Decisions in input order, each as soon as it is known. Items are arrays, encoded images or `Frame`s.

        Anything but a sequence or an array is read on another thread, so a source that blocks delays no decision.
        """
        return self._stream(frames, color, stream, may_borrow=False)

    def _stream(self, frames: Any, color: Color, stream: Any, may_borrow: bool) -> Generator[Decision, None, None]:
        self._refuse_after_fork()
        check_batch(frames)
        packed = (self._pack(frame, color, stream, may_borrow) for frame in frames)
        if isinstance(frames, Sequence | np.ndarray):
            yield from self._in_order(lambda: list(itertools.islice(packed, 1)) or None, None)
        else:
            with closing(ReadAhead(packed, _size_bytes, self._window)) as source:
                yield from self._in_order(lambda: source.take(wait=False), source.wakeup)

    def send(self, frame: Any, color: Color = "rgb", stream: Any = None) -> int:
        """Queue one frame and return its `id`. It waits for no server, so the caller decides how much is in flight."""
        self._refuse_after_fork()
        number, message = self._pack(frame, color, stream)
        if isinstance(message, Decision):
            raise InputError(message.reason)
        self._to_receive.add(number)
        self._submit(number, message)
        self._flush()
        if self._unsent and any(link.is_paused for link in self._links):  # the caller may never call `receive`
            self._look(0, None)
            self._flush()
        return number

    def receive(self, timeout_s: float | None = None) -> list[Decision]:
        """The decisions that have come for `send`. Waits for the first, up to `timeout_s`, if any is outstanding."""
        self._refuse_after_fork()
        ends_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            if timeout_s is None and not self._to_receive:
                return []
            if self._to_receive.isdisjoint(self._decided):
                self._exchange(ends_s - time.monotonic(), None)
            numbers = [number for number in self._decided if number in self._to_receive]
            if numbers or time.monotonic() >= ends_s:
                self._to_receive.difference_update(numbers)
                return [self._decided.pop(number) for number in numbers]

    @property
    def outstanding(self) -> int:
        """Frames given to `send` whose decisions `receive` has yet to return."""
        return len(self._to_receive)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._context.destroy(linger=0)
            self._shrinker.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_after_fork(self) -> None:
        """ZeroMQ's thread and the connections stay with the parent."""
        if os.getpid() != self._pid:
            raise TransportError("this Client was made before the process forked; make one in each process")

    def _pack(self, item: Any, color: Color, stream: Any, may_borrow: bool = False) -> _Packed:
        number = next(self._numbers)
        frame = as_frame(item, color, stream)
        try:
            return number, frame.pack(number, may_borrow)
        except InputError as error:
            return number, frame.refusal(number, error)

    def _in_order(
        self, take: Callable[[], list[_Packed] | None], wakeup: Wakeup | None
    ) -> Generator[Decision, None, None]:
        order: deque[int] = deque()
        decided = self._decided
        waiting: deque[_Packed] = deque()
        ended, failure = False, None
        try:
            while order or waiting or not ended:
                while len(order) < self._window and (
                    self._pending_bytes < _WINDOW_BYTES or not order or self._may_borrow_more()
                ):
                    if not waiting and not ended:
                        try:
                            taken = take()
                        except Exception as error:  # the frames before it still get their decisions
                            taken, failure = None, error
                        ended = taken is None
                        waiting.extend(taken or ())
                    if not waiting:
                        break
                    number, message = waiting.popleft()
                    order.append(number)
                    if isinstance(message, Decision):
                        decided[number] = message
                    else:
                        self._submit(number, message)
                self._flush()
                if (order and order[0] not in decided) or not (order or ended):
                    self._exchange(math.inf, wakeup)
                while order and order[0] in decided:
                    yield decided.pop(order.popleft())
                self._refuse_after_fork()
        finally:
            for number in order:
                self._forget(number)
                decided.pop(number, None)
            for link in self._links:
                if not link.lent.isdisjoint(order):  # the caller may now overwrite pixels that have yet to leave
                    self._send_again(link.reopen())
        if failure:
            raise failure

    def _may_borrow_more(self) -> bool:
        """The caller's own arrays take no further memory here, nor in a server if they are shrunk on the way."""
        return self._pending_bytes - self._borrowed_bytes < _WINDOW_BYTES and all(link.shrinks for link in self._links)

    def _submit(self, number: int, message: Message) -> None:
        if not self._pending and time.monotonic() - self._last_look_s > RECONNECT_PAUSE_S:
            self._exchange(0, None)  # a server may have gone since
        self._pending[number] = message
        self._pending_bytes += len(message[1])
        if not isinstance(message[1], bytes):
            self._borrowed_bytes += len(message[1])
        self._unsent.append(number)
        if len(self._unsent) == 1 and len(message[1]) <= LARGE_BYTES:  # large ones gather, to be shrunk side by side
            self._flush()

    def _flush(self) -> None:
        """Shrinking takes time, so it stops after a while, for decisions to be read."""
        unsent, pending, stop_s = self._unsent, self._pending, time.monotonic() + 2 * GATHER_S
        while unsent:
            message = pending.get(unsent[0])
            if message and not self._send(unsent[0], message):
                return
            unsent.popleft()
            if message and len(message[1]) > LARGE_BYTES and time.monotonic() > stop_s:
                return

    def _send(self, number: int, message: Message) -> bool:
        links = self._links
        if len(links) == 1:
            return links[0].send(number, message, self._unsent)
        if stream := tracked_stream(message):
            for link in self._affinity.links_for(stream, links):
                if link.send(number, message, self._unsent):
                    self._affinity.note(stream, link)
                    return True
            return False
        links.append(links.pop(0))  # so that equally idle servers take turns
        return any(link.send(number, message, self._unsent) for link in sorted(links, key=Link.burden))

    def _forget(self, number: int) -> Message | None:
        message = self._pending.pop(number, None)
        if message:
            self._pending_bytes -= len(message[1])
            if not isinstance(message[1], bytes):
                self._borrowed_bytes -= len(message[1])
            if len(message[1]) > LARGE_BYTES:
                self._shrinker.forget(number)
        return message

    def _exchange(self, wait_s: float, wakeup: Wakeup | None) -> None:
        before_s = self._unanswered_for_s
        self._look(wait_s, wakeup)
        if self._unanswered_for_s > self._timeout_s:
            self._unanswered_for_s = 0.0
            raise TransportError(self._no_answer(self._timeout_s))
        if before_s <= DEFAULT_TIMEOUT_S < self._unanswered_for_s:
            log.warning("%s Still trying", self._no_answer(DEFAULT_TIMEOUT_S))

    def _no_answer(self, waited_s: float) -> str:
        servers = ", ".join(link.endpoint.address for link in self._links)
        return f"no answer from {servers} in {waited_s:g} s; is `vedette serve` running, with matching keys?"

    def _look(self, wait_s: float, wakeup: Wakeup | None) -> None:
        """Send what is unsent, wait for something to happen, and file the decisions that have come."""
        self._flush()
        ready, answered = self._wait(wait_s, wakeup), False
        now_s, uploading_s = time.monotonic(), 0.0
        for link in self._links:
            for decision in link.read() if link.socket in ready else ():
                answered = True
                if message := self._forget(decision.id):  # a resent frame may be answered twice
                    self._decided[decision.id] = decision if decision.decided_at else _from_older(decision, message)
            if link.monitor in ready:
                link.note_events()
            uploading_s = max(uploading_s, link.note_upload(now_s))
            if lost := link.take_back(now_s, self._links):
                self._send_again(lost)

        gap_s, self._last_look_s = min(now_s - self._last_look_s, _LONGEST_COUNTED_GAP_S), now_s
        is_waiting = self._pending and not answered
        self._unanswered_for_s = max(0.0, self._unanswered_for_s + gap_s - uploading_s) if is_waiting else 0.0

    def _send_again(self, numbers: set[int]) -> None:
        self._unsent = deque(sorted([*numbers, *self._unsent]))

    def _wait(self, wait_s: float, wakeup: Wakeup | None) -> dict[Any, int]:
        watched: list[tuple[Any, int]] = [(wakeup.fileno(), READABLE)] if wakeup else []
        for link in self._links:
            events = READABLE | _WRITABLE if self._unsent and not (link.is_cut or link.is_paused) else READABLE
            watched += [(link.socket, events), (link.monitor, READABLE)]
        wait_ms = int(1000 * max(0.0, min(wait_s, RECONNECT_PAUSE_S)))
        ready = dict(
            self._poll_for_lone_answer(watched, wait_ms) if len(self._pending) == 1 else zmq.zmq_poll(watched, wait_ms)
        )
        if not (ready or wait_ms) and wait_s > 0:  # ZeroMQ waits whole milliseconds only
            time.sleep(min(wait_s, _SHORT_SLEEP_S))
        if wakeup and wakeup.fileno() in ready:
            wakeup.clear()
        return ready

    def _poll_for_lone_answer(self, watched: list[tuple[Any, int]], wait_ms: int) -> list[tuple[Any, int]]:
        """Falling asleep and waking is a third of a nearby server's round trip, so stay awake if the last was short."""
        began_s = time.monotonic()
        awake_until_s = began_s + _STAY_AWAKE_S if wait_ms and self._last_lone_wait_s < _STAY_AWAKE_S else 0
        while not (ready := zmq.zmq_poll(watched, 0)) and time.monotonic() < awake_until_s:
            _yield_core()
        ready = ready or zmq.zmq_poll(watched, wait_ms)
        self._last_lone_wait_s = time.monotonic() - began_s
        return ready


def _from_older(decision: Decision, message: Message) -> Decision:
    """A server from before objects ignores them, and decides the whole picture."""
    if not has_objects(wire.parse(message, 2)[0]):
        return decision
    reason = "the server's release has no objects or tracks; upgrade it"
    return Decision(stream=decision.stream, id=decision.id, status="error", reason=reason, meta=decision.meta)


def _size_bytes(packed: _Packed) -> int:
    return 0 if isinstance(packed[1], Decision) else len(packed[1][1])
