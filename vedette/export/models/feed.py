"""How one model is given a bundle's frames: in which layout, order of channels and range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper

from vedette.errors import InputError
from vedette.export import graphs
from vedette.export.models.settings import Settings
from vedette.export.models.tidy import image_input, sizes_of
from vedette.runtime.backends.base import FrameShape

_CHANNEL_COUNTS = 1, 3
_INTEGER_RANGES = {"int8": (-128, 127), "uint16": (0, 65535)}  # any other integer is a pixel as it is


def declared(model: onnx.ModelProto, layout: str | None) -> tuple[str, dict[str, int]]:
    """The input's axes, as letters of "nchw", and the size that the file gives each, or 0. "f" is a flat image."""
    sizes = sizes_of(image_input(model)) or [0] * 4
    if len(sizes) == 2:
        axes = "nf"
    elif len(sizes) == 3 and layout is None and sizes[0] != 3 and sizes[2] not in _CHANNEL_COUNTS:
        axes = "nhw"
    elif len(sizes) in (3, 4):
        first, last = sizes[-3] in _CHANNEL_COUNTS, sizes[-1] in _CHANNEL_COUNTS
        axes = (layout or ("nhwc" if last and not first else "nchw"))[-len(sizes) :]
    else:
        raise InputError(f"its input has the shape {sizes}; expected images, with 2 to 4 axes")
    return axes, {"c": int(axes == "nhw")} | dict(zip(axes, sizes, strict=True))


@dataclass(frozen=True)
class Feed:
    frame_shape: FrameShape
    axes: str
    batch: int  # 0 if the model takes any
    layout: Literal["nchw", "nhwc"]
    is_bgr: bool
    offset: NDArray[np.float32]  # the model gets (pixels − offset) / divisor, in the order of its own channels
    divisor: NDArray[np.float32]
    description: str

    @classmethod
    def of(cls, model: onnx.ModelProto, frame_shape: FrameShape, settings: Settings) -> "Feed":
        axes, sizes = declared(model, settings.layout)
        wanted = dict(zip("hwcf", (*frame_shape, math.prod(frame_shape)), strict=True))
        if any(sizes.get(axis, 0) not in (0, size) for axis, size in wanted.items()):
            raise InputError(
                f"it takes {axes.upper()} of {[sizes[axis] or 'any' for axis in axes]}, but the bundle's frames have"
                f" height, width and channels {frame_shape}; check --size, --color and --layout"
            )
        kind = helper.tensor_dtype_to_np_dtype(image_input(model).type.tensor_type.elem_type)
        if kind.kind in "iu" and (settings.mean or settings.std):
            raise InputError(f"it takes {kind} pixels, and scales them itself; leave out --mean and --std")
        low, high = settings.range or (_INTEGER_RANGES.get(kind.name, (0, 255)) if kind.kind in "iu" else (0, 1))
        mean, std = settings.mean or (0,), settings.std or (1,)
        if not {len(mean), len(std)} <= {1, frame_shape[2]} or not min(std) > 0 or not np.isfinite([*mean, *std]).all():
            raise InputError(
                f"got mean {list(mean)} and std {list(std)}; expected one number, or one a channel, and std above 0"
            )
        if settings.range is None and max(mean) > high:
            raise InputError(f"got mean {list(mean)} for pixels from 0 to 1; add --range 0,255, or divide by 255")

        color = settings.color or ("gray" if frame_shape[2] == 1 else "rgb")
        layout = settings.layout or ("nhwc" if axes.endswith("hwc") else "nchw")
        assumed = [
            option
            for option, is_open in (
                ("--color", color == "rgb" and not settings.color),
                ("--layout", color != "gray" and not (settings.layout or sizes["c"])),
                ("--range, --mean and --std", not (settings.range or settings.mean or settings.std)),
            )
            if is_open
        ]
        description = f"{color.upper()} as {axes.upper()} {kind}, from {low:g} to {high:g}"
        if settings.mean or settings.std:
            description += f", less {_listed(mean)}, over {_listed(std)}"
        if assumed:
            description += f". If that is not how it was trained, give {'; '.join(assumed)}"
        levels = 255 / (high - low)
        offset, divisor = (
            (levels * np.reshape(each, (-1, 1, 1))).astype(np.float32) for each in (np.subtract(mean, low), std)
        )
        return cls(frame_shape, axes, sizes.get("n", 1), layout, color == "bgr", offset, divisor, description)

    def shape(self, axes: str, batch: int | str) -> list[Any]:
        sizes = dict(zip("nhwcf", (batch, *self.frame_shape, math.prod(self.frame_shape)), strict=True))
        return [sizes[axis] for axis in axes]

    def to_model(self, build: graphs.Builder, pixels: ir.Value) -> ir.Value:
        """From NHWC floats, in RGB from 0 to 255."""
        planes = self._in_order(build, build("Transpose", pixels, perm=[0, 3, 1, 2]))
        images = build("Div", build("Sub", planes, self.offset), self.divisor)
        if self.layout == "nhwc":
            images = build("Transpose", images, perm=[0, 2, 3, 1])
        return images if len(self.axes) == 4 else build("Reshape", images, self.shape(self.axes, -1))

    def to_pixels(self, build: graphs.Builder, images: ir.Value) -> ir.Value:
        """The inverse of `to_model`."""
        if len(self.axes) != 4:
            images = build("Reshape", images, self.shape(self.layout, -1))
        if self.layout == "nhwc":
            images = build("Transpose", images, perm=[0, 3, 1, 2])
        planes = build("Add", build("Mul", images, self.divisor), self.offset)
        return build("Transpose", self._in_order(build, planes), perm=[0, 2, 3, 1])

    def _in_order(self, build: graphs.Builder, planes: ir.Value) -> ir.Value:
        return build("Gather", planes, [2, 1, 0], axis=1) if self.is_bgr else planes


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
