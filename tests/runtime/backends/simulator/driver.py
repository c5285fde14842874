"""The simulated driver's controls, and the means for a stand-in to queue work on it."""

import ctypes
import functools
import math
from contextlib import contextmanager

import numpy as np

ILLEGAL_ADDRESS, NO_DEVICE, OUT_OF_MEMORY = 700, 100, 2

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_queued = []  # ctypes frees a callback with its last reference
misuses = []  # what the stand-ins objected to where they could not raise


@functools.cache
def _library():
    library = ctypes.CDLL("libcuda.so.1")
    library.simulator_get.restype = library.simulator_live_objects.restype = ctypes.c_long
    for name in ("simulator_holds", "simulator_has_context", "simulator_is_capturing"):
        getattr(library, name).restype = ctypes.c_bool
    return library


def count(name):
    """Calls so far of a driver function, by its exported name, or the number of `refusals`."""
    return _library().simulator_get(name.encode())


@contextmanager
def setting(name, value):
    """`integrated`, `model`, or `fail FUNCTION` with the status to return."""
    before = count(name)
    _library().simulator_set(name.encode(), ctypes.c_long(value))
    try:
        yield
    finally:
        _library().simulator_set(name.encode(), ctypes.c_long(before))


def live_objects():
    """Allocations, handles, retained contexts and this thread's pushed contexts."""
    return _library().simulator_live_objects()


def has_context():
    return _library().simulator_has_context()


def is_capturing():
    return _library().simulator_is_capturing()


def synchronize(stream_handle):
    return _library().cuStreamSynchronize(ctypes.c_void_p(stream_handle)) == 0


def view(address, shape, dtype):
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    inside = _library().simulator_holds(ctypes.c_uint64(address), ctypes.c_size_t(size_bytes))
    assert inside, f"{size_bytes} bytes at {address:#x} are not inside one live allocation"
    return np.frombuffer((ctypes.c_char * size_bytes).from_address(address), dtype).reshape(shape)


def enqueue(stream_handle, work):
    def guarded(_):
        try:
            work()
        except Exception as error:
            misuses.append(repr(error))

    _queued.append(_HostFunction(guarded))
    assert _library().cuLaunchHostFunc(ctypes.c_void_p(stream_handle), _queued[-1], None) == 0
