"""The scouts. Each takes NCHW floats from 0 to 255."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vedette.training.networks import FrameShape, classifier_input, conv, standardise, to_levels

_FEATURES, _HIDDEN = 256, 128
_PATCH_PX = 8


class Estimator(nn.Module):
    """From features to what the ensemble would say, and how far off that may be."""

    centres: Tensor
    scales: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.logits = nn.Linear(features, classes)
        self.hidden = nn.Sequential(conv(features, _HIDDEN, 1), nn.Flatten())
        self.scores, self.log_spreads = nn.Linear(_HIDDEN, 2), nn.Linear(_HIDDEN, 3)
        self.register_buffer("centres", torch.zeros(3))  # of the teacher's statistics
        self.register_buffer("scales", torch.ones(3))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits; magnitude and closeness; and the expected error of the magnitude, margin and familiarity."""
        hidden = self.hidden(features).float()
        with torch.autocast(features.device.type, enabled=False):
            scores = self.centres[::2] + self.scales[::2] * self.scores(hidden)
            spreads = self.scales * (self.log_spreads(hidden) - 1).clamp(-5, 3).exp()
            return self.logits(features.flatten(1).float()), scores, spreads


class Decoder(nn.Module):
    """Paints the frame in patches, so that no convolution runs near full size."""

    def __init__(self, features: int, latents: int, shape: FrameShape) -> None:
        super().__init__()
        self.shape, self.grid = shape, (32, math.ceil(shape[0] / _PATCH_PX), math.ceil(shape[1] / _PATCH_PX))
        self.seed = nn.Sequential(nn.Linear(features, latents), nn.Linear(latents, math.prod(self.grid)), nn.ReLU())
        self.paint = nn.Sequential(
            nn.Conv2d(32, 48, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(48, shape[2] * _PATCH_PX**2, 1),
            nn.PixelShuffle(_PATCH_PX),
        )

    def forward(self, features: Tensor) -> Tensor:
        painted = self.paint(self.seed(features.flatten(1)).reshape(-1, *self.grid)).float()
        return to_levels(painted[:, :, : self.shape[0], : self.shape[1]])


class Guards(nn.Module):
    """The watchdog's two, on a scout's features."""

    def __init__(self, latents: int, shape: FrameShape) -> None:
        super().__init__()
        self.decoder = Decoder(_FEATURES, latents, shape)
        self.gate = nn.Sequential(nn.Flatten(), nn.Linear(_FEATURES, 32), nn.ReLU(), nn.Linear(32, 1))


class Scout(nn.Module):
    """A trunk with an estimator on it, and with guards too in the symbiotic form."""

    def __init__(self, trunk: nn.Module, features: int, classes: int, guards: Guards | None = None) -> None:
        super().__init__()
        self.trunk, self.estimator, self.guards = trunk, Estimator(features, classes), guards

    @classmethod
    def from_scratch(cls, shape: FrameShape, classes: int, width: int, latents: int | None) -> "Scout":
        """With guards if it is given `latents`."""
        return cls(_SmallTrunk(shape, width), _FEATURES, classes, Guards(latents, shape) if latents else None)

    def rebuild(self, pixels: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As the autoencoder does."""
        assert self.guards
        return to_levels(standardise(pixels)[0]), self.guards.decoder(
            self.trunk(pixels) if features is None else features
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The outputs of its graph."""
        features = self.trunk(pixels)
        logits, scores, spreads = self.estimator(features)
        estimates = logits, torch.cat([scores, spreads], 1)
        if not self.guards:
            return estimates
        return *self.rebuild(pixels, features), self.guards.gate(features).sigmoid()[:, 0], *estimates


class _SmallTrunk(nn.Sequential):
    """Few, wide layers, which a CPU runs faster than a member's many narrow ones. The last sees the whole frame."""

    def __init__(self, shape: FrameShape, width: int) -> None:
        stride = 2 if math.sqrt(shape[0] * shape[1]) <= 44 else 4
        grid = [math.ceil(side // stride / 8) for side in shape[:2]]
        super().__init__(
            *_layer(shape[2], width, 2 * stride, stride, stride // 2),
            conv(width, 2 * width, stride=2),
            conv(2 * width, 2 * width, stride=2),
            conv(2 * width, 4 * width, stride=2),
            *_layer(4 * width, _FEATURES, grid),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(classifier_input(pixels))


def _layer(inputs: int, outputs: int, kernel: Any, stride: int = 1, padding: int = 0) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]
