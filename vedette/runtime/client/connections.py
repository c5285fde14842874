"""A client socket's open connections, and how its uploads are getting on.

ZeroMQ tells nothing between taking a message and receiving the answer, so a slow link looks like a silent server.
The system knows how many bytes the other end has yet to take.
"""

import zmq

from vedette.runtime.transport import descriptors

EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED
"""Those that a socket's monitor must report."""

_BACKLOG_BYTES = 16 * 1024  # fewer may merely be in flight, to a server that has hung


class Connections:
    def __init__(self) -> None:
        self._backlogs: dict[int, int] = {}  # the bytes that were waiting when last asked, by descriptor

    @property
    def descriptors(self) -> set[int]:
        return set(self._backlogs)

    def note(self, event: int, descriptor: int) -> None:
        if event == zmq.EVENT_DISCONNECTED:
            self._backlogs.pop(descriptor, None)
        else:
            self._backlogs[descriptor] = 0

    def upload_has_advanced(self) -> bool:
        """Since this was last asked."""
        before, self._backlogs = self._backlogs, {each: descriptors.unsent_bytes(each) for each in self._backlogs}
        return any(before[each] > max(now, _BACKLOG_BYTES) for each, now in self._backlogs.items())

    @property
    def had_backlog(self) -> bool:
        return any(self._backlogs.values())
