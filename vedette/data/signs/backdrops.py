"""What lies behind a sign: random views of a fixed set of procedural roadside textures."""

import math
from functools import cache
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

Radiance = NDArray[np.float32]  # RGB on the scale of pixel values, but not yet clipped at 255

_TILE_PX = 128
_TILE_COUNT = 96
_SKIES = ((330, 340, 360), (170, 205, 290), (250, 255, 280), (420, 420, 420))
_PLANTS = ((70, 76, 54), (54, 60, 56), (115, 94, 58), (75, 64, 60), (100, 105, 75), (66, 66, 66))
_WALLS = ((205, 200, 190), (150, 90, 72), (120, 120, 124), (60, 58, 60), (195, 170, 130), (270, 270, 270))
_PAINTS = (*_WALLS, (25, 25, 28), (40, 44, 52), (180, 50, 45), (45, 80, 160), (220, 170, 50))


def backdrop(rng: Random, size_px: int) -> Radiance:
    """A square view of one texture at a random place, zoom and lean."""
    span_px = rng.uniform(36, _TILE_PX)
    step, lean = span_px / size_px, rng.gauss(0, 0.1)
    cos, sin, mirror = step * math.cos(lean), step * math.sin(lean), rng.choice((-1, 1))
    left_px, top_px = rng.uniform(0, _TILE_PX), rng.uniform(0, _TILE_PX - span_px)
    to_tile = np.array([[mirror * cos, -sin, left_px], [mirror * sin, cos, top_px]])
    tile = _tile(rng.randrange(_TILE_COUNT))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(tile, to_tile, (size_px, size_px), flags=flags, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(view, np.float32)


@cache
def _tile(index: int) -> Radiance:
    kinds = (_foliage, _foliage, _foliage, _treeline, _treeline, _bare_trees, _buildings, _buildings, _sky, _wall)
    return np.ascontiguousarray(kinds[index % len(kinds)](Random(index)), np.float32)


def _fractal_noise(rng: Random, roughness: float) -> Radiance:
    """One channel of unit variance. Each octave is `roughness` times as strong as the coarser one before it."""
    values = np.random.default_rng(rng.getrandbits(32))
    total = np.zeros((_TILE_PX, _TILE_PX), np.float32)
    for octave in range(6):
        cells = values.standard_normal((4 << octave, 4 << octave), np.float32)
        total += roughness**octave * cv2.resize(cells, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_CUBIC)
    return ((total - total.mean()) / total.std())[..., None]


def _mottled(rng: Random, colours: tuple[tuple[int, int, int], ...], contrast: float, roughness: float) -> Radiance:
    first, second = np.array([rng.choice(colours), rng.choice(colours)], np.float32)
    blend = np.clip(0.4 + 0.25 * _fractal_noise(rng, 0.7), 0, 1)
    return (first + (second - first) * blend) * np.exp(contrast * _fractal_noise(rng, roughness))


def _sky(rng: Random) -> Radiance:
    return _mottled(rng, _SKIES, 0.04, 0.4)


def _wall(rng: Random) -> Radiance:
    return _mottled(rng, _WALLS, 0.08, 0.7)


def _foliage(rng: Random) -> Radiance:
    return _mottled(rng, _PLANTS, rng.uniform(0.15, 0.65), rng.uniform(0.6, 1.15))


def _treeline(rng: Random) -> Radiance:
    height = np.linspace(1, -1, _TILE_PX, dtype=np.float32)[:, None, None] * rng.uniform(0, 3)
    openness = _fractal_noise(rng, rng.uniform(0.6, 1.2)) + height - rng.uniform(0, 1.2)
    leaves = _foliage(rng)
    return leaves + (_sky(rng) - leaves) * np.clip(1.5 * openness, 0, 1)


def _bare_trees(rng: Random) -> Radiance:
    tile = np.ascontiguousarray(rng.choice((_sky, _treeline))(rng), np.float32)
    for _ in range(rng.randint(12, 50)):
        x, y = rng.randrange(_TILE_PX), rng.randrange(_TILE_PX)
        tip = (x + round(rng.gauss(0, 22)), y - rng.randint(10, 60))
        cv2.line(tile, (x, y + 40), tip, (52, 46, 42), rng.choice((1, 1, 1, 2, 2, 5)))
    return tile


def _buildings(rng: Random) -> Radiance:
    tile = np.ascontiguousarray(rng.choice((_wall, _wall, _treeline))(rng), np.float32)
    for _ in range(rng.randint(10, 28)):
        x, y = rng.randrange(-20, _TILE_PX), rng.randrange(-20, _TILE_PX)
        colour = rng.choice(rng.choice((_WALLS, _PAINTS)))
        if rng.random() < 0.2:  # roofs and wires
            cv2.line(tile, (x, y), (x + rng.randint(-90, 90), y + rng.randint(0, 60)), colour, rng.randint(1, 9))
        else:
            width_px, height_px = (round(2 ** rng.uniform(1, 6.3)) for _ in range(2))
            cv2.rectangle(tile, (x, y), (x + width_px, y + height_px), colour, rng.choice((-1, -1, -1, 2)))
    return tile
