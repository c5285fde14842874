"""The members of a bundle with a backbone: light Objectosphere heads, all trained at once.

The distance tier gives each head its input: how much nearer than average each class is, and the features' widest
directions. A head corrects the first into logits, and gives what it was taught is unknown a small magnitude.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vedette.calibration.distance import Distance, Features, Labels, add_unit_length, principal_axes, unit_length
from vedette.export import graphs
from vedette.runtime.backends.base import FEATURES
from vedette.training import losses
from vedette.training.loop import Run

STEPS = 300
_HIDDEN, _EMBEDDED, _DIRECTIONS = 64, 32, 96
_BATCH, _CONFUSER_SHARE = 96, 0.25
_RATE, _WEIGHT_DECAY = 0.01, 0.05
_RADIUS, _MAGNITUDE_WEIGHT = 10.0, 0.01
_NOISE = 0.15  # new frames lie further from their centres than those that placed them
CONTRAST_LOGITS = 8.0


def contrasts(squared: Features, distance: Distance) -> Features:
    """How much nearer than average each class is. At a centre, its own is about 1 above the others."""
    return (squared.mean(axis=1, keepdims=True) - squared) / _separation(distance)


def _separation(distance: Distance) -> np.float32:
    return np.float32(2 * distance.centres.var(axis=0).sum() + 1e-9)


@dataclass(frozen=True)
class Inputs:
    """From a trunk's features to a head's input."""

    distance: Distance
    mean: Features
    directions: Features

    @classmethod
    def for_each(cls, distances: Sequence[Distance], known: Features, confusers: Features) -> list["Inputs"]:
        """The directions use no labels, so that every fold shares them."""
        points = unit_length(np.concatenate([known, confusers]))
        mean = points.mean(axis=0)
        variances, axes = principal_axes(points - mean)
        directions = axes[:, :_DIRECTIONS] / np.sqrt(variances[0] + 1e-12) / 2
        return [cls(each, mean, directions.astype(np.float32)) for each in distances]

    def of(self, features: Features) -> Features:
        nearness = contrasts(self.distance.read(features).squared, self.distance)
        return np.concatenate([nearness, (unit_length(features) - self.mean) @ self.directions], axis=1)

    def graph(self, closeness_weight: float) -> onnx.ModelProto:
        """The distance tier: `of`, with the closeness as a last column."""
        build = graphs.Builder.taking("trunk", ir.DataType.FLOAT, self.mean.shape)
        (features,) = build.graph.inputs
        squared, closeness = self.distance.add_to(build, features)
        nearness = build("Div", build("Sub", build("ReduceMean", squared, [1]), squared), _separation(self.distance))
        closeness = build("Mul", closeness, np.float32(closeness_weight))
        along = build("MatMul", build("Sub", add_unit_length(build, features), self.mean), self.directions)
        joined = build("Concat", nearness, along, closeness, axis=1, name=FEATURES)
        size = len(self.distance.centres) + self.directions.shape[1] + 1
        return build.finish(graphs.as_batch(joined, ir.DataType.FLOAT, size), share_work=True)


class Heads(nn.Module):
    """Independent heads side by side, as [ensembles, members, ...]."""

    def __init__(self, ensembles: int, members: int, size: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.embedding, self.output = (
            nn.Parameter(torch.randn(ensembles, members, rows, columns) * gain / rows**0.5)
            for rows, columns, gain in ((size, _HIDDEN, 3), (_HIDDEN, _EMBEDDED, 3), (_EMBEDDED, classes, 0.01))
        )
        self.bias = nn.Parameter(torch.zeros(ensembles, members, 1, _HIDDEN))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and embeddings, of inputs [ensembles, members or 1, frames, size]."""
        embedded = (inputs @ self.hidden + self.bias).relu() @ self.embedding
        return CONTRAST_LOGITS * inputs[..., : self.output.shape[3]] + embedded @ self.output, embedded

    def graph(self, member: int) -> onnx.ModelProto:
        """Of the last ensemble."""
        hidden, bias, embedding, output = (
            each[-1, member].numpy() for each in (self.hidden, self.bias, self.embedding, self.output)
        )
        size, classes = len(hidden), output.shape[1]
        build = graphs.Builder.taking("distance", ir.DataType.FLOAT, [size + 1])
        nearness, inputs, closeness = (
            build("Slice", build.graph.inputs[0], [start], [stop], [1])
            for start, stop in ((0, classes), (0, size), (size, size + 1))
        )
        embedded = build("MatMul", build("Relu", build("Add", build("MatMul", inputs, hidden), bias[0])), embedding)
        start = build("Mul", nearness, np.float32(CONTRAST_LOGITS))
        logits = build("Add", start, build("MatMul", embedded, output), name="logits")
        return build.finish(
            graphs.as_batch(logits, ir.DataType.FLOAT, classes),
            graphs.as_batch(build("ReduceL2", embedded, [1], keepdims=0, name="magnitude"), ir.DataType.FLOAT),
            graphs.as_batch(build("Squeeze", closeness, [1], name="closeness"), ir.DataType.FLOAT),
        )


def fit(seed: int, members: int, inputs: Features, labels: Labels, weights: NDArray[np.float64]) -> Heads:
    """`inputs` is [ensembles, frames, size], and `weights` says how often each ensemble draws each known frame.

    Frames past the last label are confusers.
    """
    (ensembles, frames, size), known = inputs.shape, len(labels)
    run = Run(seed, STEPS, torch.device("cpu"))
    heads, rng = run.create(lambda: Heads(ensembles, members, size, int(labels.max()) + 1))
    heads.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    table, truth = torch.from_numpy(inputs), torch.tensor([*labels.tolist(), *[-1] * (frames - known)])
    of_confusers = np.full((ensembles, frames - known), _CONFUSER_SHARE / (frames - known))
    odds = torch.from_numpy(np.c_[(1 - _CONFUSER_SHARE) * weights / weights.sum(axis=1, keepdims=True), of_confusers])
    optimiser = torch.optim.AdamW(heads.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    for step in range(run.steps):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / run.steps)
        rows = torch.multinomial(odds, _BATCH, True, generator=rng)
        batch = table[torch.arange(ensembles)[:, None], rows][:, None]
        logits, embedded = heads(batch + _NOISE * torch.randn(1, members, *batch.shape[2:], generator=rng))
        wanted = truth[rows][:, None].expand(-1, members, -1).flatten()
        loss = losses.objectosphere(logits.flatten(0, 2), embedded.flatten(0, 2), wanted, _RADIUS, _MAGNITUDE_WEIGHT)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return heads.requires_grad_(False)
