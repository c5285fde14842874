"""One member of the ensemble: a ResNet-18 trained with the Objectosphere loss."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from vedette.training import losses
from vedette.training.augment import augment
from vedette.training.loop import Run, as_pixels, draw, fetch
from vedette.training.networks import Member
from vedette.training.recipe import Augmentation, MemberSettings
from vedette.training.replay import Replay

_GENERATED_SHARE = 3 / 32
_CLOSENESS_FRAMES_PER_CLASS = 400


class Lessons(NamedTuple):
    """What a member learns from."""

    frames: Tensor
    labels: Tensor  # -1 for in-library confusers
    weights: Tensor  # how often each frame is drawn
    generated: Tensor
    lookalikes: Tensor


def fit_member(
    run: Run, create: Callable[[], Member], lessons: Lessons, settings: MemberSettings, limits: Augmentation
) -> Member:
    network, rng = run.create(create)
    frames, labels = lessons.frames, lessons.labels
    made = [(lessons.generated, max(1, round(settings.batch_size * _GENERATED_SHARE)))]
    made += [(lessons.lookalikes, round(settings.batch_size * settings.lookalikes))] if len(lessons.lookalikes) else []
    real_count = settings.batch_size - sum(count for _, count in made)
    batches = torch.multinomial(lessons.weights, run.steps * real_count, True, generator=rng).view(run.steps, -1)
    step = batches.new_full((1,), -1)  # a tensor, so that a replay moves it on too

    def loss() -> Tensor:
        rows = batches.index_select(0, step.add_(1))[0]
        batch = torch.cat([fetch(frames, rows), *(draw(pool, count, rng) for pool, count in made)])
        truth = torch.cat([labels[rows], labels.new_full((len(batch) - real_count,), -1)])
        features = network.embed(augment(batch, limits, rng))
        logits, label_loss = network.head(features), losses.entropic_open_set
        if network.unknown:
            logits, label_loss = torch.cat([logits, network.unknown(features)], 1), losses.with_unknown_class
        return losses.objectosphere(logits, features, truth, settings.radius, settings.magnitude_weight, label_loss)

    run.optimise(network, loss, settings.learning_rate, Replay(rng) if frames.is_cuda else None)
    sample = rows_of_each(labels, range(network.head.out_features), _CLOSENESS_FRAMES_PER_CLASS)
    pooled = torch.cat([network.pool(as_pixels(fetch(frames, rows))) for rows in sample.split(settings.batch_size)])
    network.closeness.fit(pooled, labels[sample])
    return network


def rows_of_each(labels: Tensor, classes: Iterable[int], most: int) -> Tensor:
    """At most so many of each class, evenly spaced."""
    by_class = (torch.nonzero(labels == label)[:, 0] for label in classes)
    return torch.cat([rows[:: -(-len(rows) // most)] for rows in by_class])
