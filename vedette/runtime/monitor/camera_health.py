"""Which state a camera is in, from what its reader sees and what its frames are decided to be."""

import statistics
from collections import defaultdict, deque
from typing import Protocol, get_args

from vedette.runtime.decision import Decision, Status
from vedette.runtime.monitor.view import CameraState, CameraView

SILENT_AFTER_S = 5.0

_DRIFT_MARGIN = 0.25
_ERROR_SECONDS, _REJECTED_SECONDS, _RATE_SPANS = 5, 15, 10
_MISSED_SPANS = 3
_FAILING_SHARE = 0.5
_RECOVERY = 0.7  # a share must fall to this much of its limit, or a camera near the limit would keep changing state
_STALE = "its frames are stale by the time that they could be scored"


def usual_drift_above(keep: float) -> float:
    """The share rejected at which a camera is drifting."""
    return 1 - keep + _DRIFT_MARGIN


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
        self._totals = 0, 0

    def advance(self, now_s: float, total_hits: int, total_frames: int) -> None:
        hits, frames = total_hits - self._totals[0], total_frames - self._totals[1]
        if not frames:
            return
        self._totals = total_hits, total_frames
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


class _Pace:
    """Timed from one frame to another. Frames counted in a fixed window would make a slow camera's rate jump."""

    def __init__(self) -> None:
        self._spans: deque[tuple[float, int]] = deque(maxlen=_RATE_SPANS)  # each: its seconds and its frames
        self._mark: tuple[float, int] | None = None
        self.fps = 0.0
        self.patience_s = SILENT_AFTER_S  # a longer pause is an outage, and no part of the rate

    def advance(self, last_frame_s: float, total_frames: int) -> None:
        if self._mark:
            if (seconds := last_frame_s - self._mark[0]) < 1:
                return
            self._spans.append((seconds, total_frames - self._mark[1]))
            usual_s = statistics.median_low(seconds for seconds, _ in self._spans)
            self.patience_s = max(SILENT_AFTER_S, _MISSED_SPANS * usual_s)
            spans = [span for span in self._spans if span[0] <= self.patience_s]
            self.fps = sum(frames for _, frames in spans) / sum(seconds for seconds, _ in spans)
        self._mark = last_frame_s, total_frames


class CameraHealth:
    """The serving loop records, which only counts. Another thread judges, about once a second or more often."""

    def __init__(self, now_s: float) -> None:
        self.started_s = now_s
        self.frames = dict.fromkeys([*get_args(Status), "skipped"], 0)
        self._classes: defaultdict[str, int] = defaultdict(int)
        self._rejections = self._faults = 0
        self._last_frame_s: float | None = None
        self._frame_error: tuple[float, str] | None = None  # when and what, as is the next
        self._last_error: tuple[float, str] | None = None
        self._errors, self._rejected = _RecentShare(_ERROR_SECONDS), _RecentShare(_REJECTED_SECONDS)
        self._pace = _Pace()
        self.view = CameraView(state="silent", reason="it is being connected to", frames=dict(self.frames))
        self._is_announced = False

    def record(self, decision: Decision, now_s: float, is_frozen: bool = False) -> None:
        self._last_frame_s = now_s
        self.frames[decision.status] += 1
        error = None
        for answer in decision.objects or (decision,):
            if answer.label is not None:
                self._classes[answer.label] += 1
            elif answer.status == "rejected":
                self._rejections += 1
            elif answer.status == "error":
                error = error or answer.reason
            elif answer.status == "dropped" and not is_frozen:
                error = _STALE if answer.reason == "stale" else f"its frames are dropped ({answer.reason})"
        if error:
            self._faults += 1
            self._frame_error = now_s, error

    def judge(self, now_s: float, reader: Reader | None, is_frozen: bool, drift_above: float) -> bool:
        """Brings `view` up to date. True if its state is news. A sender's stream has no reader."""
        if reader and reader.usable_s < self.started_s > now_s - SILENT_AFTER_S:
            return False
        faults, rejections = self._faults, self._rejections  # first, so that neither is ahead of its whole
        frames, classes, last_frame_s = dict(self.frames), dict(self._classes), self._last_frame_s
        if last_frame_s is not None:
            self._errors.advance(last_frame_s, faults, sum(frames.values()) - frames["skipped"])
            self._rejected.advance(last_frame_s, rejections, rejections + sum(classes.values()))
            self._pace.advance(last_frame_s, frames["accepted"] + frames["rejected"])
        is_quiet = last_frame_s is None or now_s - last_frame_s > self._pace.patience_s

        state, reason = self._state(now_s, reader, is_quiet, is_frozen, drift_above)
        is_news, self._is_announced = state != self.view.state or not self._is_announced, True
        # A sender that has finished is silent too, so that must not hide its last error.
        trouble = reader and (reader.trouble if state in ("ok", "drifting") else reason)
        errors = (now_s, trouble) if trouble else None, self._frame_error, self._last_error
        self._last_error = error = max(filter(None, errors), key=lambda each: each[0], default=None)
        self.view = CameraView(
            state=state,
            reason=reason,
            fps=0.0 if is_quiet or state in ("silent", "frozen") else self._pace.fps,
            rejected_share=self._rejected.share,
            last_frame_age_s=None if last_frame_s is None else max(0.0, now_s - last_frame_s),
            last_error=error[1] if error else None,
            last_error_age_s=max(0.0, now_s - error[0]) if error else None,
            frames=frames,
            classes=classes,
        )
        return is_news

    def _state(
        self, now_s: float, reader: Reader | None, is_quiet: bool, is_frozen: bool, drift_above: float
    ) -> tuple[CameraState, str | None]:
        if reader and now_s - reader.usable_s > SILENT_AFTER_S:
            if reader.is_answering:
                return "failing", reader.trouble or "it sends nothing that can be decoded"
            return "silent", reader.trouble or "it sends no frames"
        if is_quiet and not reader:
            return "silent", "it sends no frames"
        if is_frozen:
            return "frozen", "it sends one picture over and over"
        if self._frame_error and self._errors.is_above(_FAILING_SHARE):
            return "failing", self._frame_error[1]
        if self._rejected.is_above(drift_above):
            return "drifting", f"{self._rejected.share:.0%} of what it shows is rejected"
        return "ok", None
