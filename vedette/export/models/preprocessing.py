"""How a published model expects a photo to be prepared, read from its library's own settings."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from vedette.errors import InputError
from vedette.images import Framing

_TIMM_FITS: dict[str, Framing] = {"center": "crop", "squash": "stretch", "border": "letterbox"}


@dataclass(frozen=True)
class Preprocessing:
    """The model gets (pixels / 255 − mean) / std, with `mean` and `std` in the order of its own channels."""

    height: int
    width: int
    color: Literal["rgb", "bgr", "gray"]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    """The name of Pillow's filter, such as bilinear or bicubic."""
    fit: Framing
    crop_share: float
    """The photo is fitted to height / crop_share by width / crop_share, and the middle of that is kept."""


def of_timm(settings: dict[str, Any]) -> Preprocessing:
    from timm.data import resolve_data_config

    resolved = resolve_data_config(pretrained_cfg=settings)
    channels, height, width = resolved["input_size"]
    return Preprocessing(
        height,
        width,
        "gray" if channels == 1 else "rgb",
        tuple(resolved["mean"]),
        tuple(resolved["std"]),
        resolved["interpolation"],
        _TIMM_FITS[resolved["crop_mode"]],
        resolved["crop_pct"],
    )


def of_processor(processor: Any) -> Preprocessing:
    """Each of transformers' image processors reads its settings in its own way, so this watches what it does."""

    def prepared(pixels: Any) -> Any:
        return processor(Image.fromarray(pixels.astype(np.uint8)), return_tensors="pt")["pixel_values"][0].numpy()

    flat_colors = (np.full((64, 64, 3), color) for color in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    black, white, red = (np.median(prepared(pixels), (1, 2)).astype(float) for pixels in flat_colors)
    mean, std = -black / (white - black), 1 / (white - black)
    is_bgr = bool(red[0] == black[0])

    def kept_span(height: int, width: int) -> tuple[Any, float, float]:
        """The shape that comes out, and the shares of the height and of the width that it shows."""
        rows, columns = np.mgrid[:height, :width] + 0.5
        dither = np.random.default_rng(0).uniform(0, 15, (height, width, 1))  # or rounding would bend the ramps
        ramps = prepared(np.dstack([rows / height, columns / width, rows / height]) * 240 + dither) * 255 / 240
        profiles = ramps[0].mean(1) * std[0], ramps[1].mean(0) * std[1]
        down, across = (np.polyfit(np.arange(len(each)) / len(each), each, 1)[0] for each in profiles)
        return ramps.shape[1:], down, across

    (size, share, _), (wide_size, _, wide_share) = kept_span(600, 600), kept_span(600, 1200)
    if size != wide_size:
        raise InputError("its image processor gives each photo a size of its own; expected one size for all")
    return Preprocessing(
        size[0],
        size[1],
        "bgr" if is_bgr else "rgb",
        tuple(mean.round(6).tolist()),
        tuple(std.round(6).tolist()),
        Image.Resampling(processor.resample).name.lower(),
        "crop" if wide_share < 0.75 * share else "stretch",
        size[0] / round(size[0] / share),
    )
