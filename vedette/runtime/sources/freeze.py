"""Notices a camera that goes on sending one picture."""

import math
import zlib
from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SAMPLED_ROWS = 128
_REMEMBERED_PICTURES = 512
_BLOCK_PIXELS = 4
_ENCODING_LEVELS = 12  # the most that encoding one picture twice should move a block's mean
_DOUBT_S = 15.0  # new pixels for less than this may be the encoder trying another quality
_RETURNS = 2  # as one may be two pictures with the same checksum


class Freeze:
    """Frozen means that nothing visible changes, and that there is no sensor's noise either.

    An encoder may hide the noise of a still scene in most frames, but each key frame then differs from all before it.
    Given one picture, an encoder either gives nothing new, or comes back to the very pixels that it gave earlier.
    """

    def __init__(self) -> None:
        self._checksums: deque[int] = deque(maxlen=_REMEMBERED_PICTURES)
        self._last_checksum = -1
        self._returns_s = deque([-math.inf] * _RETURNS, _RETURNS)
        self._blocks: NDArray[Any] = np.empty(0)  # of the last picture that visibly differed
        self._changed_s = self._new_s = self._noiseless_s = 0.0
        self.is_frozen = False

    def observe(self, pixels: NDArray[Any], captured_s: float, frozen_after_s: float) -> None:
        rows = np.ascontiguousarray(pixels[:: max(1, len(pixels) // _SAMPLED_ROWS)])
        checksum = zlib.crc32(rows.data)
        if checksum not in self._checksums:
            self._checksums.append(checksum)
            self._new_s = captured_s
        elif checksum != self._last_checksum:
            self._returns_s.append(captured_s)
        self._last_checksum = checksum

        height, width = (max(1, side // _BLOCK_PIXELS) for side in rows.shape[:2])
        blocks = cv2.resize(rows, (width, height), interpolation=cv2.INTER_AREA)
        if blocks.shape != self._blocks.shape or cv2.norm(blocks, self._blocks, cv2.NORM_INF) > _ENCODING_LEVELS:
            self._blocks, self._changed_s = blocks, captured_s
        since_s = captured_s - frozen_after_s
        if self._new_s < since_s or self._returns_s[0] > since_s:
            self._noiseless_s = captured_s
        doubt_s = _DOUBT_S if self.is_frozen else 0
        self.is_frozen = self._changed_s < since_s and self._noiseless_s >= captured_s - doubt_s
