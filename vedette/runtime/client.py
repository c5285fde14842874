"""The client: pipelined, spread over any number of servers, and resending whatever a failed one left unanswered."""

import itertools
import math
import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from vedette import images
from vedette.errors import InputError, TransportError
from vedette.images import Color
from vedette.runtime import keys as key_files
from vedette.runtime.decision import Decision
from vedette.runtime.endpoints import DEFAULT_SERVER, READABLE, Endpoint
from vedette.runtime.frame import Frame
from vedette.runtime.link import Link, Message
from vedette.runtime.read_ahead import ReadAhead
from vedette.runtime.wakeup import Wakeup

DEFAULT_TIMEOUT_S = 15.0
_SILENCE_S = 5.0
_WINDOW_BYTES = 64 * 1024 * 1024
_RECONNECT_PAUSE_S = 0.1
_SHORT_SLEEP_S = 0.0001
_WRITABLE = int(zmq.POLLOUT)

_Packed = tuple[int, Message | Decision]  # a frame's number; and its message, or the error that stands for it


class Client:
    """Talks to `vedette serve`. Use it from one thread at a time.

    `urls` is one address or several, each `tcp://HOST:PORT`, `ipc://PATH` or `dealer+connect:ADDRESS`. A call raises
    TransportError once frames have waited `timeout_s` with no answer from any server. `window` is how many frames
    `classify` and `stream` keep in flight, and `keys` is this client's folder from `vedette keys`.

    The client numbers its frames from 0, and that number is each decision's `id`.
    """

    def __init__(
        self,
        urls: str | Sequence[str] = DEFAULT_SERVER,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        window: int = 512,
        keys: str | os.PathLike[str] | None = None,
        insecure: bool = False,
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
        self._pending_bytes = 0
        self._unsent: deque[int] = deque()
        self._waiting_since_s = 0.0
        self._reset_due_s: dict[Link, float] = {}
        self._context = zmq.Context()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._links = [Link(self._context, server, security) for server in servers]
            on_failure.pop_all()

    def classify(self, frames: Any, color: Color = "rgb", stream: Any = None) -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes, raw or encoded."""
        return list(self.stream(frames, color, stream))

    def stream(
        self, frames: Iterable[Any], color: Color = "rgb", stream: Any = None
    ) -> Generator[Decision, None, None]:
        """Decisions in input order, each as soon as it is known. Items are arrays, encoded images or `Frame`s.

        Anything but a sequence or an array is read on another thread, so a source that blocks delays no decision.
        """
        images.check_batch(frames)
        packed = (self._pack(frame, color, stream) for frame in frames)
        if isinstance(frames, Sequence | np.ndarray):
            yield from self._in_order(lambda: list(itertools.islice(packed, 1)) or None, None)
        else:
            with closing(ReadAhead(packed, _size_bytes)) as source:
                yield from self._in_order(lambda: source.take(wait=False), source.wakeup)

    def send(self, frame: Any, color: Color = "rgb", stream: Any = None) -> int:
        """Queue one frame and return its `id`. It never waits, so the caller decides how much is in flight."""
        number, message = self._pack(frame, color, stream)
        if isinstance(message, Decision):
            raise InputError(message.reason)
        self._submit(number, message)
        return number

    def receive(self, timeout_s: float | None = None) -> list[Decision]:
        """The decisions that have come for `send`. Waits for the first, up to `timeout_s`, if any is outstanding."""
        ends_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            if timeout_s is None and not self._pending:
                return []
            arrived = self._exchange(ends_s - time.monotonic(), None)
            if arrived or time.monotonic() >= ends_s:
                return arrived

    @property
    def outstanding(self) -> int:
        """Frames that have no decision yet."""
        return len(self._pending)

    def close(self) -> None:
        self._context.destroy(linger=0)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _pack(self, item: Any, color: Color, stream: Any) -> _Packed:
        number = next(self._numbers)
        frame = item if isinstance(item, Frame) else Frame(item, color, stream)
        try:
            return number, frame.pack(number)
        except InputError as error:
            return number, frame.refusal(number, error)

    def _in_order(self, take: Any, wakeup: Wakeup | None) -> Generator[Decision, None, None]:
        order: deque[int] = deque()
        decided: dict[int, Decision] = {}
        waiting: deque[_Packed] = deque()
        ended, failure = False, None
        try:
            while order or waiting or not ended:
                while len(order) < self._window and (self._pending_bytes < _WINDOW_BYTES or not order):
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
                if (order and order[0] not in decided) or not (order or ended):
                    for decision in self._exchange(math.inf, wakeup):
                        decided[decision.id] = decision
                while order and order[0] in decided:
                    yield decided.pop(order.popleft())
        finally:
            for number in order:
                self._forget(number)
        if failure:
            raise failure

    def _submit(self, number: int, message: Message) -> None:
        if not self._pending:
            self._waiting_since_s = time.monotonic()
        self._pending[number] = message
        self._pending_bytes += len(message[1])
        if self._unsent or not self._send(number, message):
            self._unsent.append(number)

    def _send(self, number: int, message: Message) -> bool:
        links = self._links
        if len(links) == 1:
            return links[0].send(number, message)
        links.append(links.pop(0))  # so that equally idle servers take turns
        return any(link.send(number, message) for link in sorted(links, key=lambda link: len(link.unanswered)))

    def _forget(self, number: int) -> bool:
        message = self._pending.pop(number, None)
        if message:
            self._pending_bytes -= len(message[1])
        return message is not None

    def _exchange(self, wait_s: float, wakeup: Wakeup | None) -> list[Decision]:
        """Send what is unsent, wait for something to happen, and return the decisions that are new."""
        unsent = self._unsent
        while unsent and (unsent[0] not in self._pending or self._send(unsent[0], self._pending[unsent[0]])):
            unsent.popleft()

        watched: list[tuple[Any, int]] = [(wakeup.fileno(), READABLE)] if wakeup else []
        for link in self._links:
            watched += [(link.socket, READABLE | _WRITABLE if unsent else READABLE), (link.monitor, READABLE)]
        wait_ms = int(1000 * max(0.0, min(wait_s, _RECONNECT_PAUSE_S)))
        ready = dict(zmq.zmq_poll(watched, wait_ms))
        if not (ready or wait_ms) and wait_s > 0:  # ZeroMQ waits whole milliseconds only
            time.sleep(min(wait_s, _SHORT_SLEEP_S))
        if wakeup and wakeup.fileno() in ready:
            wakeup.clear()

        arrived = [each for link in self._links if link.socket in ready for each in link.read()]
        fresh = [decision for decision in arrived if self._forget(decision.id)]  # a resent frame may be answered twice
        now_s = time.monotonic()
        for link in self._links:
            self._recover(link, link.monitor in ready and link.was_cut(), now_s)
        if arrived:
            self._waiting_since_s = now_s
        elif self._pending and now_s - self._waiting_since_s > self._timeout_s:
            self._waiting_since_s = now_s
            servers = ", ".join(link.endpoint.address for link in self._links)
            raise TransportError(
                f"no answer from {servers} in {self._timeout_s:g} s; is `vedette serve` running, with matching keys?"
            )
        return fresh

    def _recover(self, link: Link, was_cut: bool, now_s: float) -> None:
        """Take back the frames of a server that has gone, or has fallen silent."""
        if was_cut:  # after a pause, in which its last answers come, and without which a refusing server is hammered
            self._reset_due_s.setdefault(link, now_s + _RECONNECT_PAUSE_S)
        silent = link.unanswered and now_s - link.waiting_since_s > min(_SILENCE_S, self._timeout_s / 3)
        if silent or now_s >= self._reset_due_s.get(link, math.inf):
            self._reset_due_s.pop(link, None)
            self._unsent = deque(sorted([*link.reset(), *self._unsent]))


def _size_bytes(packed: _Packed) -> int:
    return 0 if isinstance(packed[1], Decision) else len(packed[1][1])
