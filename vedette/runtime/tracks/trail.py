"""Notices, with no inference, when a track's next frame may show another object."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.runtime.decision import ObjectBox
from vedette.runtime.objects import Sighting

_SIDE_PX = 8
_DARK_LEVEL = 16  # keeps the noise of dark pictures from counting as change
# Of two thumbnails: their mean difference over their summed brightness. On GTSRB's training tracks, with jittered
# boxes, one step in twenty is above the upper limit, and nine in ten pairs of different signs are.
_REPEAT_CHANGE, _LEAST_ABRUPT_CHANGE, _ABRUPT_CHANGE = 0.02, 0.05, 0.2
_USUAL_STEPS = 3  # a change or a pause this many times the track's usual one is abrupt
_LEAST_PAUSE_S = 1.0
_JUMP_SIDES = 2


class Step(NamedTuple):
    """From a track's last frame to its next."""

    thumbnail: NDArray[Any]
    change: float
    looks_different: bool
    is_displaced: bool  # it comes after a pause, or far away

    @property
    def is_repeat(self) -> bool:
        return self.change < _REPEAT_CHANGE


class Trail:
    __slots__ = ("_box", "_captured_at", "_thumbnail", "_usual_change", "_usual_gap_s", "seen_s")

    def __init__(self, sighting: Sighting) -> None:
        self.seen_s, self._captured_at = sighting.arrived_s, sighting.header.captured_at
        self._box = sighting.box
        self._thumbnail: NDArray[Any] = np.empty(0)
        self._usual_change = _ABRUPT_CHANGE / _USUAL_STEPS
        self._usual_gap_s = 0.0

    def gap_s(self, sighting: Sighting) -> float:
        """By the camera's clock where there is one, as a recording may be sent at any speed."""
        captured_at = sighting.header.captured_at
        if captured_at is None or self._captured_at is None:
            return sighting.arrived_s - self.seen_s
        return abs(captured_at - self._captured_at)

    def step_to(self, sighting: Sighting, shape: tuple[int, ...]) -> Step:
        """Moves on in time and place. The picture stays the last that was trusted."""
        pixels = np.frombuffer(sighting.pixels or b"", np.uint8).reshape(shape)
        thumbnail = cv2.resize(pixels, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)
        change, gap_s = _change(self._thumbnail, thumbnail), self.gap_s(sighting)
        is_displaced = gap_s > max(_LEAST_PAUSE_S, _USUAL_STEPS * self._usual_gap_s) or _is_far(self._box, sighting.box)
        self._usual_gap_s = max(gap_s, self._usual_gap_s / 2)
        self.seen_s, self._captured_at, self._box = sighting.arrived_s, sighting.header.captured_at, sighting.box
        abrupt_change = min(_ABRUPT_CHANGE, max(_LEAST_ABRUPT_CHANGE, _USUAL_STEPS * self._usual_change))
        return Step(thumbnail, change, change > abrupt_change, is_displaced)

    def trust(self, step: Step) -> None:
        self._thumbnail = step.thumbnail
        if math.isfinite(step.change):
            self._usual_change += (step.change - self._usual_change) / 4


def _change(before: NDArray[Any], after: NDArray[Any]) -> float:
    if before.shape != after.shape:  # the first frame, or a reload has changed the colour
        return math.inf
    brightness = cv2.norm(before, cv2.NORM_L1) + cv2.norm(after, cv2.NORM_L1) + _DARK_LEVEL * after.size
    return cv2.norm(before, after, cv2.NORM_L1) / brightness


def _is_far(before: ObjectBox | None, after: ObjectBox | None) -> bool:
    return bool(before and after and math.dist(before[:2], after[:2]) > _JUMP_SIDES * max(*before[2:], *after[2:]))
