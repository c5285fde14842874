"""All that a monitor sees of a server. None of it can change what the server does."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decision import Decision
from vedette.runtime.transport.wire import Header

Result = TypeVar("Result")
CameraState = Literal["ok", "silent", "frozen", "failing", "drifting"]


class CameraView(msgspec.Struct, frozen=True, kw_only=True):
    state: CameraState
    reason: str | None = None  # why it is not ok
    fps: float = 0.0  # frames scored, lately
    rejected_share: float | None = None  # lately; None until something has been scored
    last_frame_age_s: float | None = None
    last_error: str | None = None  # which stays after it has recovered
    last_error_age_s: float | None = None
    frames: dict[str, int]  # by their decisions' status, and those `skipped`
    classes: dict[str, int] = {}  # accepted frames and boxes, by label

    @property
    def is_delivering(self) -> bool:
        return self.state in ("ok", "drifting")


class Answered(Protocol):
    """A frame that has its decision."""

    @property
    def header(self) -> Header: ...
    @property
    def arrived_s(self) -> float: ...
    @property
    def pixels(self) -> bytes | None: ...
    @property
    def original(self) -> Any: ...
    @property
    def decision(self) -> Decision | None: ...


class Origin(Protocol):
    is_camera: bool  # of the site, which watches over it


class Received(Answered, Protocol):
    """A whole frame, whether or not it was scored."""

    @property
    def account(self) -> Origin: ...


class ServerView(Protocol):
    @property
    def is_ready(self) -> bool: ...
    @property
    def is_healthy(self) -> bool: ...
    @property
    def received(self) -> int: ...
    @property
    def connections(self) -> int: ...
    @property
    def is_full(self) -> bool:
        """Whether new connections have to wait."""

    @property
    def undeliverable(self) -> Mapping[str, int]:
        """Decisions lost, by socket."""

    @property
    def cameras(self) -> Mapping[str, CameraView]:
        """The site's, by name."""

    def between_batches(self, errand: Callable[[Cascade], Result]) -> Future[Result]:
        """Borrow the engines, on their own thread. Wait for the result with a timeout."""
