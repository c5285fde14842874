"""Notices when traffic stops looking like the frames that the bundle was calibrated on.

Consecutive frames of a video are nearly one sample, so a test that counts frames would fire on any real stream. The
window is cut into blocks instead, and a shift counts only by how far it exceeds the disagreement between the blocks.
"""

import logging
import math
import time
from collections import deque

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Calibration
from vedette.runtime.decision import Decision

log = logging.getLogger(__name__)

BLOCK_FRAMES = 256
WINDOW_BLOCKS = 32
REJECTED_WINDOW_BLOCKS = 8  # familiar frames are seldom rejected, so chance moves this share far less
THRESHOLD = 0.15
"""In shares of the frames: at 0.15, the calibrated median has become the 35th or the 65th percentile."""

_LONGEST_BLOCK_S, _LEAST_BLOCK_FRAMES = 2.0, 8  # for the share rejected, so that slow traffic shows it in time
_STANDARD_ERRORS = 4
_SCORE_ROUNDING = 1e-5
_DECILE_SHARES = np.arange(1, 10) / 10


class Drift:
    def __init__(self, calibration: Calibration) -> None:
        self._deciles = {check: np.array(deciles) for check, deciles in calibration.deciles.items()}
        self._expected_rejected_share = 1 - calibration.keep
        self.shifts = dict.fromkeys([*self._deciles, "rejected"], 0.0)
        self._windows: dict[str, deque[NDArray[np.float64]]] = {
            signal: deque(maxlen=REJECTED_WINDOW_BLOCKS if signal == "rejected" else WINDOW_BLOCKS)
            for signal in self.shifts
        }
        self._accepted_scores: list[dict[str, float]] = []
        self._rejected = self._judged = 0
        self._block_ends_s = time.monotonic() + _LONGEST_BLOCK_S

    @property
    def firing(self) -> bool:
        return max(self.shifts.values()) > THRESHOLD

    @property
    def measured_shifts(self) -> dict[str, float | None]:
        """None for a signal whose window has yet to fill."""
        return {name: self.shifts[name] if len(each) == each.maxlen else None for name, each in self._windows.items()}

    def observe(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if decision.status == "accepted":
                self._accepted_scores.append(decision.scores)
                if len(self._accepted_scores) == BLOCK_FRAMES:
                    self._close_accepted_block()
            elif decision.status == "rejected":
                self._rejected += 1
            else:
                continue
            self._judged += 1
            if self._judged == BLOCK_FRAMES:
                self._close_rejected_block()
        if self._judged >= _LEAST_BLOCK_FRAMES and time.monotonic() >= self._block_ends_s:
            self._close_rejected_block()

    def _close_rejected_block(self) -> None:
        self._add_block("rejected", np.array([self._rejected / self._judged - self._expected_rejected_share]))
        self._rejected = self._judged = 0
        self._block_ends_s = time.monotonic() + _LONGEST_BLOCK_S

    def _close_accepted_block(self) -> None:
        for check, deciles in self._deciles.items():
            ordered = np.sort([scores[check] for scores in self._accepted_scores])
            # Confidence piles up at 1. A score that ties with a decile is evidence for neither side.
            surely_below = np.searchsorted(ordered, deciles - _SCORE_ROUNDING) / BLOCK_FRAMES
            possibly_below = np.searchsorted(ordered, deciles + _SCORE_ROUNDING) / BLOCK_FRAMES
            self._add_block(check, np.concatenate([surely_below - _DECILE_SHARES, _DECILE_SHARES - possibly_below]))
        self._accepted_scores.clear()

    def _add_block(self, signal: str, excess_shares: NDArray[np.float64]) -> None:
        window = self._windows[signal]
        window.append(excess_shares)
        if len(window) != window.maxlen:
            return
        blocks = np.array(window)
        doubt = _STANDARD_ERRORS * blocks.std(axis=0, ddof=1) / math.sqrt(len(blocks))
        shift = max(0.0, float((blocks.mean(axis=0) - doubt).max()))
        if shift > THRESHOLD >= self.shifts[signal]:
            log.warning("drift: `%s` has left its calibrated distribution, by %.0f%% of frames", signal, 100 * shift)
        self.shifts[signal] = shift
