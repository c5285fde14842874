"""Which state a camera is in, from what its reader sees and what its frames are decided to be."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol, get_args

from vedette.runtime.decision import Decision, Status
from vedette.runtime.monitor.view import CameraState, CameraView

SILENT_AFTER_S = 5.0
DRIFT_MARGIN = 0.25
"""By default, a camera is drifting when this share of its frames is rejected beyond the share that is expected."""

_ERROR_SECONDS, _REJECTED_SECONDS, _RATE_S = 5, 15, 5.0
_FAILING_SHARE = 0.5
_RECOVERY = 0.7  # a share must fall to this much of its limit, or a camera near the limit would keep changing state


class Reader(Protocol):
    usable_s: float
    trouble: str | None

    @property
    def is_answering(self) -> bool: ...


class _RecentShare:
    """Over the last seconds that had frames. Each second counts once, as the frames within it are nearly one sample."""

    def __init__(self, seconds: int) -> None:
        self._seconds: deque[list[int]] = deque(maxlen=seconds)  # each: its number, its hits and its frames
        self._is_above = False

    def add(self, now_s: float, hits: int, frames: int) -> None:
        if self._seconds and (last := self._seconds[-1])[0] == int(now_s):
            last[1:] = last[1] + hits, last[2] + frames
        else:
            self._seconds.append([int(now_s), hits, frames])

    @property
    def share(self) -> float | None:
        seconds = list(self._seconds)
        return sum(hits / frames for _, hits, frames in seconds) / len(seconds) if seconds else None

    def is_above(self, limit: float) -> bool:
        is_full = len(self._seconds) == self._seconds.maxlen
        self._is_above = is_full and (self.share or 0) > (_RECOVERY * limit if self._is_above else limit)
        return self._is_above


class CameraHealth:
    """One thread records, and another judges."""

    def __init__(self, now_s: float) -> None:
        self._started_s = now_s
        self.frames = dict.fromkeys([*get_args(Status), "skipped"], 0)
        self._errors, self._rejected = _RecentShare(_ERROR_SECONDS), _RecentShare(_REJECTED_SECONDS)
        self._scored: deque[tuple[float, int]] = deque([(now_s, 0)])
        self._frame_error: str | None = None
        self.view = CameraView(state="silent", reason="it is being connected to", frames=dict(self.frames))
        self._is_announced = False

    def record(self, decision: Decision, now_s: float, is_frozen: bool) -> None:
        self.frames[decision.status] += 1
        if decision.status == "dropped":
            self._errors.add(now_s, not is_frozen, 1)
            self._frame_error = "its frames are stale by the time that they could be scored"
            return
        answers: Sequence[Decision] = decision.objects or (decision,)
        errors = [each.reason for each in answers if each.status == "error"]
        self._errors.add(now_s, bool(errors), 1)
        if errors:
            self._frame_error = errors[0]
        if len(errors) < len(answers):
            self._rejected.add(now_s, sum(each.status == "rejected" for each in answers), len(answers) - len(errors))

    def judge(self, now_s: float, reader: Reader, is_frozen: bool, drift_above: float) -> bool:
        """Brings `view` up to date. True if its state is news."""
        if reader.usable_s < self._started_s > now_s - SILENT_AFTER_S:
            return False
        state, reason = self._state(now_s, reader, is_frozen, drift_above)
        is_news, self._is_announced = state != self.view.state or not self._is_announced, True
        self.view = CameraView(
            state=state,
            reason=reason,
            fps=self._fps(now_s),
            rejected_share=self._rejected.share,
            last_error=reason if state in ("silent", "frozen", "failing") else reader.trouble or self.view.last_error,
            frames=dict(self.frames),
        )
        return is_news

    def _state(
        self, now_s: float, reader: Reader, is_frozen: bool, drift_above: float
    ) -> tuple[CameraState, str | None]:
        if now_s - reader.usable_s > SILENT_AFTER_S:
            if reader.is_answering:
                return "failing", reader.trouble or "it sends nothing that can be decoded"
            return "silent", reader.trouble or "it sends no frames"
        if is_frozen:
            return "frozen", "it sends one picture over and over"
        if self._errors.is_above(_FAILING_SHARE):
            return "failing", self._frame_error
        if self._rejected.is_above(drift_above):
            return "drifting", f"{self._rejected.share:.0%} of what it shows is rejected"
        return "ok", None

    def _fps(self, now_s: float) -> float:
        scored = self._scored
        scored.append((now_s, self.frames["accepted"] + self.frames["rejected"]))
        while scored[1][0] < now_s - _RATE_S:
            scored.popleft()
        return (scored[-1][1] - scored[0][1]) / max(1.0, now_s - scored[0][0])
