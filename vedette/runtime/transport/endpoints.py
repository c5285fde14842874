"""URLs of the form TYPE+bind:ADDRESS and TYPE+connect:ADDRESS, and the sockets that they describe."""

import errno
import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import zmq

from vedette.errors import InputError, TransportError

DEFAULT_INPUT = "router+bind:tcp://127.0.0.1:5555"
DEFAULT_OUTPUT = "pub+bind:tcp://127.0.0.1:5556"
DEFAULT_SERVER = "tcp://127.0.0.1:5555"

# For the hot paths: pyzmq's enums and multipart wrappers cost several times what the calls under them do.
NOW = int(zmq.DONTWAIT)
NOW_AND_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
READABLE = int(zmq.POLLIN)
send_part = zmq.backend.Socket.send
receive_part = zmq.backend.Socket.recv

Options = Mapping[zmq.SocketOption, int | bytes]

_URL = re.compile(r"(?:(?P<kind>[a-z]+)\+(?P<role>bind|connect):)?(?P<address>(?:tcp|ipc)://.+)")
_HOST_AND_PORT = re.compile(r"(?P<host>\[[0-9a-fA-F:.]+(?:%\w+)?\]|[\w.*-]+):(?P<port>[0-9]{1,5})")
_NUMERIC_HOST = re.compile(r"\[|[0-9.]+:")
# A peer that loses power sends no goodbye. ZeroMQ's own heartbeats would also cut a peer that is being pushed back.
_KEEPALIVE = {zmq.TCP_KEEPALIVE: 1, zmq.TCP_KEEPALIVE_IDLE: 10, zmq.TCP_KEEPALIVE_INTVL: 5, zmq.TCP_KEEPALIVE_CNT: 3}
# Left to the system, calls to a machine that is off come up to a minute apart.
_CONNECT_TIMEOUT_MS = 5000
_MOST_LOOKUP_THREADS = 32


class Endpoint(NamedTuple):
    kind: str
    binds: bool
    address: str

    @classmethod
    def parse(cls, url: str, kinds: Sequence[str], binds_by_default: bool) -> "Endpoint":
        """A bare address stands for the first of `kinds`."""
        match = _URL.fullmatch(url)
        if "@" in url and not (match and match["address"].startswith("ipc://")):  # which no error may repeat
            raise InputError("got a URL with a user or a password; expected tcp://HOST:PORT or ipc://PATH")
        if not match or match["kind"] not in (None, *kinds):
            raise InputError(
                f"got URL {url!r}; expected TYPE+bind:ADDRESS or TYPE+connect:ADDRESS, "
                f"with a TYPE of {', '.join(kinds)} and an ADDRESS of tcp://HOST:PORT or ipc://PATH"
            )
        binds = match["role"] == "bind" if match["role"] else binds_by_default
        address = match["address"].replace("tcp://localhost:", "tcp://127.0.0.1:")  # ZeroMQ binds no host names
        if address.startswith("tcp://"):
            split_host_and_port(address.removeprefix("tcp://"))
        elif address.startswith("ipc://*"):
            raise InputError(f"got URL {url!r}, for which ZeroMQ would choose a path unknown to peers; expected a path")
        return cls(match["kind"] or kinds[0], binds, address)

    def __str__(self) -> str:
        return f"{self.kind}+{'bind' if self.binds else 'connect'}:{self.address}"

    @property
    def is_exposed(self) -> bool:
        """Whether another machine could connect to it."""
        scheme, _, place = self.address.partition("://")
        return self.binds and scheme == "tcp" and not is_loopback(split_host_and_port(place)[0])

    @property
    def needs_lookup(self) -> bool:
        """Whether ZeroMQ looks its host up by name, as it does at each attempt to connect."""
        scheme, _, place = self.address.partition("://")
        return not self.binds and scheme == "tcp" and not _NUMERIC_HOST.match(place)

    def refuse_if_exposed(self) -> None:
        if self.is_exposed:
            raise InputError(
                f"{self} would be open to other machines; pass --keys (see `vedette keys`), or --insecure to allow it"
            )

    def create(self, context: zmq.Context, options: Options) -> zmq.Socket:
        created = context.socket(zmq.SocketType[self.kind.upper()])
        usual = {zmq.LINGER: 0, zmq.IPV6: "[" in self.address, zmq.CONNECT_TIMEOUT: _CONNECT_TIMEOUT_MS, **_KEEPALIVE}
        for option, value in {**usual, **options}.items():
            created.set(option, value)
        return created

    def attach(self, created: zmq.Socket) -> zmq.Socket:
        try:
            if self.binds and self.address.startswith("ipc://"):
                path = Path(self.address.removeprefix("ipc://"))
                _refuse_if_taken(path)
                _refuse_if_taken(hidden_socket(path))
            (created.bind if self.binds else created.connect)(self.address)
        except (zmq.ZMQError, OSError) as error:
            created.close()
            remedy = "; stop what is using it, or give another address" if error.errno == zmq.EADDRINUSE else ""
            raise TransportError(f"cannot open {self}: {error}{remedy}") from error
        return created

    def open(self, context: zmq.Context, options: Options) -> zmq.Socket:
        return self.attach(self.create(context, options))


def open_context(endpoints: Sequence[Endpoint]) -> tuple[zmq.Context, dict[Endpoint, int]]:
    """With each endpoint's AFFINITY. A look-up stops its I/O thread, for seconds if it fails, so it gets its own."""
    named = [endpoint for endpoint in endpoints if endpoint.needs_lookup]
    threads = dict.fromkeys(endpoints, 1) | {each: 2 << (n % _MOST_LOOKUP_THREADS) for n, each in enumerate(named)}
    return zmq.Context(1 + min(len(named), _MOST_LOOKUP_THREADS)), threads


def split_host_and_port(text: str) -> tuple[str, int]:
    match = _HOST_AND_PORT.fullmatch(text)
    if not match or not 0 < int(match["port"]) < 65536:
        raise InputError(f"got address {text!r}; expected HOST:PORT, with a port from 1 to 65535")
    return match["host"].strip("[]"), int(match["port"])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "lo")


def hidden_socket(path: Path) -> Path:
    """Where a server keeps its ipc socket while it has no room for more connections."""
    return path.with_name(f".{path.name}.full")


def _refuse_if_taken(path: Path) -> None:
    """ZeroMQ would silently delete whatever is there, be it a user's file or a running server's socket."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)  # or it would wait for a server whose backlog is full
            if probe.connect_ex(str(path)) in (0, errno.EAGAIN):
                raise OSError("Address already in use")
    elif path.exists():
        raise OSError(f"{path} exists and is not a socket")
