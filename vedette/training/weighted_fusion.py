"""Weighted Model Calibration: a small network that turns all the members' logits into one set."""

from itertools import pairwise
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vedette.training import losses
from vedette.training.loop import Run

WIDTHS = 256, 128, 32
STEPS = 1500
_BATCH = 128
_RATE = 0.015


def fit(run: Run, logits: Tensor, labels: Tensor) -> dict[str, NDArray[Any]]:
    """From [frames, members, classes] on frames that the members did not train on; a confuser's label is -1."""
    _, members, classes = logits.shape
    sizes = [members * classes, *WIDTHS, classes]
    scale = logits.std()
    network, rng = run.create(
        lambda: nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])
    )

    def loss() -> Tensor:
        rows = torch.randint(len(labels), (_BATCH,), generator=rng, device=run.device)
        inputs = logits[rows] / scale
        # Held-out frames are few, and without noise the network learns them by heart.
        inputs = inputs + 0.5 * torch.randn(inputs.shape, generator=rng, device=run.device)
        return losses.entropic_open_set(network(inputs.flatten(1)), labels[rows]).mean()

    linears = [layer for layer in run.optimise(network, loss, _RATE) if isinstance(layer, nn.Linear)]
    linears[0].weight.div_(scale)
    arrays = {f"weight{index}": layer.weight.T for index, layer in enumerate(linears)}
    arrays |= {f"bias{index}": layer.bias for index, layer in enumerate(linears)}
    return {name: tensor.cpu().numpy() for name, tensor in arrays.items()}
