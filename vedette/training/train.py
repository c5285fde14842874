"""`vedette train`: from labelled images to a bundle that is ready to serve."""

import itertools
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vedette.bundle import MANIFEST_NAME, SCOUT, Bundle, writing
from vedette.calibration.calibrate import change_keep
from vedette.errors import InputError
from vedette.export.models.hub import Published
from vedette.training import earlier, from_scratch, material, weights
from vedette.training.from_scratch import Spread
from vedette.training.pretrained import choice
from vedette.training.pretrained import train as pretrained
from vedette.training.pretrained.candidate import best_candidate
from vedette.training.pretrained.trunk import Trunk, trunks
from vedette.training.recipe import Recipe
from vedette.training.trainer import member_name

log = logging.getLogger(__name__)


def train(
    data: Path,
    folder: Path,
    recipe: Recipe | None = None,
    confuser_data: Path | None = None,
    measured: Path | None = None,
    measured_frames: int | None = None,
    old: Bundle | None = None,
    spread: Spread | None = None,
    stated: Container[str] = (),
) -> Bundle:
    """Train, export and calibrate. Run again, it keeps every network that it finished before.

    The `stated` settings hold against those of an earlier bundle, even where they are the defaults.
    """
    recipe = earlier.inherited(recipe or Recipe(), old, folder, stated) if old else recipe or Recipe()
    gather = partial(
        material.gather, data=data, confusers=confuser_data, measured=measured, measured_frames=measured_frames
    )
    if (folder / MANIFEST_NAME).exists() and not any((folder / weights.FOLDER_NAME).rglob("*.safetensors")):
        raise InputError(f"{folder} holds a bundle with no training to resume; choose another --out, or delete it")
    if chosen := choice.backbone(recipe, data, folder, is_synthetic=bool(measured)):
        sized = (
            (trunk, gather(replace(recipe, size=trunk.size), cross_validates=True))
            for trunk in trunks(chosen.published, recipe.size)
        )
        trunk, gathered = next(sized)  # so that bad data is refused before anything is written
        rival = None
        with suppress(InputError):  # too few images to hold any out
            rival = gather(recipe) if chosen.is_tentative else None
        job = partial(
            _train_on_backbone, folder, recipe, chosen.published, (trunk, gathered), sized, rival, old, spread
        )
    else:
        gathered = gather(recipe)
        job = partial(from_scratch.train, folder, recipe, gathered, spread)
    if old:
        earlier.warn_of_lost_classes(old, gathered.training.classes)
    (folder / weights.FOLDER_NAME).mkdir(parents=True, exist_ok=True)
    with writing(folder):
        before = Bundle.open(folder) if (folder / MANIFEST_NAME).exists() else None
        if trained := job(before):
            had_scout = [each for each in (before, old) if each and each.manifest.scout]
            if had_scout and not trained.manifest.scout and recipe.scout.enabled is None:
                log.warning("%s had a scout, which the new bundle lacks; run again with --scout", had_scout[0].folder)
            if before:
                log.warning(
                    "the networks changed, so the thresholds are now from the training data: calibrate again for any"
                    " site, or go back with `vedette calibrate %s --restore %s`",
                    *(folder, before.id),
                )
            return trained
        assert before
        if recipe.keep == before.calibration.keep or (recipe.keep == "auto" and "keep" not in stated):
            log.info("%s is already trained, and keeps its calibration", folder)
            return before
        return change_keep(before, recipe.keep)


def _train_on_backbone(
    folder: Path,
    recipe: Recipe,
    published: Published,
    first: tuple[Trunk, material.Material],
    larger: Iterator[tuple[Trunk, material.Material]],
    rival: material.Material | None,
    old: Bundle | None,
    spread: Spread | None,
    before: Bundle | None,
) -> Bundle | None:
    """None if there is nothing to do. With a `rival`, training from scratch on that takes over if it does better."""
    trunk, gathered = first
    training = gathered.training
    log.info(
        "%d classes: %d images (%d distinct)", len(training.classes), len(training), sum(gathered.distinct_pictures())
    )
    inputs = training.frames, training.labels, training.classes, gathered.confusers, recipe.seed, trunk.fingerprint
    weights.claim(folder, weights.fingerprint(*inputs))
    has_scout = bool(before and before.manifest.scout) if recipe.scout.enabled is None else recipe.scout.enabled
    names = [*map(member_name, range(recipe.members.count)), "trunk", "distance", *[SCOUT] * has_scout]
    if before and earlier.is_made_of(before, names, recipe):
        return None
    has_these_frames = old and old.manifest.frame.shape == training.format.shape
    old = old if old and has_these_frames and earlier.take_features(old, folder, trunk) else None
    layers = old.manifest.backbone.layers if old and old.manifest.backbone else None
    chosen = best_candidate(folder, recipe.seed, itertools.chain([first], larger), layers)
    if rival and choice.scratch_does_better(recipe, rival, chosen.trial.accuracy):
        return from_scratch.train(folder, recipe, rival, spread, before)
    if spread:
        log.warning("on a backbone the members take seconds, so nothing is spread over the cluster")
    return pretrained.train(folder, recipe, published, chosen, old)
