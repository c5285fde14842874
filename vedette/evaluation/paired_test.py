"""Whether more frames changed one way than chance explains, when the frames of one object change together."""

import numpy as np
from numpy.typing import NDArray


def chance_of_gain(changes: NDArray[np.integer], groups: NDArray[np.int64]) -> float:
    """The chance of a total this high, if each group's own total were as likely to have had the other sign.

    This is Fisher's exact permutation test. With a group for each frame, it is McNemar's.
    """
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], changes).astype(np.int64)
    outcomes = int(np.abs(totals).sum()) + 1  # of the sum of the totals that come out positive
    turns = np.exp(-2j * np.pi * np.fft.rfftfreq(outcomes))
    spectrum = np.ones_like(turns)
    for size, count in zip(*np.unique(np.abs(totals), return_counts=True), strict=True):
        spectrum *= ((1 + turns**size) / 2) ** count
    chances = np.fft.irfft(spectrum, outcomes) if outcomes > 1 else np.ones(1)
    return float(chances[totals[totals > 0].sum() :].sum().clip(0, 1))
