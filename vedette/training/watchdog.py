"""The watchdog's guards: the autoencoder, the generator of near-boundary images, and the gate."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from vedette.training.augment import augment
from vedette.training.loop import Run, as_pixels, draw
from vedette.training.networks import Autoencoder, Gate, Generator, lit_like, standardise
from vedette.training.recipe import Augmentation
from vedette.training.replay import Replay

Similarity = Callable[[Tensor, Tensor], Tensor]
Rebuilder = Callable[[Tensor], tuple[Tensor, Tensor]]
"""An autoencoder, or a scout's decoder."""

_BATCH = 64
_RATE = 0.03
_CONFUSER_GAP = 0.7
_THRESHOLD_QUANTILE = 0.005
_AIM_ABOVE_THRESHOLD = 0.5  # standard deviations of the known frames' scores
# Every pose that the autoencoder learns to rebuild is one more that an unknown can pass as.
_GENTLE = Augmentation(rotation_deg=4, zoom=0.05, stretch=0.03, shift=0.02, erase=0, light=0.25, blur=0.3, noise=0)
_LABEL_SMOOTHING = 0.01  # keeps the gate's probability off 0 and 1, where frames could no longer be ranked


def rebuilding_loss(of_known: Tensor, of_confusers: Tensor) -> Tensor:
    """Rebuild known frames, and not confusers: left alone, an autoencoder does best on the blandest images."""
    excess = (of_confusers - of_known.mean().detach() + _CONFUSER_GAP).clamp(min=0)
    return excess.square().mean() - of_known.mean()


def gate_loss(of_known: Tensor, of_fakes: Tensor) -> Tensor:
    """From logits. The two sides count equally."""
    logits = torch.cat([of_known, -of_fakes]).float()
    each = functional.binary_cross_entropy_with_logits(
        logits, torch.full_like(logits, 1 - _LABEL_SMOOTHING), reduction="none"
    )
    return (each[: len(of_known)].mean() + each[len(of_known) :].mean()) / 2


def fit_autoencoder(
    run: Run, create: Callable[[], Autoencoder], known: Tensor, confusers: Tensor, similarity: Similarity
) -> Autoencoder:
    network, rng = run.create(create)

    def loss() -> Tensor:
        batch = torch.cat([draw(known, _BATCH, rng), draw(confusers, _BATCH // 2, rng)])
        scores = similarity(*network(augment(batch, _GENTLE, rng)))
        return rebuilding_loss(scores[:_BATCH], scores[_BATCH:])

    return run.optimise(network, loss, _RATE, Replay(rng) if known.is_cuda else None)


def boundary_aim(autoencoder: Rebuilder, known: Tensor, similarity: Similarity, device: torch.device) -> float:
    """A little above where calibration will put the autoencoder's threshold."""
    scores = similarities(autoencoder, known[:: 1 + len(known) // 4000].to(device), similarity)
    return float(scores.quantile(_THRESHOLD_QUANTILE) + _AIM_ABOVE_THRESHOLD * scores.std())


def fit_generator(
    run: Run,
    create: Callable[[], Generator],
    autoencoder: Rebuilder,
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

    return run.optimise(network, loss, _RATE / 3, Replay(rng))


def move_to_boundary(
    generator: Generator, autoencoder: Rebuilder, pixels: Tensor, similarity: Similarity, aim: float
) -> Tensor:
    """The generator's images, at their sources' brightness and contrast so that neither gives them away."""
    with torch.no_grad():
        target, reconstruction = autoencoder(pixels)
        shortfall = aim - similarity(target, reconstruction)
    return lit_like(generator(target, reconstruction, shortfall), pixels)


@torch.no_grad()
def boundary_images(
    generator: Generator, autoencoder: Rebuilder, sources: Tensor, similarity: Similarity, aim: float
) -> Tensor:
    """uint8 NHWC, one for each source."""
    moved = (
        move_to_boundary(generator, autoencoder, as_pixels(part), similarity, aim) for part in sources.split(_BATCH)
    )
    return torch.cat([pixels.round().byte().permute(0, 2, 3, 1) for pixels in moved])


@torch.no_grad()
def similarities(autoencoder: Rebuilder, frames: Tensor, similarity: Similarity) -> Tensor:
    return torch.cat([similarity(*autoencoder(as_pixels(part))) for part in frames.split(_BATCH)])


def fit_gate(run: Run, create: Callable[[], Gate], known: Tensor, generated: Tensor, limits: Augmentation) -> Gate:
    network, rng = run.create(create)

    def loss() -> Tensor:
        pixels = augment(torch.cat([draw(known, _BATCH, rng), draw(generated, _BATCH, rng)]), limits, rng)
        return gate_loss(*network(pixels).split(_BATCH))

    return run.optimise(network, loss, _RATE, Replay(rng) if known.is_cuda else None)
