"""The far end of a server's socket that carries traffic one way; and feeding PULL and SUB inputs through it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import zmq

from vedette.errors import InputError, TransportError
from vedette.runtime.client.connections import EVENTS, Connections
from vedette.runtime.decision import Decision
from vedette.runtime.frame import Frame
from vedette.runtime.transport import keys as key_files
from vedette.runtime.transport import redial
from vedette.runtime.transport.endpoints import Endpoint, Options
from vedette.runtime.transport.wire import Message

FEED_KINDS = ("push", "pub")
LOOK_MS = 200
"""The longest wait between two looks at a socket's connections."""

_QUIET_S = 0.2
_LONGEST_TIMEOUT_MS = 2**31 - 1
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class FarEnd:
    def __init__(self, endpoint: Endpoint, socket: zmq.Socket, monitor: zmq.Socket) -> None:
        self.endpoint = endpoint
        self.socket = socket
        self._monitor = monitor
        self._connections = Connections()

    def connections(self) -> Connections:
        """Raises if the server refused us, as ZeroMQ would never call it again."""
        for event, descriptor in redial.events_with_values(self._monitor):
            if event & EVENTS:
                self._connections.note(event, descriptor)
            elif not self.endpoint.binds:
                raise TransportError(f"{self.endpoint.address} refused the connection; expected matching --keys")
        return self._connections


@contextmanager
def far_end(endpoint: Endpoint, options: Options, keys: Path | None, insecure: bool) -> Iterator[FarEnd]:
    if not (keys or insecure):
        endpoint.refuse_if_exposed()
    # Unlike PUB, XPUB tells whether anyone has subscribed. Frames published to nobody would be lost.
    created = endpoint._replace(kind="xpub") if endpoint.kind == "pub" else endpoint
    with (
        zmq.Context() as context,
        created.create(context, {**options, **key_files.client_options(keys)}) as socket,
        redial.watch(socket, EVENTS | _REFUSED) as monitor,
    ):
        try:
            yield FarEnd(endpoint, endpoint.attach(socket), monitor)
        finally:
            if not socket.closed:
                socket.disable_monitor()  # or ZeroMQ may block on an event that nobody can take


def feed(
    endpoint: Endpoint, frames: Iterable[Frame], queue_frames: int, timeout_s: float, keys: Path | None, insecure: bool
) -> Iterator[Decision]:
    """Send frames that get no reply. Gives an `error` decision for each one that could not be sent."""
    options = {zmq.SNDHWM: queue_frames, zmq.SNDTIMEO: LOOK_MS, zmq.IMMEDIATE: endpoint.kind == "push"}
    if endpoint.kind == "pub":
        options[zmq.XPUB_NODROP] = 1  # wait for a slow subscriber; by default, what does not fit is silently lost
    with far_end(endpoint, options, keys, insecure) as end:
        send = _sender(end, timeout_s)
        for number, frame in enumerate(frames):
            try:
                send(frame.pack(number))
            except InputError as error:
                yield frame.refusal(number, error)
        give_up_s = _wait_until_read(end, timeout_s)
        end.socket.linger = int(min(1000 * max(0.0, give_up_s - time.monotonic()) + 1, _LONGEST_TIMEOUT_MS))
    if time.monotonic() >= give_up_s:
        raise TransportError(f"{endpoint} did not take the last frames in {timeout_s:g} s")


def _sender(end: FarEnd, timeout_s: float) -> Callable[[Message], None]:
    socket, publishes = end.socket, end.endpoint.kind == "pub"
    topics: set[bytes] = set()

    def send(message: Message) -> None:
        give_up_s = time.monotonic() + timeout_s
        while True:
            while publishes and socket.poll(0 if topics else LOOK_MS):
                news = socket.recv()
                (topics.add if news[:1] == b"\1" else topics.discard)(news[1:])
            if topics or not publishes:
                with suppress(zmq.Again):
                    socket.send_multipart(message, copy=False)
                    return
            if end.connections().upload_has_advanced():
                give_up_s = time.monotonic() + timeout_s
            if time.monotonic() > give_up_s:
                failure = "had no subscriber" if publishes and not topics else "took no frame"
                raise TransportError(f"{end.endpoint} {failure} in {timeout_s:g} s")

    return send


def _wait_until_read(end: FarEnd, timeout_s: float) -> float:
    """Returns when to give up. ZeroMQ's linger cannot tell a slow link from a dead one; and when an ipc connection
    closes, a receiver that is pushing back discards what the system still holds for it."""
    quiet_since_s = advanced_s = time.monotonic()
    while (now_s := time.monotonic()) < min(quiet_since_s + _QUIET_S, advanced_s + timeout_s):
        opened = end.connections()
        advanced_s = now_s if opened.upload_has_advanced() else advanced_s
        quiet_since_s = now_s if opened.had_backlog else quiet_since_s
        time.sleep(0.01)
    return advanced_s + timeout_s
