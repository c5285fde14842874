"""The far ends of a server's sockets that carry traffic one way: feeding PULL and SUB, and reading PUB and PUSH."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import zmq

from vedette.errors import InputError, TransportError
from vedette.runtime import keys as key_files
from vedette.runtime.decision import Decision
from vedette.runtime.endpoints import Endpoint, Options
from vedette.runtime.frame import Frame

FEED_KINDS = ("push", "pub")
_QUEUE_FRAMES = 16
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
    with _connected(opened, options, keys, insecure) as socket:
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
        socket.close(linger=timeout_ms)
    if time.monotonic() - closing_began_s >= timeout_s:
        raise TransportError(f"{endpoint} did not take the last frames in {timeout_s:g} s")


def watch(url: str, statuses: Sequence[str], keys: Path | None, insecure: bool) -> Iterator[bytes]:
    """Each decision from a server's output, as JSON. With no statuses, all of them."""
    endpoint = Endpoint.parse(url, ("sub", "pull"), binds_by_default=False)
    prefixes = tuple(f"{status}/".encode() for status in statuses) or (b"",)
    with _connected(endpoint, {}, keys, insecure) as socket:
        if endpoint.kind == "sub":
            for prefix in prefixes:
                socket.subscribe(prefix)
        while True:
            parts = socket.recv_multipart()
            if parts[0].startswith(prefixes):
                yield parts[-1]


@contextmanager
def _connected(endpoint: Endpoint, options: Options, keys: Path | None, insecure: bool) -> Iterator[zmq.Socket]:
    if not (keys or insecure):
        endpoint.refuse_if_exposed()
    with zmq.Context() as context, endpoint.open(context, {**options, **key_files.client_options(keys)}) as socket:
        yield socket
