"""The states of a server, and what moves it between them."""

from enum import Enum, auto


class State(Enum):
    STARTING = auto()
    STARTING_STALE = auto()  # SIGHUP came during the load, and the files may have changed since it read them
    SERVING = auto()
    RELOADING = auto()
    RELOADING_STALE = auto()
    STOPPING = auto()
    STOPPED = auto()

    @property
    def is_starting(self) -> bool:
        return self in (State.STARTING, State.STARTING_STALE)

    @property
    def is_loading(self) -> bool:
        return self in AFTER_LOAD

    @property
    def is_ending(self) -> bool:
        return self in (State.STOPPING, State.STOPPED)


AFTER_SIGHUP = {
    State.STARTING: State.STARTING_STALE,
    State.SERVING: State.RELOADING,
    State.RELOADING: State.RELOADING_STALE,
}
AFTER_LOAD = {
    State.STARTING: State.SERVING,
    State.STARTING_STALE: State.RELOADING,
    State.RELOADING: State.SERVING,
    State.RELOADING_STALE: State.RELOADING,
}
