"""What a scout learns from: frames on both sides of the thresholds, and what the ensemble says of each.

The ensemble is sure of nearly all of its own training frames. Only changed and mixed ones show where it stops being so.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vedette.data import confusers, faults, lookalikes, thumbnails
from vedette.data.datasets import Dataset
from vedette.images import Pixels
from vedette.progress import progress
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.fusion import summarise
from vedette.training.augment import augment, shrunk
from vedette.training.loop import as_pixels, draw, fetch
from vedette.training.recipe import Augmentation

Maker = Callable[[int], Tensor]
"""So many new frames, as NCHW floats."""

Kind = Literal["plain", "relit", "strained", "mixed", "near", "generated", "broken"]

_SHARES: dict[Kind, float] = {
    "plain": 0.19,
    "relit": 0.23,
    "strained": 0.18,
    "mixed": 0.23,
    "near": 0.1,
    "generated": 0.045,
    "broken": 0.025,
}
_PART_VALUES = 256 * 32 * 32 * 3
_MOST_COMPARED = 4000
_MOST_MADE = 10_000
_NEIGHBOURS = 40
_THUMBNAIL_PX = 10


class Lessons(NamedTuple):
    frames: Tensor  # uint8 NHWC, at the scout's size
    logits: Tensor
    statistics: Tensor


def prepare(
    teacher: Cascade,
    known: Dataset,
    in_library: Pixels,
    limits: Augmentation,
    count: int,
    size: tuple[int, int],
    seed: int,
) -> dict[Kind, Lessons]:
    """About `count` in all. `known` has the classes that the ensemble gives its frames, if it came without any."""
    sources = _Sources(known, limits, torch.Generator().manual_seed(seed))
    counts = {kind: max(8, round(share * count)) for kind, share in _SHARES.items()}
    made = lookalikes.make(known, min(counts["near"], _MOST_MADE), seed + 1)[0]
    near = np.concatenate([made, in_library[:: 1 + len(in_library) // _MOST_MADE]])
    makers: dict[Kind, Maker] = {
        "plain": sources.plain,
        "relit": sources.relit,
        "strained": sources.strained,
        "mixed": sources.mixed,
        "near": sources.among(near) if len(near) else sources.mixed,
        "generated": sources.among(confusers.generate(known.frames, min(counts["generated"], _MOST_MADE), seed + 2)),
        "broken": sources.among(faults.make(known.frames, min(counts["broken"], _MOST_MADE), seed + 3)),
    }
    with progress("asking the ensemble for the scout's lessons", sum(counts.values())) as advance:
        return {kind: _labelled(teacher, makers[kind], counts[kind], size, advance) for kind in _SHARES}


class _Sources:
    """Makes frames of each kind from known ones. Rare classes are drawn more often."""

    def __init__(self, known: Dataset, limits: Augmentation, rng: torch.Generator) -> None:
        self._known, self._limits, self._rng = torch.from_numpy(known.frames), limits, rng
        self._weights = torch.from_numpy(np.bincount(known.labels)[known.labels] ** -0.5)
        self._gentle = Augmentation(*(limit / 2 for limit in msgspec.structs.astuple(limits)))
        self._partners = self._known[:: 1 + len(known) // _MOST_COMPARED]
        self._partner_vectors = _vectors(self._partners)

    def plain(self, count: int) -> Tensor:
        return augment(self._draw(count), msgspec.structs.replace(self._gentle, erase=0), self._rng)

    def strained(self, count: int) -> Tensor:
        limits = msgspec.structs.replace(self._limits, blur=min(1, 2.5 * self._limits.blur))
        return augment(self._draw(count), limits, self._rng)

    def relit(self, count: int) -> Tensor:
        """With the colours, and often the surroundings, of any other frame; and sharper or softer."""
        first, second = as_pixels(self._draw(count)), as_pixels(self._draw(count))
        deviation, mean = torch.std_mean(first, (2, 3), keepdim=True)
        new_deviation, new_mean = torch.std_mean(second, (2, 3), keepdim=True)
        recoloured = (first - mean) * (new_deviation + 1) / (deviation + 1) + new_mean
        pixels = torch.lerp(first, recoloured, self._uniform(count, 0, 1.2))
        rows, columns = (torch.linspace(-1, 1, side) for side in first.shape[2:])
        outside = (5 * (torch.hypot(rows[:, None], columns) - self._uniform(count, 0.65, 1.4))).clamp(0, 1)
        pixels = torch.lerp(pixels, _as_bright_as(pixels, second), outside)
        soft = functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
        return augment(_as_frames(torch.lerp(pixels, soft, self._uniform(count, -1, 1))), self._gentle, self._rng)

    def _uniform(self, count: int, lowest: float, highest: float) -> Tensor:
        return torch.empty(count, 1, 1, 1).uniform_(lowest, highest, generator=self._rng)

    def mixed(self, count: int) -> Tensor:
        """Two frames that look alike, blended or spliced: a new object of one class, or one between two."""
        frames = self._draw(count)
        nearest = (_vectors(frames) @ self._partner_vectors.T).topk(min(_NEIGHBOURS, len(self._partners))).indices
        choice = torch.randint(nearest.shape[1], (count, 1), generator=self._rng)
        first, second = as_pixels(frames), as_pixels(self._partners[nearest.gather(1, choice)[:, 0]])
        field = functional.interpolate(
            torch.randn(count, 1, 4, 4, generator=self._rng), first.shape[2:], mode="bicubic"
        )
        share = (self._uniform(count, -4, 8).clamp(min=0) * field + self._uniform(count, -2.2, 1.2)).sigmoid()
        return augment(_as_frames(torch.lerp(first, _as_bright_as(first, second), share)), self._gentle, self._rng)

    def among(self, pool: Pixels) -> Maker:
        return lambda count: augment(draw(torch.from_numpy(pool), count, self._rng), self._gentle, self._rng)

    def _draw(self, count: int) -> Tensor:
        return fetch(self._known, torch.multinomial(self._weights, count, True, generator=self._rng))


def _labelled(
    teacher: Cascade, make: Maker, count: int, size: tuple[int, int], on_frames: Callable[[int], None]
) -> Lessons:
    """The ensemble's engines do this several times as fast as PyTorch, and are what the scout must agree with."""
    manifest = teacher.bundle.manifest
    step = max(8, _PART_VALUES // int(np.prod(manifest.frame.shape)))
    frames = torch.empty(count, *size, manifest.frame.shape[2], dtype=torch.uint8)
    lessons = Lessons(frames, torch.empty(count, len(manifest.classes)), torch.empty(count, 3))
    for start in range(0, count, step):
        pixels, rows = make(min(step, count - start)), slice(start, start + step)
        fused = teacher.ensemble.fusion(teacher.score(_as_frames(pixels).numpy())[1])
        lessons.frames[rows] = _as_frames(shrunk(pixels, size))
        lessons.logits[rows] = torch.from_numpy(fused.logits)
        lessons.statistics[rows] = torch.from_numpy(summarise(fused)[1])
        on_frames(len(pixels))
    return lessons


def _as_bright_as(model: Tensor, pixels: Tensor) -> Tensor:
    return pixels * (model.mean((1, 2, 3), keepdim=True) + 1) / (pixels.mean((1, 2, 3), keepdim=True) + 1)


def _as_frames(pixels: Tensor) -> Tensor:
    return pixels.round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def _vectors(frames: Tensor) -> Tensor:
    return torch.from_numpy(thumbnails.as_vectors(thumbnails.shrunk(frames.numpy(), _THUMBNAIL_PX)))
