"""A client's connection to one server, which remembers what that server has yet to answer."""

import math
import time

import msgspec
import zmq

from vedette.errors import TransportError
from vedette.runtime import decision as decisions
from vedette.runtime.decision import Decision
from vedette.runtime.transport import redial
from vedette.runtime.transport.endpoints import NOW, NOW_AND_MORE, Endpoint, Options, receive_part, send_part

Message = tuple[bytes, bytes]

# Nothing is queued for a server that is not connected, and the client's window is the only limit on what is.
_OPTIONS: Options = {zmq.IMMEDIATE: 1, zmq.SNDHWM: 0, zmq.RCVHWM: 0}
_SUSPECT_S = 30.0

RECONNECT_PAUSE_S = 0.1
"""After a cut: time for the server's last answers to be read, and a rest for a server that refuses our key."""


class Link:
    def __init__(self, context: zmq.Context, endpoint: Endpoint, security: Options) -> None:
        self.endpoint = endpoint
        self.unanswered: set[int] = set()
        self._waiting_since_s = 0.0
        self._reopen_due_s = math.inf
        self._suspect_until_s = 0.0
        self._context = context
        self._security = security
        self._open()

    @property
    def is_cut(self) -> bool:
        return self._reopen_due_s < math.inf

    def burden(self) -> tuple[bool, int]:
        """Lower is better. A hung server still takes connections, so one that lately fell silent comes last."""
        return time.monotonic() < self._suspect_until_s, len(self.unanswered)

    def send(self, number: int, message: Message) -> bool:
        """False if the server is not connected."""
        if self.is_cut:
            return False
        try:
            send_part(self.socket, message[0], NOW_AND_MORE)
            send_part(self.socket, message[1], NOW)
        except zmq.Again:
            return False
        if not self.unanswered:
            self._waiting_since_s = time.monotonic()
        self.unanswered.add(number)
        return True

    def read(self) -> list[Decision]:
        arrived: list[Decision] = []
        try:
            while self.unanswered or not arrived:  # asking once more only to be refused would cost an exception
                decision = decisions.decode(receive_part(self.socket, NOW))
                self.unanswered.discard(decision.id)
                arrived.append(decision)
        except zmq.Again:
            pass
        except (msgspec.DecodeError, TypeError) as error:
            raise TransportError(f"{self.endpoint} sent something other than a decision: {error}") from error
        if arrived:
            self._waiting_since_s = time.monotonic()
        return arrived

    def note_events(self) -> None:
        if redial.read_events(self.monitor) and not self.is_cut:
            self._reopen_due_s = time.monotonic() + RECONNECT_PAUSE_S

    def take_back(self, now_s: float, silence_s: float) -> set[int]:
        """The unanswered frames, if the server has gone or fallen silent. The connection then starts afresh."""
        if self.unanswered and now_s - self._waiting_since_s > silence_s:
            self._suspect_until_s = now_s + _SUSPECT_S
        elif now_s < self._reopen_due_s:
            return set()
        self._reopen_due_s = math.inf
        if not self.endpoint.binds:  # a bound address is not free again at once
            self._close()
            self._open()
        lost, self.unanswered = self.unanswered, set()
        return lost

    def _close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close()

    def _open(self) -> None:
        self.socket = self.endpoint.create(self._context, {**_OPTIONS, **self._security})
        self.monitor = redial.watch(self.socket, zmq.EVENT_DISCONNECTED)
        self.endpoint.attach(self.socket)
