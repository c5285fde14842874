"""Muon (Jordan et al. 2024): momentum whose update is orthogonalised, so that every direction learns at one pace.

torch.optim.Muon takes no convolution kernels and always computes in bfloat16, which crawls on most CPUs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ITERATIONS = 3
_MOMENTUM = 0.9


class Muon:
    def __init__(self, kernels: Iterable[Tensor], decay: float) -> None:
        self._kernels = list(kernels)
        self._velocities = [torch.zeros_like(kernel) for kernel in self._kernels]
        self._decay = decay

    @torch.no_grad()
    def directions(self) -> list[Tensor]:
        """From the gradients, which it uses up. No rate enters them, so a CUDA graph can record this."""
        found = []
        for kernel, velocity in zip(self._kernels, self._velocities, strict=True):
            assert kernel.grad is not None
            velocity.lerp_(kernel.grad, 1 - _MOMENTUM)
            ahead = kernel.grad.lerp_(velocity, _MOMENTUM).movedim(1, -1)  # kernels are stored channels last
            found.append(_orthogonalise(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1))
        return found

    @torch.no_grad()
    def step(self, directions: Iterable[Tensor], rate: float) -> None:
        for kernel, direction in zip(self._kernels, directions, strict=True):
            kernel.mul_(1 - rate * self._decay).sub_(direction, alpha=rate)


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
