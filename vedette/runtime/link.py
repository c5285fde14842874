"""A client's connection to one server, which remembers what that server has yet to answer."""

import time

import msgspec
import zmq

from vedette.errors import TransportError
from vedette.runtime import decision as decisions
from vedette.runtime import redial
from vedette.runtime.decision import Decision
from vedette.runtime.endpoints import NOW, NOW_AND_MORE, Endpoint, Options, receive_part, send_part

Message = tuple[bytes, bytes]

# Nothing is queued for a server that is not connected, and the client's window is the only limit on what is.
_OPTIONS = {zmq.IMMEDIATE: 1, zmq.SNDHWM: 0, zmq.RCVHWM: 0}


class Link:
    def __init__(self, context: zmq.Context, endpoint: Endpoint, security: Options) -> None:
        self.endpoint = endpoint
        self.unanswered: set[int] = set()
        self.waiting_since_s = 0.0
        self._context = context
        self._security = security
        self._open()

    def send(self, number: int, message: Message) -> bool:
        """False if the server is not connected."""
        try:
            send_part(self.socket, message[0], NOW_AND_MORE)
            send_part(self.socket, message[1], NOW)
        except zmq.Again:
            return False
        if not self.unanswered:
            self.waiting_since_s = time.monotonic()
        self.unanswered.add(number)
        return True

    def read(self) -> list[Decision]:
        arrived = []
        try:
            while True:
                decision = decisions.decode(receive_part(self.socket, NOW))
                self.unanswered.discard(decision.id)
                arrived.append(decision)
        except zmq.Again:
            pass
        except (msgspec.DecodeError, TypeError) as error:
            raise TransportError(f"{self.endpoint} sent something other than a decision: {error}") from error
        if arrived:
            self.waiting_since_s = time.monotonic()
        return arrived

    def was_cut(self) -> bool:
        return bool(redial.read_events(self.monitor))

    def reset(self) -> set[int]:
        """Start afresh, so that nothing stale is delivered later. Returns the frames that went unanswered."""
        if not self.endpoint.binds:  # a bound address is not free again at once
            self.close()
            self._open()
        lost, self.unanswered = self.unanswered, set()
        return lost

    def close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close()

    def _open(self) -> None:
        self.socket = self.endpoint.create(self._context, {**_OPTIONS, **self._security})
        self.monitor = redial.watch(self.socket, zmq.EVENT_DISCONNECTED)
        self.endpoint.attach(self.socket)
