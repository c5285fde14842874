"""Giving freed memory back to the system, which glibc would keep for each thread's later use."""

import ctypes
import platform


def release_freed() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
