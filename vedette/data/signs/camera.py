"""A cheap colour camera on a moving car: optics, exposure and sensor."""

import math
from functools import cache
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.data.signs.backdrops import Radiance

# The gain at evenly spaced quantiles. Exposure is set for the road, so most signs are dim and a few blown out.
_GAIN_QUANTILES = (0.06, 0.14, 0.22, 0.31, 0.41, 0.53, 0.67, 0.83, 1.02, 1.3, 2.1)
_NOISE_SAMPLES = 1 << 16


def photograph(rng: Random, scene: Radiance) -> NDArray[np.uint8]:
    """The RGB frame that the camera records of a square scene, at the scene's resolution."""
    light = _blur(rng, scene)
    if rng.random() < 0.05:
        light = light + _glare(rng, len(scene))
    return _sense(rng, np.asarray(cv2.transform(light, _exposure(rng)), np.float32))


def _blur(rng: Random, scene: Radiance) -> Radiance:
    """Comes before clipping, so that bright areas bleed into thin dark strokes as they do in real frames."""
    size_px = len(scene)
    defocus_px = size_px * rng.uniform(0.015, 0.034) if rng.random() < 0.15 else rng.uniform(0.15, 0.5)
    blurred = cv2.GaussianBlur(scene, (2 * math.ceil(2 * defocus_px) + 1,) * 2, defocus_px)
    if rng.random() < 0.12:
        reach_px, heading = size_px * rng.uniform(0.025, 0.065), rng.gauss(0, 0.8)
        centre_px = math.ceil(reach_px)
        dx, dy = round(reach_px * math.cos(heading)), round(reach_px * math.sin(heading))
        streak = np.zeros((2 * centre_px + 1,) * 2, np.float32)
        cv2.line(streak, (centre_px - dx, centre_px - dy), (centre_px + dx, centre_px + dy), (1,))
        blurred = cv2.filter2D(blurred, -1, streak / streak.sum())
    return np.asarray(blurred, np.float32)


def _glare(rng: Random, size_px: int) -> Radiance:
    across = np.linspace(0, 1, size_px, dtype=np.float32)
    width = rng.uniform(0.12, 0.5)
    rows, columns = (np.exp(-(((across - rng.random()) / width) ** 2)) for _ in range(2))
    return np.asarray(rng.uniform(60, 220) * np.outer(rows, columns)[..., None], np.float32)


def _exposure(rng: Random) -> NDArray[np.float64]:
    """An affine colour map: gain, white balance, and the veil that a windscreen adds."""
    quantile, between = divmod(rng.random() * (len(_GAIN_QUANTILES) - 1), 1)
    lower, upper = _GAIN_QUANTILES[int(quantile)], _GAIN_QUANTILES[int(quantile) + 1]
    gain = lower * (upper / lower) ** between
    warmth, magenta = rng.gauss(0, 0.1), rng.gauss(0.01, 0.025)
    red, green, blue = math.exp(warmth), math.exp(-magenta), math.exp(-warmth)
    veil = rng.uniform(2, 9) + min(gain, 0.6) * 110 * rng.random() ** 7
    return np.array([[gain * red, 0, 0, veil * red**0.5], [0, gain * green, 0, veil], [0, 0, gain * blue, veil]])


def _sense(rng: Random, light: Radiance) -> NDArray[np.uint8]:
    """Sample through a Bayer filter, whose interpolation gives small signs their colour fringes."""
    light = np.asarray(cv2.copyMakeBorder(light, 2, 2, 2, 2, cv2.BORDER_REFLECT), np.float32)
    mosaic = light[..., 1].copy()
    mosaic[::2, ::2] = light[::2, ::2, 0]
    mosaic[1::2, 1::2] = light[1::2, 1::2, 2]
    start = rng.randrange(_NOISE_SAMPLES)
    noise = np.take(_unit_noise(), np.arange(start, start + mosaic.size), mode="wrap").reshape(mosaic.shape)
    mosaic += noise * rng.uniform(0.3, 1.3) * (0.7 + 0.015 * mosaic)
    raw = np.clip(mosaic + 0.5, 0, 255).astype(np.uint8)
    # OpenCV names a pattern by its second row, so this is its code for RGGB.
    return np.asarray(cv2.cvtColor(raw, cv2.COLOR_BayerBG2RGB)[2:-2, 2:-2], np.uint8)


@cache
def _unit_noise() -> NDArray[np.float32]:
    """Drawn once, because fresh normal deviates would be a large part of a frame's cost."""
    return np.random.default_rng(0).standard_normal(_NOISE_SAMPLES, np.float32)
