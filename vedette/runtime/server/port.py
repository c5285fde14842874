"""One of the server's sockets, with the connections that ZeroMQ keeps behind it."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from vedette.runtime.transport import descriptors, endpoints, redial
from vedette.runtime.transport.endpoints import NOW, Endpoint, Options, receive_part
from vedette.runtime.transport.keys import KEY_CHARACTERS, AllowList

_EVENTS = zmq.EVENT_LISTENING | zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED | redial.Redialler.EVENTS
_SOURCE_DESCRIPTOR = int(zmq.SRCFD)
_MOST_SUBSCRIPTIONS_PER_TURN = 10_000


@dataclass
class Connection:
    descriptor: int
    serial: int  # connections and the tickets that handshakes are given share one count
    key: str | None = None  # until it is known whose it is
    is_cut: bool = False
    opened_s: float = field(default_factory=time.monotonic)

    def cut(self) -> None:
        self.is_cut = True
        descriptors.shut_down(self.descriptor)


class Port:
    """The serving loop uses `socket`, `admits` and `tend`. The rest is the doorkeeper's, on its own thread."""

    def __init__(self, context: zmq.Context, endpoint: Endpoint, options: Options, allowed: AllowList | None) -> None:
        self.endpoint = endpoint
        self.allowed = allowed
        # Unlike PUB, XPUB shows each subscription, and so whose connection it came on.
        self._shows_subscribers = allowed is not None and endpoint.kind == "pub"
        if self._shows_subscribers:
            self.socket = endpoint._replace(kind="xpub").create(context, {**options, zmq.XPUB_VERBOSE: 1})
        else:
            self.socket = endpoint.create(context, options)
        self.monitor = redial.watch(self.socket, _EVENTS)
        self.redialler = redial.Redialler(endpoint, self.socket)
        self.connections: dict[int, Connection] = {}  # by descriptor
        self.listener: int | None = None
        self.is_paused = False
        self.is_withholding = False  # decisions wait in the server, while a reader is being cut
        self._sightings: dict[str, int] = {}  # the descriptor on which each ticket has lately been seen

    def admits(self, part: zmq.Frame) -> bool:
        """With keys: whether this part's sender is still allowed."""
        assert self.allowed
        ticket: str = part.get("User-Id")  # type: ignore[arg-type, assignment]
        if ticket not in self._sightings:
            with suppress(zmq.ZMQError):  # ZeroMQ tells it only where the C library can name the peer
                self._sightings[ticket] = part.get(_SOURCE_DESCRIPTOR)  # type: ignore[assignment]
        return ticket[:KEY_CHARACTERS] in self.allowed.keys

    def tend(self) -> None:
        """Call it about once a second."""
        self.redialler.check()
        self.socket.get(zmq.EVENTS)  # a socket frees what departed peers held only when it is used
        with suppress(zmq.Again):
            for _ in range(_MOST_SUBSCRIPTIONS_PER_TURN if self._shows_subscribers else 0):
                self.admits(receive_part(self.socket, NOW, False))

    def take_sightings(self) -> list[tuple[str, int]]:
        return [self._sightings.popitem() for _ in range(len(self._sightings))]

    def pause(self, paused: bool) -> None:
        """Stop taking new connections, or start again. ZeroMQ's own `unbind` would cut the open ones too."""
        if paused == self.is_paused or self.listener is None:
            return
        scheme, _, place = self.endpoint.address.partition("://")
        with suppress(OSError):  # an abstract ipc address has no file to move
            if scheme == "ipc":
                shown, hidden = Path(place), endpoints.hidden_socket(Path(place))
                shown.rename(hidden) if paused else hidden.rename(shown)
            elif sys.platform == "linux":
                descriptors.set_deaf(self.listener, paused)
            else:
                return
            self.is_paused = paused

    def close(self, linger_ms: int) -> None:
        if not self.socket.closed:
            self.pause(False)
            self.socket.disable_monitor()  # or ZeroMQ may block on an event that nobody can take
            self.socket.close(linger_ms)
        self.monitor.close(0)
