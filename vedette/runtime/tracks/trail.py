"""Notices, with no inference, when a track's next frame may show another object."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.images import Pixels
from vedette.runtime.decision import ObjectBox
from vedette.runtime.objects import Sighting

_SIDE_PX = 4
_DARK_LEVEL = 8  # keeps the noise of dark pictures from counting as change
_COLOR_WEIGHT = 3  # an object's light changes more than its colour
_WITH_COLORS = np.hstack([np.eye(3), _COLOR_WEIGHT * (np.eye(3) - 1 / 3)]).astype(np.float32)
# Of two thumbnails. On GTSRB's training tracks, with jittered boxes, about one step in thirty is above the last.
_REPEAT_CHANGE, _LEAST_ABRUPT_CHANGE, _ABRUPT_CHANGE = 0.02, 0.08, 0.27
_USUAL_STEPS = 4  # a change or a pause this many times the track's usual one is abrupt
_LEAST_PAUSE_S = 1.0
_JUMP_SIDES = 2


class Step(NamedTuple):
    """From a track's last frame to its next."""

    thumbnail: NDArray[np.float32]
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
        self._thumbnail: NDArray[np.float32] = np.empty(0, np.float32)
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
        thumbnail = _thumbnail(pixels)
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


def _thumbnail(pixels: Pixels) -> NDArray[np.float32]:
    """Each cell's logarithm of each channel, and how far that lies from the cell's grey."""
    small = cv2.resize(pixels, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA).reshape(_SIDE_PX**2, -1)
    levels = np.log(small + np.float32(_DARK_LEVEL))
    return levels @ _WITH_COLORS if small.shape[1] == 3 else levels


def _change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    if before.shape != after.shape:  # the first frame, or a reload has changed the colour
        return math.inf
    return cv2.norm(before, after, cv2.NORM_L1) / after.size


def _is_far(before: ObjectBox | None, after: ObjectBox | None) -> bool:
    return bool(before and after and math.dist(before[:2], after[:2]) > _JUMP_SIDES * max(*before[2:], *after[2:]))
