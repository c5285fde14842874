"""Images that belong to no class, made from nothing but noise and the known frames.

Half imitate natural scenes, following the finding of Baradad et al. (Learning to See by Looking at Noise, 2021) that
occluding shapes with a 1/f spectrum teach a network much of what photographs do. The rest are known frames with their
structure destroyed, and what a failed camera sends.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vedette.images import Pixels

Picture = NDArray[Any]  # HWC, from 0 to 255 once clipped


def generate(known: Pixels, count: int, seed: int, from_nothing: bool = False) -> Pixels:
    """`count` frames of the same shape as `known`. `from_nothing` leaves out those that are made of known frames."""
    rng = np.random.default_rng(seed)
    makers = [maker for maker in _SHARES if not (from_nothing and maker in (_melted, _patchwork))]
    shares = np.array([_SHARES[maker] for maker in makers])
    frames = np.empty((count, *known.shape[1:]), np.uint8)
    for row, choice in enumerate(rng.choice(len(makers), count, p=shares / shares.sum())):
        frames[row] = makers[choice](known, rng).clip(0, 255).reshape(known.shape[1:])
    return frames


def _any_frame(known: Pixels, rng: Generator) -> Pixels:
    return known[rng.integers(len(known))]


def _colour(channels: int, saturation: float, rng: Generator) -> Picture:
    return rng.uniform(10, 245) + saturation * rng.standard_normal(channels)


def _fractal_noise(height: int, width: int, channels: int, slope: float, rng: Generator) -> Picture:
    """Unit variance, with amplitude falling as frequency^-slope, stretched along a random axis."""
    stretch = np.exp(rng.normal(0, 0.4))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None] * stretch, np.fft.rfftfreq(width) / stretch)
    frequency[0, 0] = np.inf
    spectrum = rng.standard_normal((channels, *frequency.shape, 2)).view(complex)[..., 0] * frequency**-slope
    noise = np.fft.irfft2(spectrum, (height, width)).transpose(1, 2, 0)
    return noise / noise.std()


def _texture(known: Pixels, rng: Generator, saturation: float = 30) -> Picture:
    _, height, width, channels = known.shape
    noise = _fractal_noise(height, width, 2, rng.uniform(0.6, 2), rng)
    light = noise[..., :1] * rng.uniform(3, 45)
    tint = noise[..., 1:] * rng.normal(0, saturation / 4, channels)
    return _colour(channels, saturation, rng) + light + tint


def _blobs(known: Pixels, rng: Generator) -> Picture:
    """Textured regions with ragged edges, mostly near the middle, as objects in photographs are."""
    _, height, width, _ = known.shape
    saturation = rng.uniform(5, 50)
    scene = _texture(known, rng, saturation)
    rows, columns = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    for _ in range(rng.integers(1, 5)):
        centre, reach = rng.normal(0, 0.25, 2), rng.uniform(0.3, 1.1, 2)
        distance = np.hypot((rows - centre[0]) / reach[0], (columns - centre[1]) / reach[1])[..., None]
        ragged = _fractal_noise(height, width, 1, rng.uniform(1.3, 2.4), rng) * rng.uniform(0.05, 0.7)
        cover = ((0.85 - distance + ragged) * rng.uniform(4, 20)).clip(0, 1)
        scene += cover * (_texture(known, rng, saturation) - scene)
    return scene


def _dead_leaves(known: Pixels, rng: Generator) -> Picture:
    """Ellipses, boxes and strokes, largest first, under uneven light."""
    _, height, width, channels = known.shape
    saturation = rng.uniform(5, 50)
    size = np.array([2 * width, 2 * height])
    canvas = cv2.resize(_texture(known, rng, saturation).clip(0, 255).astype(np.uint8), size.tolist())
    spread = rng.uniform(0.1, 0.35)
    for extent in np.sort(np.exp(rng.uniform(-2.8, -0.1, rng.integers(2, 30))))[::-1] * size.min():
        box = (rng.normal(0.5, spread, 2) * size).tolist(), (extent, extent * rng.uniform(0.1, 1))
        angle = rng.uniform(0, 180) if rng.random() < 0.6 else 90.0 * rng.integers(2) + rng.normal(0, 5)
        colour = _colour(channels, saturation, rng).tolist()
        if rng.random() < 0.6:
            cv2.ellipse(canvas, (*box, angle), colour, -1)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints((*box, angle)).astype(np.int32), colour)
    scene = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA).reshape(known.shape[1:])
    return scene * (1 + rng.uniform(0, 0.25) * _fractal_noise(height, width, 1, rng.uniform(0.8, 1.8), rng))


def _melted(known: Pixels, rng: Generator) -> Picture:
    """A known frame's colours and textures, dragged far out of shape."""
    _, height, width, _ = known.shape
    places = _fractal_noise(height, width, 2, rng.uniform(2, 3), rng) * rng.uniform(0.15, 0.3) + rng.uniform(0, 1, 2)
    places = (places * (width, height)).astype(np.float32)
    return cv2.remap(_any_frame(known, rng), places[..., 0], places[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def _patchwork(known: Pixels, rng: Generator) -> Picture:
    """Shifted pieces of several known frames."""
    _, height, width, _ = known.shape
    owner = _fractal_noise(height, width, 5, 2, rng).argmax(axis=2)
    shifts = rng.uniform(0.25, 0.75, (5, 2)) * (height, width)
    pieces = [np.roll(_any_frame(known, rng), shift.astype(int), (0, 1)) for shift in shifts]
    return cv2.GaussianBlur(np.choose(owner[..., None], pieces), (3, 3), rng.uniform(0.3, 0.9))


def _camera_fault(known: Pixels, rng: Generator) -> Picture:
    """A covered, dazzled or disconnected sensor: flat, or nothing but noise."""
    _, height, width, channels = known.shape
    if rng.random() < 0.2:
        return rng.uniform(0, 256, (height, width, channels))
    level = rng.choice([0, 255, rng.uniform(0, 255)]) + rng.choice([0, 0, 60]) * rng.standard_normal(channels)
    grain = rng.standard_normal((height, width, rng.choice([1, channels])))
    return level + grain * rng.choice([0, rng.uniform(0, 4), rng.uniform(4, 80)])


_SHARES: dict[Callable[[Pixels, Generator], Picture], float] = {
    _blobs: 0.27,
    _dead_leaves: 0.27,
    _texture: 0.08,
    _melted: 0.15,
    _patchwork: 0.15,
    _camera_fault: 0.08,
}
