"""The health of the streams that senders name, for the live page. Only so many are told apart."""

import time
from collections.abc import Sequence

from vedette.runtime.monitor.camera_health import CameraHealth, usual_drift_above
from vedette.runtime.monitor.view import CameraView, Received
from vedette.runtime.transport import wire

MOST_STREAMS = 128
_VISIT_S, _VISIT_SHOWN_S = 60.0, 3600.0  # a stream that stops so soon, such as a file's, was no camera


class Senders:
    """The serving loop records, and another thread judges."""

    def __init__(self) -> None:
        self._streams: dict[str, CameraHealth] = {}
        self._others = CameraHealth(time.monotonic())
        self.views: dict[str | None, CameraView] = {}  # None stands for all those that found no room
        self.ended: set[str] = set()  # the silent streams that were only visits

    def record(self, jobs: Sequence[Received]) -> None:
        now_s, stream, health = time.monotonic(), None, None
        for job in jobs:
            decision = job.decision
            if decision is None or job.account.is_camera:
                continue
            if health is None or decision.stream != stream:  # a stream's frames lie together in a batch
                stream = decision.stream
                health = self._health_of(wire.stream_name(stream), now_s)
            health.record(decision, now_s)

    def _health_of(self, name: str, now_s: float) -> CameraHealth:
        health = self._streams.get(name)
        if health is None and len(self._streams) < MOST_STREAMS:
            health = self._streams[name] = CameraHealth(now_s)
        return health or self._others

    def judge(self, now_s: float, keep: float) -> None:
        streams = dict(self._streams)
        for health in (*streams.values(), self._others):
            health.judge(now_s, None, False, usual_drift_above(keep))
        views: dict[str | None, CameraView] = {name: health.view for name, health in streams.items()}
        silent = [name for name in streams if views[name].state == "silent"]
        quiet_s = {name: views[name].last_frame_age_s or 0 for name in silent}
        ended = {name for name in silent if now_s - quiet_s[name] - streams[name].started_s < _VISIT_S}
        gone = {name for name in ended if quiet_s[name] > _VISIT_SHOWN_S}
        if self._others.view.state != "silent":
            views[None] = self._others.view
            if silent and len(streams) == MOST_STREAMS:
                # The least used makes room, so that names which are used once cannot push out a camera that is down.
                gone.add(min(silent, key=lambda name: sum(views[name].frames.values())))
        for name in gone:
            del self._streams[name]
        self.views, self.ended = views, ended
