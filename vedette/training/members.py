"""One member of the ensemble: a ResNet-18 trained with the Objectosphere loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from vedette.training import losses
from vedette.training.augment import augment
from vedette.training.loop import Run, as_pixels, draw, fetch
from vedette.training.networks import Member
from vedette.training.recipe import Augmentation, MemberSettings

_GENERATED_SHARE = 1 / 8
_CLOSENESS_FRAMES_PER_CLASS = 400


def fit_member(
    run: Run,
    create: Callable[[], Member],
    frames: Tensor,
    labels: Tensor,
    weights: Tensor,
    generated: Tensor,
    settings: MemberSettings,
    limits: Augmentation,
) -> Member:
    """`labels` are -1 for in-library confusers; `weights` say how often each frame is drawn."""
    network, rng = run.create(create)
    generated_count = max(1, round(settings.batch_size * _GENERATED_SHARE))
    real_count = settings.batch_size - generated_count
    batches = iter(torch.multinomial(weights, run.steps * real_count, True, generator=rng).split(real_count))

    def loss() -> Tensor:
        rows = next(batches)
        batch = torch.cat([fetch(frames, rows), draw(generated, generated_count, rng)])
        truth = torch.cat([labels[rows], labels.new_full((generated_count,), -1)])
        features = network.embed(augment(batch, limits, rng))
        return losses.objectosphere(network.head(features), features, truth, settings.radius, settings.magnitude_weight)

    run.optimise(network, loss, settings.learning_rate)
    by_class = (torch.nonzero(labels == label)[:, 0] for label in range(network.head.out_features))
    sample = torch.cat([rows[:: -(-len(rows) // _CLOSENESS_FRAMES_PER_CLASS)] for rows in by_class])
    pooled = torch.cat([network.pool(as_pixels(fetch(frames, rows))) for rows in sample.split(settings.batch_size)])
    network.closeness.fit(pooled, labels[sample])
    return network
