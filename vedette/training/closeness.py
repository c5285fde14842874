"""How close a frame lies to the training frames of the class that a member gives it."""

import torch
from torch import Tensor, nn

_RANK = 8
_RIDGE = 0.03  # of the mean variance: directions with less than this are mostly INT8 rounding
_PRIOR_FRAMES = 30  # a class with few frames leans on what the classes share


class Closeness(nn.Module):
    """closeness = b_c − log d_c, with d_c the Mahalanobis distance (Lee et al. 2018) to the centre of class c.

    The features are scaled to unit length first (Müller and Hein 2025). The covariance is shared, plus each class's
    own few widest directions. b_c puts a typical frame of any class at 0.
    """

    whitening: Tensor
    centres: Tensor
    wide_directions: Tensor
    typical: Tensor

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.eye(size))
        self.register_buffer("centres", torch.zeros(classes, size))
        self.register_buffer("wide_directions", torch.zeros(classes, min(_RANK, size), size))
        self.register_buffer("typical", torch.zeros(classes))

    def forward(self, pooled: Tensor, labels: Tensor) -> Tensor:
        offset = _unit_length(pooled) @ self.whitening - self.centres.index_select(0, labels)
        along_wide = (self.wide_directions.index_select(0, labels) @ offset.unsqueeze(2)).squeeze(2)
        squared = (offset * offset).sum(1) - (along_wide * along_wide).sum(1)
        return self.typical.index_select(0, labels) - 0.5 * squared.clamp(min=1e-3).log()

    def fit(self, pooled: Tensor, labels: Tensor) -> None:
        classes, rank, size = self.wide_directions.shape
        unit = _unit_length(pooled.double())
        by_class = [unit[labels == label] for label in range(classes)]
        centres = torch.stack([rows.mean(0) for rows in by_class])
        offsets = unit - centres[labels]
        variances, axes = torch.linalg.eigh(offsets.T @ offsets / len(offsets))
        whitening = axes / (variances + _RIDGE * variances.mean() + 1e-9).sqrt()
        self.whitening.copy_(whitening)
        self.centres.copy_(centres @ whitening)

        trust = torch.bincount(labels) / (torch.bincount(labels) + _PRIOR_FRAMES)
        for label, rows in enumerate(by_class):
            white = (rows - centres[label]) @ whitening
            variances, axes = torch.linalg.eigh(white.T @ white / len(white))
            widths = (trust[label] * variances[size - rank :] / (variances.mean() + 1e-9)).clamp(min=1)
            self.wide_directions[label] = (axes[:, size - rank :] * (1 - 1 / widths).sqrt()).T

        self.typical.zero_()
        log_distances = -self(pooled, labels)
        of_class = torch.stack([log_distances[labels == label].mean() for label in range(classes)])
        self.typical.copy_(torch.lerp(log_distances.mean().expand(classes), of_class, trust))


def _unit_length(pooled: Tensor) -> Tensor:
    return pooled / (pooled * pooled).sum(1, keepdim=True).clamp(min=1e-12).sqrt()
