"""The watchdog's guards: the autoencoder, the generator of near-boundary images, and the gate."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from vedette.training.augment import augment
from vedette.training.loop import Run, as_pixels, draw
from vedette.training.networks import Autoencoder, Gate, Generator, lit_like, standardise
from vedette.training.recipe import Augmentation

Similarity = Callable[[Tensor, Tensor], Tensor]

_BATCH = 64
_RATE = 0.03
_CONFUSER_GAP = 0.7
# Every pose that the autoencoder learns to rebuild is one more that an unknown can pass as.
_GENTLE = Augmentation(rotation_deg=4, zoom=0.05, stretch=0.03, shift=0.02, erase=0, light=0.25, blur=0.3, noise=0)
_LABEL_SMOOTHING = 0.01  # keeps the gate's probability off 0 and 1, where frames could no longer be ranked


def fit_autoencoder(
    run: Run, create: Callable[[], Autoencoder], known: Tensor, confusers: Tensor, similarity: Similarity
) -> Autoencoder:
    """Learns to rebuild known frames, and not to rebuild confusers: left alone, it does best on the blandest images."""
    network, rng = run.create(create)

    def loss() -> Tensor:
        batch = torch.cat([draw(known, _BATCH, rng), draw(confusers, _BATCH // 2, rng)])
        scores = similarity(*network(augment(batch, _GENTLE, rng)))
        of_known, of_confusers = scores[:_BATCH], scores[_BATCH:]
        excess = (of_confusers - of_known.mean().detach() + _CONFUSER_GAP).clamp(min=0)
        return excess.square().mean() - of_known.mean()

    return run.optimise(network, loss, _RATE)


def fit_generator(
    run: Run,
    create: Callable[[], Generator],
    autoencoder: Autoencoder,
    sources: Tensor,
    similarity: Similarity,
    aim: float,
) -> Generator:
    """Learns the smallest change that makes a source score `aim`."""
    network, rng = run.create(create)

    def loss() -> Tensor:
        pixels = as_pixels(draw(sources, _BATCH // 2, rng))
        moved = move_to_boundary(network, autoencoder, pixels, similarity, aim)
        miss = similarity(*autoencoder(moved)) - aim
        change = standardise(moved)[0] - standardise(pixels)[0]
        return 100 * miss.square().mean() + 0.1 * change.square().mean()

    return run.optimise(network, loss, _RATE / 3)


def move_to_boundary(
    generator: Generator, autoencoder: Autoencoder, pixels: Tensor, similarity: Similarity, aim: float
) -> Tensor:
    """The generator's images, at their sources' brightness and contrast so that neither gives them away."""
    with torch.no_grad():
        target, reconstruction = autoencoder(pixels)
        shortfall = aim - similarity(target, reconstruction)
    return lit_like(generator(target, reconstruction, shortfall), pixels)


@torch.no_grad()
def boundary_images(
    generator: Generator, autoencoder: Autoencoder, sources: Tensor, similarity: Similarity, aim: float
) -> Tensor:
    """uint8 NHWC, one for each source."""
    moved = (
        move_to_boundary(generator, autoencoder, as_pixels(part), similarity, aim) for part in sources.split(_BATCH)
    )
    return torch.cat([pixels.round().byte().permute(0, 2, 3, 1) for pixels in moved])


@torch.no_grad()
def similarities(autoencoder: Autoencoder, frames: Tensor, similarity: Similarity) -> Tensor:
    return torch.cat([similarity(*autoencoder(as_pixels(part))) for part in frames.split(_BATCH)])


def fit_gate(run: Run, create: Callable[[], Gate], known: Tensor, generated: Tensor, limits: Augmentation) -> Gate:
    network, rng = run.create(create)
    truth = torch.tensor([1 - _LABEL_SMOOTHING, _LABEL_SMOOTHING], device=run.device).repeat_interleave(_BATCH)

    def loss() -> Tensor:
        pixels = augment(torch.cat([draw(known, _BATCH, rng), draw(generated, _BATCH, rng)]), limits, rng)
        return functional.binary_cross_entropy_with_logits(network(pixels)[:, 0].float(), truth)

    return run.optimise(network, loss, _RATE)
