"""The far ends of a server's sockets that carry traffic one way: feeding PULL and SUB, and reading PUB and PUSH."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from vedette.errors import InputError, TransportError
from vedette.runtime.decision import Decision
from vedette.runtime.frame import Frame
from vedette.runtime.transport import keys as key_files
from vedette.runtime.transport import redial
from vedette.runtime.transport.endpoints import Endpoint, Options

FEED_KINDS = ("push", "pub")
_QUEUE_FRAMES = 16
_QUIET_S = 0.2
_LONGEST_TIMEOUT_MS = 2**31 - 1


def feed(
    endpoint: Endpoint, frames: Iterable[Frame], timeout_s: float, keys: Path | None, insecure: bool
) -> Iterator[Decision]:
    """Send frames that get no reply. Gives an `error` decision for each one that could not be sent."""
    timeout_ms = int(min(1000 * timeout_s, _LONGEST_TIMEOUT_MS))
    options = {zmq.SNDHWM: _QUEUE_FRAMES, zmq.SNDTIMEO: timeout_ms, zmq.IMMEDIATE: endpoint.kind == "push"}
    if endpoint.kind == "pub":
        options[zmq.XPUB_NODROP] = 1  # wait for a slow subscriber; by default, what does not fit is silently lost
    # Unlike PUB, XPUB tells when someone has subscribed. Frames published before that would be lost.
    opened = endpoint._replace(kind="xpub") if endpoint.kind == "pub" else endpoint
    with _connected(opened, options, keys, insecure) as (socket, connections):
        if endpoint.kind == "pub" and not socket.poll(timeout_ms):
            raise TransportError(f"nothing subscribed to {endpoint} in {timeout_s:g} s")
        for number, frame in enumerate(frames):
            try:
                socket.send_multipart(frame.pack(number))
            except InputError as error:
                yield frame.refusal(number, error)
            except zmq.Again:
                raise TransportError(f"{endpoint} took no frame in {timeout_s:g} s") from None
        closing_began_s = time.monotonic()
        if endpoint.address.startswith("ipc://") and sys.platform == "linux":
            _wait_until_read(connections, closing_began_s + timeout_s)
        socket.close(linger=timeout_ms)
    if time.monotonic() - closing_began_s >= timeout_s:
        raise TransportError(f"{endpoint} did not take the last frames in {timeout_s:g} s")


def watch(url: str, statuses: Sequence[str], keys: Path | None, insecure: bool) -> Iterator[bytes]:
    """Each decision from a server's output, as JSON. With no statuses, all of them."""
    endpoint = Endpoint.parse(url, ("sub", "pull"), binds_by_default=False)
    prefixes = tuple(f"{status}/".encode() for status in statuses) or (b"",)
    with _connected(endpoint, {}, keys, insecure) as (socket, _):
        if endpoint.kind == "sub":
            for prefix in prefixes:
                socket.subscribe(prefix)
        while True:
            parts = socket.recv_multipart()
            if parts[0].startswith(prefixes):
                yield parts[-1]


def _wait_until_read(connections: zmq.Socket, give_up_s: float) -> None:
    """When an ipc connection closes, a receiver that is pushing back discards what the system still holds for it."""
    import fcntl
    import termios

    descriptors: set[int] = set()
    quiet_since_s = time.monotonic()
    while (now_s := time.monotonic()) < min(quiet_since_s + _QUIET_S, give_up_s):
        while connections.poll(0):
            event = recv_monitor_message(connections)
            (descriptors.discard if event["event"] == zmq.EVENT_DISCONNECTED else descriptors.add)(event["value"])
        with suppress(OSError):  # it has just been closed
            if any(any(fcntl.ioctl(each, termios.TIOCOUTQ, bytes(4))) for each in descriptors):
                quiet_since_s = now_s
        time.sleep(0.01)


@contextmanager
def _connected(
    endpoint: Endpoint, options: Options, keys: Path | None, insecure: bool
) -> Iterator[tuple[zmq.Socket, zmq.Socket]]:
    """The socket, and a monitor of its connections."""
    if not (keys or insecure):
        endpoint.refuse_if_exposed()
    with (
        zmq.Context() as context,
        endpoint.create(context, {**options, **key_files.client_options(keys)}) as socket,
        redial.watch(socket, zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED) as connections,
    ):
        try:
            yield endpoint.attach(socket), connections
        finally:
            socket.close()  # before its monitor, or ZeroMQ may block on an event that nobody can take
