"""What ZeroMQ has no call for, done to its file descriptors. It may close one at any moment, which is no error."""

import array
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
_DROP_EVERY_PACKET = array.array("B", struct.pack("HBBI", 6, 0, 0, 0))  # the BPF program `ret #0`


def shut_down(descriptor: int, how: int = socket.SHUT_RDWR) -> None:
    """ZeroMQ then sees a lost connection, and closes it."""
    with suppress(OSError), _borrowed(descriptor) as connection:
        connection.shutdown(how)


def peer_host(descriptor: int) -> str | None:
    """The address of a tcp connection's other end, as ZeroMQ writes it."""
    with suppress(OSError), _borrowed(descriptor) as connection:
        if connection.family != socket.AF_UNIX:
            return socket.getnameinfo(connection.getpeername(), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
    return None


def unsent_bytes(descriptor: int) -> int:
    """What the system holds that a connection's other end has not taken. Only Linux tells."""
    if sys.platform == "linux":
        import fcntl
        import termios

        with suppress(OSError):
            return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 0


def set_deaf(listener: int, is_deaf: bool) -> None:
    """On Linux, a deaf tcp listener keeps its port and its connections, and whoever calls it keeps trying."""
    program = struct.pack("HP", 1, _DROP_EVERY_PACKET.buffer_info()[0])
    with _borrowed(listener) as borrowed:
        borrowed.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER if is_deaf else _SO_DETACH_FILTER, program)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()
