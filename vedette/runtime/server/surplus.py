"""Discarding the rest of a message that has far too many parts.

ZeroMQ has no limit on their number, and gives nothing else from the socket until each has been received. That takes
Python twenty times as long as it takes ZeroMQ, so this loop is compiled, when first needed.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import zmq

from vedette import memory
from vedette.runtime.transport.endpoints import NOW

_Message = ctypes.c_uint64 * 8  # zmq_msg_t


def discard_remaining_parts(socket: zmq.Socket) -> int:
    """Returns their number."""
    library, receive_all = _compiled()
    message = _Message()
    library.zmq_msg_init(message)
    try:
        return receive_all(ctypes.addressof(message), socket.underlying)
    finally:
        library.zmq_msg_close(message)
        memory.release_freed()  # ZeroMQ took 64 bytes for each


@cache
def _compiled() -> tuple[ctypes.CDLL, Callable[[int, int], int]]:
    from numba import njit
    from zmq.backend.cython import _zmq

    library = ctypes.CDLL(_zmq.__file__)  # through which we reach the very libzmq that pyzmq uses
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    receive = ctypes.CFUNCTYPE(integer, pointer, pointer, integer)(("zmq_msg_recv", library))
    has_more = ctypes.CFUNCTYPE(integer, pointer)(("zmq_msg_more", library))

    def receive_all(message: int, socket: int) -> int:
        count = 0
        while True:
            if receive(message, socket, NOW) >= 0:  # every part is here already, so only a signal can make it fail
                count += 1
                if not has_more(message):
                    return count

    return library, njit(nogil=True)(receive_all)
