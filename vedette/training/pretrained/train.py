"""`vedette train` on a backbone: from the chosen features to a calibrated bundle."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import UNSET

from vedette.bundle import Bundle, Manifest, TierSpec, store
from vedette.calibration import fitted_frames, held_out
from vedette.calibration.calibrate import calibrate
from vedette.export.models.from_torch import TrunkGraph, to_onnx
from vedette.export.models.hub import Published
from vedette.training import earlier
from vedette.training.pretrained import guards, student
from vedette.training.pretrained.candidate import Candidate, fit_heads
from vedette.training.pretrained.trunk import LAYERS, credit
from vedette.training.recipe import Recipe
from vedette.training.scout.add import with_scout
from vedette.training.trainer import member_name

log = logging.getLogger(__name__)

_UNTAUGHT_FOLDS = 3


def train(folder: Path, recipe: Recipe, published: Published, chosen: Candidate, old: Bundle | None) -> Bundle:
    """With `old`, the trunk is its own, and so are the guards unless the recipe asks for other kinds."""
    material, trunk, training = chosen.material, chosen.features.trunk, chosen.material.training
    log.info("taking its %s layers at %d×%d", chosen.layers, *trunk.size[::-1])
    folds = held_out.folds_of(training, recipe.seed)
    # For new guards and for a scout. What old guards were taught would lack any new class.
    is_lesson = (folds < 0) | (folds >= _UNTAUGHT_FOLDS)
    is_lesson |= ~is_lesson.any()
    if old and earlier.with_guards_of(old, recipe.watchdog) == recipe.watchdog:
        guarding = guards.taken_from(old, folder, training.frames)
    else:
        guarding = guards.train(folder, recipe, material, is_lesson)
    if old and old.manifest.trunk:
        stored_trunk = earlier.copied(old, old.manifest.trunk, folder)
    else:
        log.info("exporting to ONNX")
        trunk.taps_used = LAYERS[chosen.layers]
        stored_trunk = store(folder, "trunk", "onnx", to_onnx(TrunkGraph(trunk), training.frames[:2]))
    inputs, members, scores = fit_heads(chosen, folds, recipe.seed, recipe.members.count)
    stored_distance = store(folder, "distance", "onnx", inputs.graph(chosen.trial.closeness_weight).SerializeToString())
    manifest = Manifest(
        frame=training.format,
        classes=training.classes,
        autoencoder=guarding.graphs.get("autoencoder"),
        reconstruction_error=recipe.watchdog.error,
        gate=guarding.graphs.get("gate"),
        further_tiers=[TierSpec("trunk", [stored_trunk]), TierSpec("distance", [stored_distance], reads="trunk")],
        members_read="distance",
        members=[
            store(folder, member_name(index), "onnx", members.graph(index).SerializeToString())
            for index in range(recipe.members.count)
        ],
        objectosphere=True,
        training_pictures=material.distinct_pictures(),
        lookalike_ranks=(recipe.probes and chosen.trial.lookalike_ranks) or UNSET,
        backbone=credit(published, chosen.layers),
        fitted_frames=fitted_frames.record(folder, training.frames),
        highest_thresholds=guarding.highest_thresholds,
    )
    known, unseen, of_scout = material.calibration, None, None
    if frozen := student.chosen_for(folder, recipe, published, chosen, old):
        manifest, of_scout = frozen.added_to(Bundle(folder, manifest), folds, recipe.seed)
    if scores:
        rows = np.flatnonzero(folds[: len(material.calibration)] >= 0)
        known = training.take(rows)
        unseen = replace(scores, taught_to_guards=guarding.is_taught, of_scout=of_scout).take(rows)
    ranges = old.ranges() if old else None
    bundle = calibrate(Bundle(folder, manifest), known, keep=recipe.keep, held_out=unseen, measured_ranges=ranges)
    if frozen or not recipe.scout.enabled:
        return bundle
    scouted = with_scout(bundle, training.take(is_lesson) if scores else training, recipe.scout, recipe.seed)
    return calibrate(scouted, known, keep=recipe.keep, remeasure=True, held_out=unseen, measured_ranges=bundle.ranges())
