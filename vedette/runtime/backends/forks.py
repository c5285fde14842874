"""A forked process inherits engines without their threads. Running them would hang, and so would destroying them."""

import ctypes
import os
import weakref

_IMPORTED_BY = os.getpid()
_owned: weakref.WeakSet[object] = weakref.WeakSet()


def claim(holder: object) -> None:
    """Tie an object that holds engines to this process."""
    _owned.add(holder)


def is_inherited(holder: object) -> bool:
    return holder not in _owned


def is_child() -> bool:
    """Of a process that may have run engines."""
    return os.getpid() != _IMPORTED_BY


def never_destroy(holder: object) -> None:
    """Not even at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


def _disown() -> None:
    while _owned:
        never_destroy(_owned.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
