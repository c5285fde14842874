"""`vedette train` on a backbone: choose the size and the layers, fit the distance and the heads, and calibrate."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from msgspec import UNSET
from numpy.typing import NDArray

from vedette.bundle import Backbone, Bundle, Manifest, TierSpec, store
from vedette.calibration import fitted_frames, held_out
from vedette.calibration.calibrate import calibrate
from vedette.calibration.held_out import FOLDS, HeldOut
from vedette.data import confusers, faults
from vedette.errors import InputError
from vedette.export.models.from_torch import TrunkGraph, to_onnx
from vedette.export.models.hub import Published
from vedette.runtime.cascade.fusion import Votes
from vedette.training import earlier
from vedette.training.material import Material
from vedette.training.pretrained import guards, heads, trial
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, Trunk
from vedette.training.recipe import Recipe
from vedette.training.scout.add import with_scout
from vedette.training.trainer import member_name

log = logging.getLogger(__name__)

_TRIAL_FRAMES, _TRIAL_FRAMES_PER_CLASS = 800, 10
# In a trial's errors. Below the first, no larger input is tried; one must gain the second, and other layers the third.
_GOOD_ENOUGH, _GAIN_FROM_SIZE, _GAIN_FROM_LAYERS = 0.05, 0.01, 0.003
_GENERATED, _BROKEN = 80, 40
_UNTAUGHT_FOLDS = 3


@dataclass(frozen=True)
class Candidate:
    """One size of input and one choice of layers."""

    material: Material
    features: FeatureStore
    layers: str
    trial: trial.Trial


def best_candidate(
    folder: Path, seed: int, sized: Iterable[tuple[Trunk, Material]], only_layers: str | None
) -> Candidate:
    """A larger input is slower to serve, so it has to show a clear gain."""
    best = None
    for trunk, material in sized:
        features, sample = FeatureStore(folder, trunk), material.training
        if len(sample) > (most := max(_TRIAL_FRAMES, _TRIAL_FRAMES_PER_CLASS * len(sample.classes))):
            sample, _ = sample.split(1 - most / len(sample), seed)
        folds = held_out.folds_of(sample, seed)
        if (folds < 0).all():
            raise InputError("each class has one distinct picture; expected at least two, and better ten or more")
        at_size = None
        for layers, taps in LAYERS.items():
            if only_layers in (None, layers) and any(trunk.tap_sizes[tap] for tap in taps):
                tried = trial.of(features.of(sample.frames, taps), sample.labels, folds, seed)
                log.info("at %d×%d, its %s layers: %s", *trunk.size[::-1], layers, tried)
                if not at_size or tried.errors < at_size.trial.errors - _GAIN_FROM_LAYERS:
                    at_size = Candidate(material, features, layers, tried)
        assert at_size
        if not best or at_size.trial.errors < best.trial.errors - _GAIN_FROM_SIZE:
            best = at_size
        if best.trial.errors < _GOOD_ENOUGH:
            break
    assert best
    return best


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
    if old:
        (graph,) = next(tier.graphs for tier in old.manifest.tiers if tier.kind == "trunk")
        stored_trunk = earlier.copied(old, graph, folder)
    else:
        log.info("exporting to ONNX")
        trunk.taps_used = LAYERS[chosen.layers]
        stored_trunk = store(folder, "trunk", "onnx", to_onnx(TrunkGraph(trunk), training.frames[:2]))
    inputs, members, scores = _fit(chosen, folds, recipe)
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
        backbone=Backbone(_public_name(published), published.licence, chosen.layers),
        fitted_frames=fitted_frames.record(folder, training.frames),
        highest_thresholds=guarding.highest_thresholds,
    )
    known, unseen = material.calibration, None
    if scores:
        rows = np.flatnonzero(folds[: len(material.calibration)] >= 0)
        known = training.take(rows)
        unseen = HeldOut(scores.fitted[rows], scores.unseen[rows], scores.sensitivity[rows], guarding.is_taught[rows])
    ranges = old.ranges() if old else None
    bundle = calibrate(Bundle(folder, manifest), known, keep=recipe.keep, held_out=unseen, measured_ranges=ranges)
    if not recipe.scout.enabled:
        return bundle
    scouted = with_scout(bundle, training.take(is_lesson) if scores else training, recipe.scout, recipe.seed)
    return calibrate(scouted, known, keep=recipe.keep, remeasure=True, held_out=unseen, measured_ranges=bundle.ranges())


def _fit(
    chosen: Candidate, folds: NDArray[np.int64], recipe: Recipe
) -> tuple[heads.Inputs, heads.Heads, HeldOut | None]:
    """An ensemble for each fold if it is cross-validated, and last the one that serves."""
    material, labels, frames = chosen.material, chosen.material.training.labels, chosen.material.training.frames
    made = confusers.generate(frames, _GENERATED, recipe.seed + 1), faults.make(frames, _BROKEN, recipe.seed + 3)
    known, unknown = (
        chosen.features.of(each, LAYERS[chosen.layers])
        for each in (frames, np.concatenate([*made, material.confusers]))
    )
    left_out = np.arange(FOLDS + 1) if material.is_cross_validated else np.array([FOLDS])
    distances = held_out.distances(known, labels, folds, left_out)
    inputs = heads.Inputs.for_each(distances, known, unknown)
    tables = np.stack([each.of(np.concatenate([known, unknown])) for each in inputs])
    weights = material.sampling_weights()[: len(known)] * (folds != left_out[:, None])
    members = heads.fit(recipe.seed, recipe.members.count, tables, labels, weights)
    if not material.is_cross_validated:
        return inputs[-1], members, None

    logits, embedded = members(torch.from_numpy(tables[:, None, : len(known)]))
    fitted, unseen, sensitivity = held_out.closeness_columns(distances, known, folds)[:, :, None]

    def votes(ensembles: NDArray[np.int64] | int, closeness: NDArray[np.float32]) -> Votes:
        rows, closeness = np.arange(len(known)), np.float32(chosen.trial.closeness_weight) * closeness
        return Votes(logits.numpy()[ensembles, :, rows], embedded.norm(dim=3).numpy()[ensembles, :, rows], closeness)

    return inputs[-1], members, HeldOut(votes(-1, fitted), votes(folds, unseen), sensitivity)


def _public_name(published: Published) -> str:
    """A bundle travels, so it does not hold the path of a folder."""
    return published.folder.name if Path(published.name).is_dir() else published.name
