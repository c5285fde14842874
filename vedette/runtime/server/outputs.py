"""Where decisions go. Nothing here ever blocks, so a reader that stops cannot stall the others."""

import logging
from collections import deque
from collections.abc import Sequence

import zmq

from vedette.runtime.server.broker import SCHEME, Broker
from vedette.runtime.server.doorkeeper import Doorkeeper
from vedette.runtime.server.port import Port
from vedette.runtime.transport.endpoints import NOW, NOW_AND_MORE, Endpoint, Options, send_part

log = logging.getLogger(__name__)

KINDS = ("pub", "push")
BACKLOG_BYTES = 64 * 1024 * 1024
"""For each ROUTER or PUSH socket, and each broker: decisions kept for readers that are behind."""

_ZMQ_QUEUE_MESSAGES = 512
_SUBSCRIBER_QUEUE_MESSAGES = 4096
_MOST_BYTES_FROM_A_READER = 4096  # it only ever sends its handshake and its subscriptions
BOOKKEEPING_BYTES = 256

# With handover, a client that reconnects under a fixed identity replaces its dead connection.
# Without IMMEDIATE, a ROUTER that connects would give one client's decisions to the next, which uses the same ids.
REPLY_OPTIONS: Options = {
    zmq.ROUTER_MANDATORY: 1,
    zmq.ROUTER_HANDOVER: 1,
    zmq.IMMEDIATE: 1,
    zmq.SNDHWM: _ZMQ_QUEUE_MESSAGES,
}

Prefix = Sequence[bytes]
"""The parts before a decision: a return address or a topic."""


class Outlet:
    def __init__(self, endpoint: Endpoint | Broker) -> None:
        self.endpoint = endpoint
        self.undeliverable = 0
        self.held_bytes = 0

    def send(self, prefix: Prefix, decision: bytes) -> None:
        raise NotImplementedError

    def retry(self) -> None:
        """Send what was held back."""

    def abandon(self) -> None:
        """Give up on what was held back."""

    def close(self) -> None:
        """A socket is the doorkeeper's to close."""

    def _lose(self, count: int) -> None:
        self.undeliverable += count
        log.warning("a reader of %s is not keeping up, and is losing decisions", self.endpoint)


class _SocketOutlet(Outlet):
    def __init__(self, endpoint: Endpoint, socket: zmq.Socket) -> None:
        super().__init__(endpoint)
        self.socket = socket

    def _send_now(self, prefix: Prefix, decision: bytes) -> bool:
        """False if the reader's queue is full. ZeroMQ takes a message whole once it has taken its first part."""
        socket = self.socket
        try:
            for part in prefix:
                send_part(socket, part, NOW_AND_MORE)
            send_part(socket, decision, NOW)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self.undeliverable += 1  # the client has gone
        return True


class Publisher(_SocketOutlet):
    def send(self, prefix: Prefix, decision: bytes) -> None:
        if not self._send_now(prefix, decision):
            # Refusing is ZeroMQ's only way to report a full subscriber. Send again, to all the others.
            self._lose(1)
            self.socket.set(zmq.XPUB_NODROP, 0)
            self._send_now(prefix, decision)
            self.socket.set(zmq.XPUB_NODROP, 1)


class _Holding(_SocketOutlet):
    """Keeps what a reader cannot take yet, in order. When full, the reader that is furthest behind loses its oldest."""

    def __init__(self, endpoint: Endpoint, socket: zmq.Socket) -> None:
        super().__init__(endpoint, socket)
        self._backlogs: dict[bytes, deque[tuple[Prefix, bytes]]] = {}

    def _hold(self, reader: bytes, prefix: Prefix, decision: bytes) -> None:
        self._backlogs.setdefault(reader, deque()).append((prefix, decision))
        self.held_bytes += len(decision) + BOOKKEEPING_BYTES
        while self.held_bytes > BACKLOG_BYTES:
            self._release_oldest(max(self._backlogs, key=self._rough_bytes))
            self._lose(1)

    def retry(self) -> None:
        for reader, backlog in list(self._backlogs.items()):
            while backlog and self._send_now(*backlog[0]):
                self._release_oldest(reader)

    def abandon(self) -> None:
        if self._backlogs:
            self._lose(sum(map(len, self._backlogs.values())))
        self._backlogs.clear()
        self.held_bytes = 0

    def _rough_bytes(self, reader: bytes) -> int:
        backlog = self._backlogs[reader]
        return len(backlog) * len(backlog[0][1])

    def _release_oldest(self, reader: bytes) -> None:
        backlog = self._backlogs[reader]
        self.held_bytes -= len(backlog.popleft()[1]) + BOOKKEEPING_BYTES
        if not backlog:
            del self._backlogs[reader]


class Replies(_Holding):
    """The sending half of a ROUTER input."""

    def send(self, prefix: Prefix, decision: bytes) -> None:
        if prefix[0] in self._backlogs or not self._send_now(prefix, decision):
            self._hold(prefix[0], prefix, decision)


class Pusher(_Holding):
    def __init__(self, port: Port) -> None:
        super().__init__(port.endpoint, port.socket)
        self._port = port

    def _send_now(self, prefix: Prefix, decision: bytes) -> bool:
        return not self._port.is_withholding and super()._send_now(prefix, decision)

    def send(self, prefix: Prefix, decision: bytes) -> None:
        if self._backlogs or not self._send_now(prefix, decision):
            self._hold(b"", prefix, decision)


def parse(url: str) -> Endpoint | Broker:
    return Broker.parse(url) if SCHEME.match(url) else Endpoint.parse(url, KINDS, binds_by_default=True)


def open_output(door: Doorkeeper, endpoint: Endpoint | Broker) -> Outlet:
    if isinstance(endpoint, Broker):
        from vedette.runtime.server.mqtt import MqttOutlet  # paho is an extra

        return MqttOutlet(endpoint)
    options: dict[zmq.SocketOption, int | bytes] = {zmq.MAXMSGSIZE: _MOST_BYTES_FROM_A_READER}
    if endpoint.kind == "pub":
        options |= {zmq.XPUB_NODROP: 1, zmq.SNDHWM: _SUBSCRIBER_QUEUE_MESSAGES}
    else:
        options |= {zmq.IMMEDIATE: 1, zmq.SNDHWM: _ZMQ_QUEUE_MESSAGES}  # with no reader, hold it where it is counted
    port = door.open(endpoint, options)
    return Publisher(endpoint, port.socket) if endpoint.kind == "pub" else Pusher(port)
