"""What a bundle says about how good it is. Every figure is from frames that its networks were not trained on."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec


class ClassQuality(msgspec.Struct, frozen=True):
    name: str
    frames: int
    kept: float
    accuracy: float | None  # None if the frames had no labels; they then count for the class that they were given


class Confusion(msgspec.Struct, frozen=True):
    truth: str
    taken_for: str
    frames: int
    share: float  # of the true class's frames


class KeepOption(msgspec.Struct, frozen=True):
    keep: float
    lookalikes_accepted: float | None


class Quality(msgspec.Struct, frozen=True):
    grade: Literal["good", "fair", "poor"]
    accuracy: float | None
    kept: float
    lookalikes_accepted: float | None
    lookalikes_from: Literal["unknown frames", "left-out classes"] | None
    problems: list[str]  # each with its likely cause and its remedy
    weakest: list[ClassQuality]
    confused: list[Confusion]
    keeps: list[KeepOption]


def listed(items: Sequence[str], most: int = 20) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def quoted(names: Iterable[str]) -> str:
    return listed([repr(name) for name in sorted(names)], 10)
