"""What happens once and is no frame's answer, such as a track settling.

Events go only to the outputs that ask for them, so a reader of decisions never meets one.
"""

import time
from typing import Any

import msgspec


class Event(msgspec.Struct, kw_only=True, gc=False):
    """A kind with more to say subclasses it."""

    event: str  # its kind, which also begins its topic
    stream: Any = None
    status: str
    reason: str | None = None
    at: float = msgspec.field(default_factory=time.time)
    seq: int | None = None  # counts the events that a server has sent
