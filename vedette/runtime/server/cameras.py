"""`--site`: cameras that are read in this process, each on a thread of its own, and their supervision."""

import logging
import math
import time
from collections.abc import Sequence

from vedette.errors import InputError
from vedette.runtime.decision import Decision
from vedette.runtime.event import Event
from vedette.runtime.monitor.camera_health import CameraHealth, usual_drift_above
from vedette.runtime.monitor.view import CameraView
from vedette.runtime.server.batcher import Account, Job
from vedette.runtime.server.loop import Loop
from vedette.runtime.sources import streams
from vedette.runtime.sources.freeze import Freeze
from vedette.runtime.sources.live import Capture, LiveReader
from vedette.runtime.sources.site import Cameras, CameraSettings
from vedette.runtime.sources.timing import Pacer
from vedette.runtime.transport import wire

log = logging.getLogger(__name__)

_MOST_UNANSWERED = 64  # room for the burst after a network's hiccup; past that, or the bytes, a camera skips frames
_MOST_UNANSWERED_BYTES = 32 * 1024 * 1024


class _Camera(Account):
    is_camera = True

    def __init__(self, name: str, settings: CameraSettings, loop: Loop) -> None:
        super().__init__(deadline_s=None)
        self._name = name
        self._loop = loop
        self._freeze = Freeze()
        self._given = self._answered = self._frame_bytes = 0
        self.health = CameraHealth(time.monotonic())
        self.reader = LiveReader(streams.connector(settings.url), self._on_capture, self._on_lost, math.inf)
        self.adopt(settings)
        self.reader.start()

    def adopt(self, settings: CameraSettings) -> None:
        """Any that have the same URL."""
        self.settings = settings
        self._pacer = Pacer(settings.fps)
        self._objects = [wire.Object(box) for box in settings.boxes] if settings.boxes else None
        self.max_age_s = self.reader.max_age_s = settings.max_age_ms / 1000

    def record(self, decision: Decision, now_s: float) -> None:
        self._answered += 1
        self.health.record(decision, now_s, self._freeze.is_frozen)

    def supervise(self, keep: float) -> None:
        drift_above = self.settings.drift_above or usual_drift_above(keep)
        if self.health.judge(time.monotonic(), self.reader, self._freeze.is_frozen, drift_above):
            state, reason = self.health.view.state, self.health.view.reason
            if reason:
                log.warning("camera %s is %s: %s", self._name, state, reason, extra={"subject": self._name})
            else:
                log.info("camera %s is %s", self._name, state)
            self._loop.publish(Event(event="camera", stream=self._name, status=state, reason=reason))

    def _on_lost(self, reason: str) -> None:
        log.warning("lost camera %s (%s); trying until it is back", self._name, reason, extra={"subject": self._name})

    def _on_capture(self, capture: Capture) -> None:
        if not self._pacer.keeps(capture.captured_s):
            return
        unanswered = self._given - self._answered
        if unanswered >= _MOST_UNANSWERED or unanswered * self._frame_bytes > _MOST_UNANSWERED_BYTES:
            self.health.frames["skipped"] += 1
            return
        frame = streams.as_frame(capture.number, capture.picture, self._name)
        header = wire.Header(
            stream=self._name, id=self._given, meta=frame.meta, objects=self._objects, captured_at=capture.captured_at
        )
        content: wire.Payload | Decision
        if isinstance(frame.image, InputError):
            content = Decision(status="error", reason=str(frame.image))
        else:
            self._freeze.observe(frame.image, capture.captured_s, self.settings.frozen_after_s)
            self._frame_bytes = frame.image.nbytes
            if self._freeze.is_frozen:
                content = Decision(status="dropped", reason="stale")
            else:
                wire.state_layout(header, frame.layout)
                content = wire.pack(frame.image, header, may_borrow=True)[1]
        self._given += 1
        self._loop.hand_in(self, header, content)


class Site:
    """The main thread changes and supervises it."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._cameras: dict[str, _Camera] = {}  # replaced and never changed, as other threads read it
        loop.on_answered = _record

    @property
    def views(self) -> dict[str, CameraView]:
        return {name: camera.health.view for name, camera in self._cameras.items()}

    def apply(self, wanted: Cameras) -> None:
        """A camera whose URL and password are unchanged keeps its connection."""
        kept = {}
        for name, camera in self._cameras.items():
            if name in wanted and wanted[name].url == camera.settings.url:
                kept[name] = camera
                if wanted[name] != camera.settings:
                    camera.adopt(wanted[name])
            else:
                camera.reader.stop()
                log.info("camera %s is %s", name, "being connected to anew" if name in wanted else "removed")
        self._cameras = {name: kept.get(name) or _Camera(name, each, self._loop) for name, each in wanted.items()}

    def supervise(self, keep: float) -> None:
        for camera in self._cameras.values():
            camera.supervise(keep)

    def close(self) -> None:
        for camera in self._cameras.values():
            camera.reader.stop()


def _record(jobs: Sequence[Job]) -> None:
    now_s = time.monotonic()
    for job in jobs:
        if isinstance(job.account, _Camera) and job.decision:
            job.account.record(job.decision, now_s)
