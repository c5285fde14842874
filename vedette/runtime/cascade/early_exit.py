"""When the members that have not run yet are very unlikely to change a frame's label or its rejection.

After m members, each statistic is off from its final value by about σ_m, which calibration measures. A frame is
accepted once every statistic is `accept_sigmas` of those above its threshold and the margin is that far above a tie.
It is rejected once any statistic is `reject_sigmas` below its threshold.
A scout that has run counts as a further opinion.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check, ExitRule
from vedette.runtime.cascade.fusion import Statistics


def limits(thresholds: Mapping[Check, float]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """In the statistics' terms: what a frame must exceed for its label to stand, and what it is rejected below."""
    with np.errstate(divide="ignore"):
        confidence = np.float64(min(thresholds.get("confidence", 0), 1 - 2.0**-53))
        margin = np.log(confidence / (1 - confidence))
    reject = np.array([thresholds.get("magnitude", -math.inf), margin, thresholds.get("familiarity", -math.inf)])
    return np.maximum(reject, [-math.inf, 0, -math.inf]), reject


class EarlyExit:
    def __init__(self, rule: ExitRule, thresholds: Mapping[Check, float]) -> None:
        accept, reject = limits(thresholds)
        self._accept_above = accept + rule.accept_sigmas * np.array(rule.spreads)
        self._reject_below = reject - rule.reject_sigmas * np.array(rule.spreads)
        self.scout_weights = np.array(rule.scout_weights) if rule.scout_weights else None

    @classmethod
    def of(cls, bundle: Bundle) -> "EarlyExit | None":
        found = bundle.manifest.calibration
        return cls(found.exit_rule, found.thresholds) if found and found.exit_rule else None

    def settled(self, statistics: Statistics, members: int) -> NDArray[np.bool_]:
        accepted = (statistics > self._accept_above[members - 1]).all(axis=1)
        return accepted | (statistics < self._reject_below[members - 1]).any(axis=1)
