"""From the members' outputs to one label and the ensemble's scores."""

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Check

Floats = NDArray[np.float32]


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def fuse(logits: Floats, magnitudes: Floats) -> tuple[NDArray[np.intp], dict[Check, Floats]]:
    """For logits y [N, M, C] and feature magnitudes F [N, M]:

    label        argmax_c mean_m y_mc
    magnitude    mean_m F_m
    confidence   mean_m softmax(y_m)_label
    """
    labels = logits.sum(axis=1).argmax(axis=1)
    confidence = softmax(logits)[np.arange(len(labels)), :, labels].mean(axis=1)
    return labels, {"magnitude": magnitudes.mean(axis=1), "confidence": confidence}
