"""The SSIM convention (Wang et al. 2004), shared by the CPU kernel, the CUDA kernel and the training loss."""

import math

from vedette.errors import InputError

RADIUS = 5
SIZE = 2 * RADIUS + 1
SIGMA = 1.5

_BELL = [math.exp(-0.5 * (offset / SIGMA) ** 2) for offset in range(-RADIUS, RADIUS + 1)]
WINDOW = tuple(height / math.fsum(_BELL) for height in _BELL)  # one axis of the separable window

# For pixels from 0 to 255.
C1 = (0.01 * 255) ** 2
C2 = (0.03 * 255) ** 2


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise InputError unless this is the shape of a batch that the kernels can score."""
    if len(shape) != 4 or shape[3] not in (1, 3):
        raise InputError(f"SSIM got shape {shape}; expected (frames, height, width, channels) with 1 or 3 channels")
    if min(shape[1:3]) < SIZE:
        raise InputError(f"SSIM got frames {shape[1]} high and {shape[2]} wide; expected at least {SIZE} each way")
