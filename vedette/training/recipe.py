"""The settings of `vedette train`. A recipe file gives any of them, and the rest follow from the data."""

import difflib
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from vedette.errors import InputError
from vedette.images import FrameFormat, ResizeMethod

Stem = Literal["fine", "half", "quarter"]
Count = Annotated[int, msgspec.Meta(ge=1)]
Side = Annotated[int, msgspec.Meta(ge=11, le=2048)]  # SSIM's window is 11 pixels wide
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
OpenShare = Annotated[float, msgspec.Meta(gt=0, lt=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]

_LONGEST_DEFAULT_SIDE_PX = 64


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Augmentation(Settings, frozen=True):
    """The largest change of each kind. Nothing is mirrored, since a mirror image may be another class."""

    rotation_deg: Annotated[float, msgspec.Meta(ge=0, le=180)] = 8.0
    zoom: Share = 0.12  # these four are shares of the frame
    stretch: Share = 0.1
    shift: Share = 0.08
    erase: Share = 0.35
    light: Share = 0.3  # natural logarithm of the gain
    tint: Share = 0.1
    fade: Share = 0.0  # towards grey; off, since classes may differ in colour alone
    blur: Share = 0.4
    noise: Share = 0.04  # standard deviation, as a share of the frame's brightness


class MemberSettings(Settings, frozen=True):
    count: Count = 5
    width: Count = 16  # channels in the first stage; ResNet-18 has 64
    stem: Stem | None = None
    steps: Count | None = None
    batch_size: Annotated[int, msgspec.Meta(ge=8)] = 128
    learning_rate: Positive = 0.03
    radius: Positive = 50.0  # Objectosphere's ξ
    magnitude_weight: Positive = 3e-5  # Objectosphere's λ
    lookalikes: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.16  # the share of a batch that is made look-alikes
    unknown_class: bool = False  # confusers are an (N+1)th class


class WatchdogSettings(Settings, frozen=True):
    autoencoder: bool = True
    gate: bool = True
    error: Literal["ssim", "rmse"] = "ssim"
    width: Count = 16
    latents: Count = 24
    steps: Count | None = None


class ScoutSettings(Settings, frozen=True):
    enabled: bool | None = None  # by default, from scratch, and on a backbone where it pays
    guards: bool = True  # the decoder and the gate share its trunk
    student: str = "auto"  # on a backbone: or "none", a hub name or a folder
    width: Count = 32
    steps: Count | None = None


class Recipe(Settings, frozen=True):
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    backbone: str = "auto"  # or "none", a hub name or a folder
    size: tuple[Side, Side] | None = None  # height, width
    color: Literal["rgb", "gray"] | None = None
    resize: ResizeMethod = "fast"
    classes: list[str] | None = None  # by default, all but the confuser classes
    confuser_classes: list[str] = []
    keep: OpenShare | Literal["auto"] = "auto"
    probes: bool = True
    calibration_share: OpenShare | None = None
    fusion: Literal["average", "weighted"] = "average"
    members: MemberSettings = MemberSettings()
    watchdog: WatchdogSettings = WatchdogSettings()
    scout: ScoutSettings = ScoutSettings()
    augmentation: Augmentation = Augmentation()

    @property
    def is_symbiotic(self) -> bool:
        """The papers' variants, with one guard or with RMSE, stay separate tiers."""
        has_both = self.watchdog.autoencoder and self.watchdog.gate and self.watchdog.error == "ssim"
        return self.scout.enabled is not False and self.scout.guards and has_both

    @property
    def separate_guards(self) -> WatchdogSettings:
        return (
            msgspec.structs.replace(self.watchdog, autoencoder=False, gate=False)
            if self.is_symbiotic
            else self.watchdog
        )

    def frame_format(self, shapes: Sequence[tuple[int, ...]]) -> FrameFormat:
        """By default the images' own size, shrunk to at most 64 pixels, and in colour if any of them is."""
        typical = [statistics.median_low(shape[axis] for shape in shapes) for axis in (0, 1)]
        scale = min(1, _LONGEST_DEFAULT_SIDE_PX / max(typical))
        exact = scale == 1 and min(typical) >= 11 and len({shape[:2] for shape in shapes}) == 1
        height, width = self.size or (
            typical if exact else [max(16, 8 * int(side * scale / 8 + 0.5)) for side in typical]
        )
        color = self.color or ("rgb" if any(shape[2] == 3 for shape in shapes) else "gray")
        return FrameFormat(height, width, color, self.resize)

    def for_data(self, frame_format: FrameFormat, frames: int) -> "Recipe":
        """With the stem and the steps filled in."""
        side_px = math.sqrt(frame_format.height * frame_format.width)
        stem = self.members.stem or ("fine" if side_px <= 20 else "half" if side_px <= 44 else "quarter")
        steps = min(6000, max(100, round(12 * math.sqrt(frames))))
        members = msgspec.structs.replace(self.members, stem=stem, steps=self.members.steps or steps)
        watchdog = msgspec.structs.replace(self.watchdog, steps=self.watchdog.steps or members.steps)
        scout = msgspec.structs.replace(self.scout, steps=self.scout.steps or 3 * (self.members.steps or steps))
        return msgspec.structs.replace(self, members=members, watchdog=watchdog, scout=scout)


def read(path: Path) -> tuple[Recipe, set[str]]:
    """With the settings that it states, such as `members.count`, though they may equal the defaults."""
    try:
        table = msgspec.toml.decode(path.read_text("utf-8-sig"))
        _refuse_unknown_keys(table, Recipe)
        nested = {f"{name}.{key}" for name, value in table.items() if isinstance(value, dict) for key in value}
        return msgspec.convert(table, Recipe), nested | {name for name, value in table.items() if value}
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which TOML requires; save it as UTF-8") from None
    except (msgspec.DecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _refuse_unknown_keys(table: dict[str, Any], settings: type[Settings], prefix: str = "") -> None:
    fields = {field.name: field for field in msgspec.structs.fields(settings)}
    for key, value in table.items():
        if key not in fields:
            nearest = difflib.get_close_matches(key, fields, 1, cutoff=0)[0]
            raise InputError(f"there is no setting `{prefix}{key}`; the nearest is `{prefix}{nearest}`")
        if isinstance(value, dict) and isinstance(fields[key].default, Settings):
            _refuse_unknown_keys(value, type(fields[key].default), f"{key}.")
