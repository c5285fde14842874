"""Reading a server's PUB or PUSH output.

A PUSH output gives each decision to one reader, which ZeroMQ lets read far ahead and cannot give any back. So that
reader may skip none, and has to account for all that it has taken before it goes.
"""

import itertools
import logging
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import zmq

from vedette.errors import InputError
from vedette.runtime.client.one_way import LOOK_MS, FarEnd, far_end
from vedette.runtime.transport import descriptors
from vedette.runtime.transport.endpoints import Endpoint

log = logging.getLogger(__name__)

Write = Callable[[Iterable[bytes]], None]

_LULL_MS = 100
_LEAVING_S = 2.0


class _Numbers(msgspec.Struct):
    """Of a decision or an event."""

    status: str
    event: str | None = None
    seq: int | None = None
    status_seq: int | None = None


_decode_numbers = msgspec.json.Decoder(_Numbers).decode


def watch(
    url: str, statuses: Sequence[str], count: int | None, keys: Path | None, insecure: bool, write: Write
) -> None:
    """Write each decision as JSON. With no statuses, all of them. Call it from the main thread."""
    endpoint = Endpoint.parse(url, ("sub", "pull"), binds_by_default=False)
    if endpoint.kind == "pull" and (statuses or count):
        raise InputError(
            f"{'--status' if statuses else '--count'} would discard decisions that a PUSH output gives to no other "
            "reader; watch a PUB output, or save them all and select from the file"
        )
    with far_end(endpoint, {zmq.RCVTIMEO: LOOK_MS}, keys, insecure) as end:
        if endpoint.kind == "pull":
            _write_all(end, write)
        else:
            write(itertools.islice(_subscribed(end, statuses), count))


def _subscribed(end: FarEnd, statuses: Sequence[str]) -> Iterator[bytes]:
    for topic in [f"{status}/" for status in statuses] or [""]:
        end.socket.subscribe(topic)
    last_numbers: dict[str, int] = {}
    for line in _arriving(end, until=lambda: False):
        read = _decode_numbers(line)
        series, number = (read.status, read.status_seq) if statuses else ("event" if read.event else "", read.seq)
        if number is not None:
            if (missed := number - last_numbers.get(series, number) - 1) > 0:
                log.warning("missed %d %s", missed, "events" if read.event else "decisions")
            last_numbers[series] = number
        yield line


def _arriving(end: FarEnd, until: Callable[[], object]) -> Iterator[bytes]:
    while not until():
        try:
            yield end.socket.recv_multipart()[-1]
        except zmq.Again:
            end.connections()


def _write_all(end: FarEnd, write: Write) -> None:
    with _deferred_signals() as caught:
        failed = False
        lines = itertools.chain(_arriving(end, until=lambda: caught or failed), _leaving(end))
        for line in lines:
            try:
                write([line])
            except OSError:
                failed = True
                _save(itertools.chain([line], lines))
                raise


def _leaving(end: FarEnd) -> Iterator[bytes]:
    """A server discards what it has queued for a reader that goes, so go in a lull: a long one, or at last any."""
    taken, give_up_s = [], time.monotonic() + _LEAVING_S
    while (left_s := give_up_s - time.monotonic()) > 0 and end.socket.poll(1 + int(_LULL_MS * left_s / _LEAVING_S)):
        taken.append(end.socket.recv_multipart()[-1])

    closing, give_up_s = end.connections().descriptors, time.monotonic() + _LEAVING_S
    for descriptor in closing:
        descriptors.shut_down(descriptor, socket.SHUT_WR)  # the server then closes its side, after what it has sent
    while (closing := closing & end.connections().descriptors) and time.monotonic() < give_up_s:
        if end.socket.poll(1):
            taken.append(end.socket.recv_multipart()[-1])
    while end.socket.poll(10) and time.monotonic() < give_up_s + _LEAVING_S:
        taken.append(end.socket.recv_multipart()[-1])
    end.socket.disable_monitor()
    end.socket.close()  # before writing, which may take long enough for ZeroMQ to connect again
    yield from taken


def _save(lines: Iterable[bytes]) -> None:
    kept = [line + b"\n" for line in lines]
    with tempfile.NamedTemporaryFile(prefix="vedette-", suffix=".jsonl", delete=False) as file:
        file.writelines(kept)
    log.warning("could not print %d decisions that the server had sent; they are in %s", len(kept), file.name)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """The first takes effect at the end, and a second at once."""
    caught: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        restore()

    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    handlers = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
