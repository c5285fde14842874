"""Whether to build on a pretrained backbone, and on which."""

import logging
import statistics
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import fields

from vedette.data import confusers, datasets
from vedette.errors import InputError
from vedette.export.models import hub
from vedette.training import weights
from vedette.training.loop import Run, as_pixels, best_device
from vedette.training.material import Material
from vedette.training.members import Lessons, fit_member
from vedette.training.networks import Member
from vedette.training.recipe import Recipe

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
_LARGEST_SMALL_SIDE_PX = 96
_FEWEST_FROM_SCRATCH = 1000  # images
_AMPLE_ACCURACY = 0.97


class Choice(NamedTuple):
    published: hub.Published
    is_tentative: bool = False  # small frames may be unlike anything that it was pretrained on


def backbone(recipe: Recipe, data: Path, folder: Path, is_synthetic: bool) -> Choice | None:
    """None for the papers' networks, trained from scratch."""
    own_settings = _settings_for_scratch(recipe)
    if recipe.backbone == "none":
        return None
    if recipe.backbone != "auto":
        if own_settings:
            raise InputError(f"`{own_settings[0]}` is for training from scratch; remove it, or use --backbone none")
        return Choice(_announced(hub.fetch(recipe.backbone), "as asked"))

    count, shapes = datasets.survey(data, ["train"])
    side_px = max(recipe.size) if recipe.size else statistics.median_low(max(shape[:2]) for shape in shapes)
    is_small = side_px <= _LARGEST_SMALL_SIDE_PX
    against = {
        f"the recipe sets `{', '.join(own_settings)}`": bool(own_settings),
        f"the recipe asks for {side_px} px": is_small and bool(recipe.size),
        f"{folder} was begun that way": any((folder / weights.FOLDER_NAME).glob("member-*.safetensors")),
        "measured frames are mixed with synthetic ones": is_synthetic,
        f"there are {count:,} frames of {side_px} px": is_small and count >= _FEWEST_FROM_SCRATCH,
    }
    if reason := next((reason for reason, holds in against.items() if holds), None):
        log.info("training ResNet-18s from scratch, since %s; --backbone NAME builds on a pretrained network", reason)
        return None
    try:
        reason = f"since there are only {count:,} images" if is_small else "since these are photos"
        published = _announced(hub.fetch(DEFAULT_BACKBONE), f"{reason}; --backbone none trains from scratch")
        return Choice(published, is_tentative=is_small)
    except hub.HubUnreachableError as error:
        log.warning("training from scratch, which is far worse on such images, because %s with --backbone", error)
        return None


def scratch_does_better(recipe: Recipe, material: Material, backbone_accuracy: float) -> bool:
    """Whether one member, trained from scratch, gets more of the held-out frames right."""
    if backbone_accuracy >= _AMPLE_ACCURACY:
        return False
    training, held_out, device = material.training, material.calibration, best_device()
    settings = recipe.for_data(training.format, len(training)).members
    assert settings.steps and settings.stem
    odds, made = material.sampling_weights()[: len(training)], confusers.generate(training.frames, 300, recipe.seed)
    arrays = training.frames, training.labels, odds, made, made[:0]
    lessons = Lessons(*(torch.as_tensor(each, device=device) for each in arrays))
    create = partial(Member, training.format.shape[2], len(training.classes), settings.width, settings.stem)
    member = fit_member(Run(recipe.seed, settings.steps, device), create, lessons, settings, recipe.augmentation)
    logits, _, _ = member.cpu()(as_pixels(torch.from_numpy(held_out.frames)))
    accuracy = float((logits.argmax(1).numpy() == held_out.labels).mean())
    is_better = accuracy > backbone_accuracy
    log.info("one ResNet-18 from scratch: %.1f%% right%s", 100 * accuracy, "; training those instead" * is_better)
    return is_better


def _announced(published: hub.Published, reason: str) -> hub.Published:
    megabytes = published.weight_bytes / 1e6
    log.info("building on %s (%.0f MB, licence %s), %s", published.name, megabytes, published.licence, reason)
    return published


def _settings_for_scratch(recipe: Recipe) -> list[str]:
    usual = Recipe()
    names = [
        name
        for name in ("fusion", "calibration_share", "augmentation")
        if getattr(recipe, name) != getattr(usual, name)
    ]
    return names + [
        f"members.{field.name}"
        for field in fields(recipe.members)
        if field.name != "count" and getattr(recipe.members, field.name) != field.default
    ]
