"""Training losses. A negative label marks a confuser."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from vedette.kernels.window import C1, C2, WINDOW


def entropic_open_set(logits: Tensor, labels: Tensor) -> Tensor:
    """For each frame, with σ the softmax: −log σ_label if it is known, and −mean_c log σ_c if it is a confuser."""
    log_probabilities = functional.log_softmax(logits.float(), dim=1)
    of_label = log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return -torch.where(labels >= 0, of_label, log_probabilities.mean(dim=1))


def with_unknown_class(logits: Tensor, labels: Tensor) -> Tensor:
    """For each frame, the cross-entropy with confusers as the last of N + 1 classes."""
    return functional.cross_entropy(logits.float(), labels.where(labels >= 0, logits.shape[1] - 1), reduction="none")


def objectosphere(
    logits: Tensor,
    features: Tensor,
    labels: Tensor,
    radius: float,
    weight: float,
    label_loss: Callable[[Tensor, Tensor], Tensor] = entropic_open_set,
) -> Tensor:
    """Dhamija, Günther and Boult, Reducing Network Agnostophobia, 2018. With F the features:

    known      entropic open-set loss + weight · max(radius − ‖F‖, 0)²
    confuser   entropic open-set loss + weight · ‖F‖²
    """
    magnitude = features.float().norm(dim=1)
    misplacement = torch.where(labels >= 0, (radius - magnitude).clamp(min=0), magnitude)
    return (label_loss(logits, labels) + weight * misplacement**2).mean()


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """A differentiable twin of `vedette.ssim`, for NCHW floats from 0 to 255.

    (2 μx μy + C1) (2 σxy + C2) / ((μx² + μy² + C1) (σx² + σy² + C2)), averaged over full windows.
    """
    with torch.autocast(first.device.type, enabled=False):
        x, y = first.float() - 128, second.float() - 128  # centred, so that the variances do not cancel
        down, across = (_window_matrix(size, x.device) for size in x.shape[2:])
        mean_x, mean_y, squares, product = down @ torch.stack([x, y, x * x + y * y, x * y]) @ across.T
        structure = (2 * (product - mean_x * mean_y) + C2) / (squares - mean_x**2 - mean_y**2 + C2)
        mean_x, mean_y = mean_x + 128, mean_y + 128
        luminance = (2 * mean_x * mean_y + C1) / (mean_x**2 + mean_y**2 + C1)
        return (luminance * structure).mean((1, 2, 3))


@functools.cache  # a recorded step cannot copy the window from the host
@torch.inference_mode(False)
def _window_matrix(size: int, device: torch.device) -> Tensor:
    """The Gaussian as a banded matrix: at these sizes a product is far quicker than a depthwise convolution."""
    shifted_identities = torch.eye(size, device=device).unfold(0, len(WINDOW), 1)
    return shifted_identities @ shifted_identities.new_tensor(list(WINDOW))


def rmse_score(first: Tensor, second: Tensor) -> Tensor:
    """1 − RMSE / 255, so that higher is more familiar, as with SSIM."""
    return 1 - ((first.float() - second.float()).square().mean((1, 2, 3)) + 1e-6).sqrt() / 255
