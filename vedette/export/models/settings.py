"""How a model's photos are prepared, as far as the user, the model's file or its publisher says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from vedette.images import Framing, ResizeMethod


@dataclass(frozen=True)
class Settings:
    """None is what nobody said. Pixels are brought to `range`, and then become (pixels − mean) / std."""

    size: tuple[int, int] | None = None  # height, width
    resize: ResizeMethod | None = None
    fit: Framing | None = None
    crop_share: float | None = None
    color: Literal["rgb", "bgr", "gray"] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    range: tuple[float, float] | None = None
    mean: Sequence[float] | None = None  # in the order of the model's own channels
    std: Sequence[float] | None = None

    def over(self, stated: "Settings") -> "Settings":
        """These, and `stated` where they are silent. A crop share goes with its fit, and a range with its scaling."""
        if self.fit not in (None, stated.fit):
            stated = replace(stated, crop_share=None)
        if self.mean or self.std:
            stated = replace(stated, range=None)
        return replace(stated, **{name: value for name, value in vars(self).items() if value is not None})
