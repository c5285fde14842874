"""Adding a scout to a calibrated bundle of any kind, from frames that need no labels."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace
from torch import nn

from vedette.bundle import ENSEMBLE_CHECKS, SCOUT, Bundle, Manifest, writing
from vedette.calibration import fitted_frames, scout_rule
from vedette.calibration.calibrate import calibrate
from vedette.data import copies, datasets
from vedette.data.datasets import Dataset
from vedette.engines import build
from vedette.errors import InputError
from vedette.training.pretrained import student
from vedette.training.pretrained.trunk import trunks
from vedette.training.recipe import Augmentation, ScoutSettings
from vedette.training.scout import scratch
from vedette.training.scout.networks import Scout
from vedette.training.scout.teach import Course

log = logging.getLogger(__name__)

_STUDENT_SIDE_PX = 112
_STEPS = 800
_FROZEN_SHARE = 0.3  # of its layers: the first are general, and the dearest to train
_PHOTO_LIMITS = Augmentation(rotation_deg=20, zoom=0.25, stretch=0.12, shift=0.12, blur=0.3)
_FEWEST_FRAMES = 20


def add_scout(folder: Path, data: Path, known_data: Path, unknown_data: Path | None, settings: ScoutSettings) -> Bundle:
    """Teach one on `data`, and calibrate again on `known_data` with the bundle's own keep and exit budget."""
    Bundle.open(folder)  # or the lock would be made in a folder that is no bundle
    with writing(folder):
        bundle = Bundle.open(folder)
        manifest, found = bundle.manifest, bundle.calibration
        if manifest.is_symbiotic:
            raise InputError(f"{folder} has a scout already, which holds its guards; `vedette train` makes another")
        known = datasets.load(known_data, manifest.frame, ["val"])
        if manifest.training_pictures or not len(known.only(manifest.classes)):  # or its distance is fitted anew
            known = _not_trained_on(known, bundle)
        if len(known) < scout_rule.FEWEST_FRAMES:
            raise InputError(f"got {len(known)} known frames; trying a scout takes at least {scout_rule.FEWEST_FRAMES}")
        unknown = datasets.load(unknown_data, manifest.frame).frames if unknown_data else None
        taught = _apart_from(datasets.load(data, manifest.frame, ["train"]), known)
        if not (manifest.training_pictures or manifest.fitted_frames) and len(known.only(manifest.classes)):
            bundle = calibrate(bundle, known, unknown, found.keep)  # so that it learns the distance that will serve
        scouted = with_scout(bundle, taught, settings, seed=0)
        return calibrate(scouted, known, unknown, found.keep, exit_budget=found.exit_budget or None, remeasure=True)


def with_scout(bundle: Bundle, taught: Dataset, settings: ScoutSettings, seed: int) -> Bundle:
    """It still has to be calibrated, with `remeasure`. It comes before any trunk, and replaces any earlier scout."""
    manifest = bundle.manifest
    if len(taught) < _FEWEST_FRAMES:
        raise InputError(
            f"there are {len(taught)} frames to teach a scout on, beside those to try it on; expected at least"
            f" {_FEWEST_FRAMES}, and better some hundreds"
        )
    course = _course(manifest, settings)
    last_check = ENSEMBLE_CHECKS.index(list(bundle.calibration.thresholds)[-1])
    with build.load(bundle.folder) as teacher:
        labelled = dataclasses.replace(taught, labels=teacher.score(taught.frames)[0].labels, classes=manifest.classes)
        network = course.taught(teacher, labelled, taught.frames[:0], seed, last_check)
    tiers = [course.tier(bundle, SCOUT, network, taught.frames)]
    tiers += [tier for tier in manifest.further_tiers or () if tier.kind != SCOUT]
    record = fitted_frames.record(bundle.folder, taught.frames, "taught")
    return Bundle(
        bundle.folder,
        replace(manifest, further_tiers=tiers, scout_frames=record, student=UNSET, scout_lookalike_ranks=UNSET),
    )


def _course(manifest: Manifest, settings: ScoutSettings) -> Course:
    sides = manifest.frame.shape[:2]
    if settings.student == "none" or (settings.student == "auto" and max(sides) <= scratch.LONGEST_SIDE_PX):
        return scratch.course(manifest, settings, Augmentation())
    published = student.fetch(settings)
    log.info("the scout builds on %s (licence %s)", published.name, published.licence)
    scale = min(1, _STUDENT_SIDE_PX / np.sqrt(np.prod(sides)))
    trunk = next(trunks(published, (round(scale * sides[0]), round(scale * sides[1]))))
    parameters, features = list(trunk.parameters()), sum(trunk.tap_sizes)
    for parameter in parameters[round(_FROZEN_SHARE * len(parameters)) :]:
        parameter.requires_grad_()

    def create() -> Scout:
        as_maps = nn.Unflatten(1, (features, 1, 1))
        return Scout(nn.Sequential(trunk, nn.BatchNorm1d(features), as_maps), features, len(manifest.classes))

    return Course(create, trunk.size, _PHOTO_LIMITS, settings.steps or _STEPS, 48, 0.008, passes=4, is_pretrained=True)


def _not_trained_on(known: Dataset, bundle: Bundle) -> Dataset:
    try:
        return fitted_frames.left_out_of(known, bundle)
    except InputError:
        raise InputError(
            f"{bundle.folder} was trained on the --known frames; give new ones, or `vedette train` again with --scout"
        ) from None


def _apart_from(data: Dataset, known: Dataset) -> Dataset:
    """Without the pictures that it will be tried on, or near copies of them."""
    unsorted = [dataclasses.replace(each, labels=np.zeros_like(each.labels), classes=[""]) for each in (data, known)]
    groups = copies.grouped(unsorted[0].joined(unsorted[1])).groups
    is_apart = ~np.isin(groups[: len(data)], groups[len(data) :])
    if not is_apart.all():
        log.info("leaving out the %d frames that --known shows too", (~is_apart).sum())
    return data.take(is_apart)
