"""Signs seen head on, drawn once and cached at the sizes that scenes need."""

from functools import cache
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.data.signs.catalogue import DRAWINGS
from vedette.data.signs.pen import Pen
from vedette.data.signs.plates import Make

MAKE_COUNT = 12
_SIZES_PX = (24, 32, 44, 60, 84, 128)


def face(name: str, make_index: int, at_least_px: float) -> NDArray[np.uint8]:
    """The sign as premultiplied RGBA, small enough to be warped to `at_least_px` without aliasing.

    Make 0 is the standard drawing. The array is shared, and so read-only.
    """
    sizes = _at_every_size(name, make_index)
    return next((image for image in sizes if len(image) >= at_least_px), sizes[-1])


def _make(name: str, make_index: int) -> Make:
    if make_index == 0:
        return Make()
    rng = Random(f"{name} {make_index}")
    return Make(
        boldness=rng.uniform(0.78, 1.12),
        border=rng.uniform(0.85, 1.12),
        symbol_scale=rng.uniform(0.93, 1.05),
        narrowing=rng.uniform(0.9, 1.08),
        mounting_deg=rng.gauss(0, 6) if make_index % 2 else 10.0 * make_index,
        before_1992=make_index % 4 == 3,
    )


@cache
def _at_every_size(name: str, make_index: int) -> list[NDArray[np.uint8]]:
    make = _make(name, make_index)
    pen = Pen.on_blank_canvas(make.boldness)
    DRAWINGS[name](pen, make)
    largest = cv2.resize(pen.canvas, (_SIZES_PX[-1],) * 2, interpolation=cv2.INTER_AREA)
    sizes = [np.asarray(cv2.resize(largest, (px, px), interpolation=cv2.INTER_AREA), np.uint8) for px in _SIZES_PX]
    for image in sizes:
        image.setflags(write=False)
    return sizes
