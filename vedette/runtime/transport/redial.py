"""A socket's connection events, and connecting again where ZeroMQ gives up."""

import contextlib
import logging
import math
import struct
import time
import uuid
from collections.abc import Iterator

import zmq

from vedette.runtime.transport.endpoints import NOW, Endpoint, receive_part

log = logging.getLogger(__name__)

_EVENT = struct.Struct("=HI")
_PAUSE_S = 1.0


class Redialler:
    """ZeroMQ reconnects after a lost connection, but not after it cut one for breaking a limit or the handshake."""

    EVENTS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED

    def __init__(self, endpoint: Endpoint, socket: zmq.Socket) -> None:
        self._endpoint = endpoint
        self._socket = socket
        self._due_s = math.inf

    def note(self, event: int) -> None:
        """Any thread may call this."""
        is_cut = event == zmq.EVENT_DISCONNECTED and not self._endpoint.binds
        self._due_s = time.monotonic() + _PAUSE_S if is_cut else math.inf

    def check(self) -> None:
        """For the socket's own thread to call, about once a second."""
        if time.monotonic() > self._due_s:
            self._due_s = math.inf
            log.warning("%s broke a limit or failed the handshake; connecting again", self._endpoint)
            with contextlib.suppress(zmq.ZMQError):
                self._socket.disconnect(self._endpoint.address)
            self._socket.connect(self._endpoint.address)


def watch(socket: zmq.Socket, events: int) -> zmq.Socket:
    """A socket that reports these events. Its queue has no limit, as a full one would block all of ZeroMQ's I/O."""
    address = f"inproc://events-{uuid.uuid4().hex}"
    socket.monitor(address, events)
    monitor = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0
    monitor.connect(address)
    return monitor


def events_with_values(monitor: zmq.Socket) -> Iterator[tuple[int, int]]:
    """Those that have come. The value is a file descriptor for events that begin or end a connection."""
    with contextlib.suppress(zmq.Again):
        while True:
            event, _address = receive_part(monitor, NOW), receive_part(monitor, NOW)
            yield _EVENT.unpack(event)
