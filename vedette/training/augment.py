"""Random changes of pose, light and sharpness, applied to a whole batch at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vedette.export.passes.rewrites import area_weights
from vedette.training.recipe import Augmentation


@torch.autocast("cpu", enabled=False)
@torch.autocast("cuda", enabled=False)
def augment(frames: Tensor, limits: Augmentation, rng: torch.Generator) -> Tensor:
    """uint8 NHWC in; NCHW floats from 0 to 255 out."""
    pixels = frames.permute(0, 3, 1, 2).contiguous().float()
    count, channels, height, width = pixels.shape

    def spread(limit: float, *shape: int) -> Tensor:
        return (2 * torch.rand(count, *shape, generator=rng, device=frames.device) - 1) * limit

    def sometimes(share: float) -> Tensor:
        """A strength from 0 to 1 for that share of the frames, and 0 for the others."""
        return ((spread(0.5, 1, 1, 1) + share - 0.5) / share).clamp(min=0)

    rows = torch.linspace(-1 + 1 / height, 1 - 1 / height, height, device=frames.device)[:, None]
    columns = torch.linspace(-1 + 1 / width, 1 - 1 / width, width, device=frames.device)

    angle = spread(math.radians(limits.rotation_deg))
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(count, 2, 2)
    linear = turn * spread(limits.zoom, 1, 1).exp() + spread(limits.stretch, 2, 2)
    places = torch.stack(torch.broadcast_tensors(columns, rows), 2).view(1, -1, 2) @ linear + spread(
        2 * limits.shift, 1, 2
    )
    pixels = functional.grid_sample(pixels, places.view(count, height, width, 2), "bilinear", "border", False)

    if limits.blur:
        for axis in (2, 3):
            pixels = torch.lerp(pixels, _smear(pixels, axis), limits.blur * sometimes(0.4))

    if limits.fade and channels == 3:
        pixels = torch.lerp(pixels, pixels.mean(1, keepdim=True), limits.fade * (1.5 * sometimes(0.3)).clamp(max=1))

    shading = spread(limits.light / 2, 1, 1, 1) * rows + spread(limits.light / 2, 1, 1, 1) * columns
    gain = spread(limits.light, 1, 1, 1) + spread(limits.tint, channels, 1, 1)
    gamma = spread(limits.light / 2, 1, 1, 1).exp()
    pixels = (((pixels + 1) / 256).log_() * gamma + gain + shading).exp_() * 256 - 1

    brightness = pixels.mean((1, 2, 3), keepdim=True)
    grain = spread(math.sqrt(3), 1, height, width)
    pixels = torch.addcmul(pixels, grain, limits.noise * sometimes(0.5) * brightness)

    if limits.erase:
        reach = limits.erase * (sometimes(0.3) > 0) * (0.7 + spread(0.3, 2, 1, 1))
        centre = spread(1, 2, 1, 1)
        inside = ((rows - centre[:, :1]).abs() < reach[:, :1]) & ((columns - centre[:, 1:]).abs() < reach[:, 1:])
        pixels = torch.where(inside, brightness * spread(1, 1, 1, 1).exp(), pixels)
    return pixels.clamp_(0, 255).round_().contiguous(memory_format=torch.channels_last)


def _smear(pixels: Tensor, axis: int) -> Tensor:
    """A five-pixel box blur along one axis."""
    size = pixels.shape[axis]
    positions = torch.arange(size, device=pixels.device)
    box = ((positions[:, None] - positions).abs() <= 2).float()
    box /= box.sum(1, keepdim=True)
    return box @ pixels if axis == 2 else pixels @ box.T


def shrunk(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """By area and to whole levels, as an engine shrinks the frames for a graph of that size."""
    if pixels.shape[2:] == size:
        return pixels
    sides = zip(pixels.shape[2:], size, strict=True)
    down, across = (torch.from_numpy(area_weights(old, new)).to(pixels.device) for old, new in sides)
    return (down @ pixels @ across.T + 0.5).floor()
