"""ZeroMQ reconnects after a lost connection, but never after it cut one for breaking a limit or failing a handshake."""

import contextlib
import logging
import uuid

import zmq
from zmq.utils.monitor import recv_monitor_message

from vedette.runtime.transport.endpoints import Endpoint

log = logging.getLogger(__name__)


class Redialler:
    """Create it before the socket connects, and call `check` about once a second."""

    def __init__(self, endpoint: Endpoint, socket: zmq.Socket) -> None:
        self._endpoint = endpoint
        self._socket = socket
        self._cut = False
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        self._monitor = None if endpoint.binds else watch(socket, events)

    def check(self) -> None:
        if self._monitor is None:
            return
        events = read_events(self._monitor)
        if events:
            self._cut = events[-1] == zmq.EVENT_DISCONNECTED
        elif self._cut:
            log.warning("%s broke a limit or failed the handshake; connecting again", self._endpoint)
            with contextlib.suppress(zmq.ZMQError):
                self._socket.disconnect(self._endpoint.address)
            self._socket.connect(self._endpoint.address)
            self._cut = False


def watch(socket: zmq.Socket, events: int) -> zmq.Socket:
    """A socket that reports these events. Its queue has no limit, as a full one would block all of ZeroMQ's I/O."""
    address = f"inproc://events-{uuid.uuid4().hex}"
    socket.monitor(address, events)
    monitor = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0
    monitor.connect(address)
    return monitor


def read_events(monitor: zmq.Socket) -> list[int]:
    events: list[int] = []
    while monitor.poll(0):
        events.append(recv_monitor_message(monitor)["event"])
    return events
