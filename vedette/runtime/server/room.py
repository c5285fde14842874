"""How many connections the process has file descriptors for.

ZeroMQ accepts without limit. When descriptors run out, its ipc listener aborts the process and its tcp listener spins.
"""

import os
import resource
from contextlib import suppress

_AMPLE_FILES = 65_536
_OWN_FILES = 64
_LAST_FILES = 32


class Room:
    """A quarter stays free: for reloads, for --http, and for connections that come before the listeners are paused."""

    def __init__(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _AMPLE_FILES if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):  # the system may allow less than it says
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        self.most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._usable_files = self.most_files * 3 // 4
        self.most_connections = max(self._usable_files - _OWN_FILES, self.most_files // 4)

    def is_full(self, connections: int, any_descriptor: int) -> bool:
        """In a rush the count is behind, but a new descriptor always gets the lowest number that is free."""
        try:
            lowest_free = os.dup(any_descriptor)
        except OSError:
            return True
        os.close(lowest_free)
        return connections >= self.most_connections or lowest_free >= self._usable_files

    def is_among_the_last(self, descriptor: int) -> bool:
        return descriptor >= self.most_files - min(_LAST_FILES, self.most_files // 8)
