"""The relative distance: how much nearer a frame's features lie to one class than to the classes at large."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vedette.export import graphs

Features = NDArray[np.float32]  # [frames, size]
Labels = NDArray[np.int64]

# These were chosen on left-out training classes of flowers, steel defects and waste.
_RELATIVE_WEIGHT = 0.8  # at 1, a frame far from every class may pass for lying a little nearer to one
_CLASS_WEIGHT = 0.6  # at 1, a class would be trusted to be as tight as it looks from its own frames
_RIDGE, _RIDGE_PER_FEATURE_PER_FRAME = 1.0, 0.5  # of the mean variance

_SCALE = 4  # brings it to the spread that the margin's weight in the familiarity was chosen for
_MOST_AXES = 256
_LEAST_LENGTH, _LEAST_SQUARED = 1e-4, 1e-5


class Reading(NamedTuple):
    squared: Features  # [frames, classes]: the d_c
    closeness: Features


@dataclass(frozen=True)
class Distance:
    """closeness = 4 · (0.8 · log mean_c d_c − log d_n − 0.6 · b_n), with n the nearest class.

    d_c is the squared Mahalanobis distance to the centre of class c under one shrunk covariance (Lee et al. 2018), of
    features at unit length (Müller and Hein 2025). b_c is what the first two terms typically are for frames of c.
    """

    mean: Features
    axes: Features  # [size, axes]: where frames of one class differ most
    shrinkage: Features  # the share of an offset along each axis that whitening removes
    centres: Features  # whitened
    typical: Features  # the b_c

    @classmethod
    def fit(cls, features: Features, labels: Labels) -> "Distance":
        """Every label up to the highest must occur."""
        (count, size), points = features.shape, unit_length(features)
        mean = points.mean(axis=0)
        centres = np.stack([points[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
        offsets = points - centres[labels]
        variances, axes = principal_axes(offsets)
        ridge = (_RIDGE + _RIDGE_PER_FEATURE_PER_FRAME * size / count) * np.square(offsets).mean() + 1e-12
        shrinkage = (1 - np.sqrt(ridge / (variances + ridge))).astype(np.float32)
        centres -= mean
        centres -= (centres @ axes * shrinkage) @ axes.T
        untuned = cls(mean, axes, shrinkage, centres, np.zeros(len(centres), np.float32))
        typical = np.bincount(labels, untuned.read(features).closeness / _SCALE) / np.bincount(labels)
        return cls(mean, axes, shrinkage, centres, typical.astype(np.float32))

    def read(self, features: Features) -> Reading:
        centred = unit_length(features) - self.mean
        white = centred - (centred @ self.axes * self.shrinkage) @ self.axes.T
        squared = np.square(white).sum(axis=1, keepdims=True) + np.square(self.centres).sum(axis=1)
        squared = np.maximum(squared - 2 * white @ self.centres.T, _LEAST_SQUARED)
        relative = _RELATIVE_WEIGHT * np.log(squared.mean(axis=1)) - np.log(squared.min(axis=1))
        closeness = _SCALE * (relative - _CLASS_WEIGHT * self.typical[squared.argmin(axis=1)])
        return Reading(squared, closeness.astype(np.float32))

    def add_to(self, build: graphs.Builder, features: ir.Value) -> tuple[ir.Value, ir.Value]:
        """`read`, as nodes of a graph. The closeness is a column."""
        centred = build("Sub", add_unit_length(build, features), self.mean)
        axes = build("Identity", self.axes)  # stored once. No Gemm below, which FP16 graphs would halve
        white = build("MatMul", build("Mul", build("MatMul", centred, axes), self.shrinkage), build("Transpose", axes))
        white = build("Sub", centred, white)
        crossed = build("Add", build("MatMul", white, -2 * self.centres.T), np.square(self.centres).sum(axis=1))
        squared = build("Add", build("ReduceSum", build("Mul", white, white), [1]), crossed)
        squared = build("Max", squared, np.float32(_LEAST_SQUARED))
        at_large = build("Mul", build("Log", build("ReduceMean", squared, [1])), np.float32(_RELATIVE_WEIGHT))
        relative = build("Sub", at_large, build("Log", build("ReduceMin", squared, [1])))
        typical = build("Gather", _CLASS_WEIGHT * self.typical, build("ArgMax", build("Neg", squared), axis=1))
        return squared, build("Mul", build("Sub", relative, typical), np.float32(_SCALE))


def unit_length(features: Features) -> Features:
    lengths: Features = np.linalg.norm(features, axis=1, keepdims=True)
    return features / lengths.clip(min=np.float32(_LEAST_LENGTH))


def add_unit_length(build: graphs.Builder, features: ir.Value) -> ir.Value:
    return build("Div", features, build("Max", build("ReduceL2", features, [1]), np.float32(_LEAST_LENGTH)))


def principal_axes(offsets: Features) -> tuple[Features, Features]:
    """The largest variances and their directions, from the smaller of the two Gram matrices."""
    count, size = offsets.shape
    variances, vectors = np.linalg.eigh((offsets @ offsets.T if count < size else offsets.T @ offsets) / count)
    kept = np.flatnonzero(variances > max(1e-4 * variances[-1], 1e-12))[::-1][:_MOST_AXES]
    if not len(kept):  # each class is one picture
        return np.zeros(1, np.float32), np.zeros((size, 1), np.float32)
    axes = offsets.T @ vectors[:, kept] / np.sqrt(count * variances[kept]) if count < size else vectors[:, kept]
    return variances[kept], np.ascontiguousarray(axes, np.float32)
