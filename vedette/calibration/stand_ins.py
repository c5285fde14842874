"""Frames that score as the user's do and show nothing of them, for a bundle to check its engines on.

They are paintings of random strokes and grain, bred for high scores. Only the colours come from real frames, as single
pixels drawn at random.
"""

import cv2
import numpy as np
from numpy.random import Generator

from vedette.engines.reference import Reference
from vedette.images import Pixels
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.outcome import Rows, Scorecard

_COLOURS = 256
_BROOD = 32
_PARENTS_PER_CHECK, _PARENT_CLASSES = 3, 6
_BROODS = 2, 32  # for large frames, and for small ones
_CANVAS_PIXELS = 256  # on a side; a larger frame is an enlarged painting
_GOAL_QUANTILE = 0.9  # of the real frames' scores


def make(real: Reference, exact: Cascade, count: int, rng: Generator) -> Reference:
    """`count` frames whose scores lie as near to those of the real frames as could be found."""
    _, height, width, channels = real.frames.shape
    palette = real.frames[tuple(rng.integers(size, size=_COLOURS) for size in real.frames.shape[:3])]
    canvas_shape = min(height, _CANVAS_PIXELS), min(width, _CANVAS_PIXELS), channels

    def as_frames(canvases: list[Pixels]) -> Pixels:
        frames = np.array([cv2.resize(each, (width, height)) for each in canvases], np.uint8)
        return frames.reshape(-1, height, width, channels)

    brood = [np.full(canvas_shape, rng.choice(palette), np.uint8) for _ in range(2 * _BROOD)]
    brood = [_retouch(canvas, canvas, palette, rng.integers(1, 24), rng) for canvas in brood]
    paintings: list[Pixels] = []
    card, logits = real.card.take(np.arange(0)), []
    for _ in range(_BROODS[height * width <= SMALL_FRAME_PIXELS]):
        latest, votes = exact.score(as_frames(brood))
        finite = np.flatnonzero(np.isfinite(latest.table).all(axis=0))  # a user's model may divide by a flat frame
        paintings += [brood[row] for row in finite]
        card = Scorecard.join([card, latest.take(finite)])
        logits.append(votes.mean().logits[finite])
        couples = rng.choice(_fittest(card, real), (_BROOD, 2))
        brood = [_retouch(paintings[one], paintings[other], palette, rng.integers(1, 3), rng) for one, other in couples]
    chosen = rng.permutation(_nearest(card, real, count))
    frames = as_frames([paintings[row] for row in chosen])
    return Reference(frames, card.take(chosen), real.spreads, True, np.concatenate(logits)[chosen])


def _fittest(card: Scorecard, real: Reference) -> Rows:
    """The best at each score that is still too low, and the best all round of a few classes."""
    goals = np.quantile(real.card.table, _GOAL_QUANTILE, axis=1, keepdims=True)
    shortfalls = (goals - card.table).clip(min=0) / real.spreads[:, None]
    specialists = [np.argsort(each)[:_PARENTS_PER_CHECK] for each in shortfalls if each.min() > 0]
    ranked = np.argsort(shortfalls.sum(axis=0), kind="stable")
    _, firsts = np.unique(card.labels[ranked], return_index=True)
    return np.concatenate([*specialists, ranked[np.sort(firsts)[:_PARENT_CLASSES]]])


def _nearest(card: Scorecard, real: Reference, count: int) -> Rows:
    """For each real frame the closest painting, after the extremes of each score and the surest of each class."""
    table = card.table / real.spreads[:, None]
    surest = np.argsort(-card.scores["confidence"], kind="stable")
    of_classes = surest[np.sort(np.unique(card.labels[surest], return_index=True)[1])][: count // 4]
    chosen = dict.fromkeys([*table.argmin(axis=1), *table.argmax(axis=1), *of_classes])
    for scores in np.resize(real.card.table.T / real.spreads, (count - len(chosen), len(table))):
        distances = np.abs(table - scores[:, None]).sum(axis=0)
        distances[list(chosen)] = np.inf
        chosen[distances.argmin()] = None
    return np.array(list(chosen))


def _retouch(canvas: Pixels, other: Pixels, palette: Pixels, times: int | np.integer, rng: Generator) -> Pixels:
    for kind in rng.random(times):
        if kind < 0.65:
            layer = _with_stroke(canvas, np.asarray(rng.choice(palette)).tolist(), rng)
        elif kind < 0.85:
            layer = _with_grain(canvas, 0.25 * float(palette.std()), rng)
        else:
            layer = _moved(canvas, rng) if kind < 0.93 else other
        cover = rng.uniform(0.3, 1)
        canvas = np.asarray(cv2.addWeighted(layer, cover, canvas, 1 - cover, 0), np.uint8).reshape(canvas.shape)
    return canvas


def _with_stroke(canvas: Pixels, colour: list[int], rng: Generator) -> Pixels:
    """An ellipse, a box or a triangle, filled or in outline, and often in the middle."""
    layer, size = canvas.copy(), np.array(canvas.shape[1::-1])
    centre = size * (0.5 + rng.normal(0, 0.03 if rng.random() < 0.5 else 0.2, 2))
    extent = size * np.exp(rng.uniform(-2.5, 0)) * (1, min(1, rng.uniform(0.1, 1.9)))
    box = centre.tolist(), extent.tolist(), rng.uniform(0, 180)
    thickness = cv2.FILLED if rng.random() < 0.5 else int(1 + rng.integers(1 + size.min() // 8))
    if rng.random() < 0.5:
        cv2.ellipse(layer, box, colour, thickness, cv2.LINE_AA)
    else:
        corners = cv2.boxPoints(box)[: rng.integers(3, 5)].astype(np.int32)
        cv2.drawContours(layer, [corners], 0, colour, thickness, cv2.LINE_AA)
    return layer


def _with_grain(canvas: Pixels, strength: float, rng: Generator) -> Pixels:
    height, width, channels = canvas.shape
    cells = np.maximum(2, np.exp(rng.uniform(-3, 0)) * np.array([height, width])).astype(int)
    grain = strength * rng.standard_normal((*cells, rng.choice([1, channels])), np.float32)
    smooth = cv2.resize(grain, (width, height), interpolation=cv2.INTER_CUBIC).reshape(height, width, -1)
    return np.rint(canvas + smooth).clip(0, 255).astype(np.uint8)


def _moved(canvas: Pixels, rng: Generator) -> Pixels:
    height, width, _ = canvas.shape
    warp = np.eye(2, 3) + rng.normal(0, 0.05, (2, 3)) * [[1, 1, width], [1, 1, height]]
    moved = cv2.warpAffine(canvas, warp, (width, height), borderMode=cv2.BORDER_REFLECT)
    return np.asarray(moved, np.uint8).reshape(canvas.shape)
