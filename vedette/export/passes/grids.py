"""Where the 256 levels of a tensor lie, and what a layer's weights become on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Channels
from vedette.runtime.backends.base import Int8Style

Floats = NDArray[np.floating]
Kernel = Floats
"""A layer's weights, as [groups, outputs of a group, inputs of a group, taps]."""

SMALLEST_SCALE = 2.0**-14  # the smallest normal FP16, so that a scale survives conversion
# How much of the channels' unevenness moves from the input into the weights (SmoothQuant, Xiao et al. 2023). Chosen on
# training photos. A depthwise filter has a scale of its own, so it takes it all.
_SMOOTHING = {"Conv": 0.5, "MatMul": 0.75, "depthwise": 1.0}
_QUIETEST_SHARE = 0.02  # of the widest channel: one that calibration hardly stirred may yet be used
_MARGIN = 1.2  # among so many channels some would clip, which costs far more than slightly longer steps
_ZERO_POINTS = np.arange(0, 256, 8)[:, None]


class Grid(NamedTuple):
    """A value is (level − zero_point) · steps + offsets. Those two are scalars, or have one entry for each channel."""

    steps: Floats
    zero_point: NDArray[Any]
    offsets: Floats = np.zeros(())


def extremes(measured: tuple[float, float] | Channels) -> tuple[float, float]:
    return (min(measured.lows), max(measured.highs)) if isinstance(measured, Channels) else measured


def uniform(lowest: float, highest: float, style: Int8Style) -> Grid:
    reach = max(-lowest, highest)
    if style.unsigned and lowest >= 0:
        return Grid(np.array(max(reach / 255, SMALLEST_SCALE)), np.array(0, np.uint8))
    zero_point = np.array(128, np.uint8) if style.unsigned else np.array(0, np.int8)
    return Grid(np.array(max(reach / 127, SMALLEST_SCALE)), zero_point)


def of_pixels(channels: Channels, style: Int8Style) -> Grid:
    """Each level is a pixel's own. Rounding pixels again would add more noise than any later layer does."""
    lows = np.array(channels.lows)
    return _shifted(lows, ((channels.highs - lows) / 255).clip(min=1e-12), style)


def _shifted(lows: Floats, steps: Floats, style: Int8Style) -> Grid:
    if style.unsigned:
        return Grid(steps, np.array(0, np.uint8), lows)
    return Grid(steps, np.array(0, np.int8), lows + 128 * steps)


def by_channel(channels: Channels, operator: str, kernels: Sequence[Kernel], style: Int8Style) -> Grid:
    """For the input of these layers. A matrix product pads nothing, so its channels can be shifted as well."""
    means = np.array(channels.means)
    lows, highs = (means + _MARGIN * (np.array(each) - means) for each in (channels.lows, channels.highs))
    lows = lows.clip(min=0) if min(channels.lows) >= 0 else lows
    power = _SMOOTHING["depthwise" if all(kernel.shape[2] == 1 for kernel in kernels) else operator]
    weights = _floored(np.max([np.abs(kernel).max(axis=(1, 3)).ravel() for kernel in kernels], axis=0))
    zero_points: NDArray[Any] = np.zeros(1)
    if operator == "MatMul":
        needed = (highs - lows)[None] / 255
    elif style.unsigned:  # the channels share a zero point, so each of these is tried
        zero_points = _ZERO_POINTS[0 if lows.min() >= 0 else 1 :]
        needed = np.maximum(-lows / np.maximum(zero_points, 1), highs / (255 - zero_points))
    else:
        needed = np.maximum(-lows, highs)[None] / 127
    needed = _floored(needed)
    steps = needed**power / weights ** (1 - power)
    steps *= (needed / steps).max(axis=1, keepdims=True)
    finest = np.log(steps).sum(axis=1).argmin()
    if operator == "MatMul":
        return _shifted((lows + highs) / 2 - 127.5 * steps[finest], steps[finest], style)
    return Grid(steps[finest], np.array(zero_points[finest].item(), np.uint8 if style.unsigned else np.int8))


def rounded_layer(kernel: Kernel, grid: Grid, means: Floats, bias: Floats, limit: int) -> tuple[Kernel, Floats, Floats]:
    """The weights' levels, each output's scale, and a bias with which the mean input gives what it gave in FP32.

    On a grid by channel, the layer reads levels rather than values.
    """

    def applied(weights: Kernel, inputs: Floats) -> Floats:
        return np.einsum("goit,gi->go", weights, inputs.astype(np.float32).reshape(len(kernel), -1)).ravel()

    wanted = bias + applied(kernel, means)
    if grid.steps.ndim:
        kernel = kernel * grid.steps.astype(np.float32).reshape(len(kernel), 1, -1, 1)
        means = (means - grid.offsets) / grid.steps
    # Libraries add the bias in 32-bit integers, in units of the product of the two scales.
    least = (np.abs(wanted) / (1 if grid.steps.ndim else grid.steps) / 2**28).clip(min=1e-20)
    scales = np.maximum(np.abs(kernel).max(axis=(2, 3)).ravel() / limit, least).astype(np.float32)
    levels = np.rint(kernel / scales.reshape(len(kernel), -1, 1, 1))
    return levels, scales, (wanted - scales * applied(levels, means)).astype(np.float32)


def _floored(values: Floats) -> Floats:
    return np.maximum(values, _QUIETEST_SHARE * values.max(axis=-1, keepdims=True) + 1e-12)
