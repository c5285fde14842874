"""`vedette train` with no backbone: the papers' networks and a scout, trained, exported and calibrated."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
import torch
from msgspec import UNSET
from msgspec.structs import replace

from vedette.bundle import Bundle, Manifest, StoredFile, store, store_arrays
from vedette.calibration import fitted_frames
from vedette.calibration.calibrate import calibrate
from vedette.data import confusers
from vedette.export.models.from_torch import AutoencoderGraph, GateGraph, MemberGraph, to_onnx
from vedette.progress import progress
from vedette.training import earlier, material, probes, weighted_fusion
from vedette.training.loop import Run, as_pixels
from vedette.training.networks import Member
from vedette.training.recipe import Recipe
from vedette.training.scout import scratch as scout
from vedette.training.trainer import Trainer, member_name

log = logging.getLogger(__name__)

Spread = Callable[[Trainer], None]
"""Trains some of the unfinished networks on other machines, and saves their checkpoints."""

_EXPORT_CHECK_FRAMES = 16
_HIGHEST_GATE_THRESHOLD = 0.5  # known frames crowd near 1, where their order says nothing of what is unknown


def train(
    folder: Path, recipe: Recipe, gathered: material.Material, spread: Spread | None, before: Bundle | None
) -> Bundle | None:
    """None if there is nothing to do."""
    training = gathered.training
    recipe = recipe.for_data(training.format, len(training))
    if before and not before.manifest.scout and recipe.scout.enabled is None:  # adding one would undo its calibration
        recipe = replace(recipe, scout=replace(recipe.scout, enabled=False))
    trainer = Trainer(folder, replace(recipe, watchdog=recipe.separate_guards), gathered)
    log.info(
        "%d classes at %d×%d %s: %d frames to train on (%d distinct), %d confusers, %d to calibrate on;"
        " %d of %d networks to train",
        *(len(training.classes), training.format.width, training.format.height, training.format.color, len(training)),
        *(sum(gathered.distinct_pictures()), len(gathered.confusers), len(gathered.calibration)),
        *(len(trainer.unfinished), len(trainer.checkpoints)),
    )
    names = [member_name(index) for index in range(recipe.members.count)]
    scouts = [scout.checkpoint(folder, recipe).name] if recipe.scout.enabled is not False else []
    if before and not trainer.unfinished and earlier.is_made_of(before, [*names, *scouts], trainer.recipe):
        return None

    if spread:
        spread(trainer)
    networks = {name: network.cpu() for name, network in trainer.networks().items()}
    trained_probes = [(cast(Member, networks.pop(name)), left_out) for name, left_out in trainer.left_out.items()]

    sample = training.frames[np.linspace(0, len(training) - 1, _EXPORT_CHECK_FRAMES).astype(int)]
    graphs = {}
    with progress("exporting to ONNX", len(networks)) as advance:
        for name, network in networks.items():
            wrapper = {"autoencoder": AutoencoderGraph, "gate": GateGraph}.get(name, MemberGraph)
            graphs[name] = store(folder, name, "onnx", to_onnx(wrapper(network), sample))
            advance(1)

    members = [cast(Member, networks[name]) for name in names]
    manifest = Manifest(
        frame=training.format,
        classes=training.classes,
        autoencoder=graphs.get("autoencoder"),
        reconstruction_error=recipe.watchdog.error,
        gate=graphs.get("gate"),
        members=[graphs[name] for name in names],
        objectosphere=True,
        fusion=_fit_fusion(folder, members, gathered, recipe.seed),
        training_pictures=gathered.distinct_pictures(),
        lookalike_ranks=probes.lookalike_ranks(trained_probes, members, training, gathered.calibration) or UNSET,
        fitted_frames=fitted_frames.record(folder, training.frames),
        highest_thresholds={"gate": _HIGHEST_GATE_THRESHOLD} if recipe.watchdog.gate else UNSET,
    )
    if scouts:
        manifest = scout.with_scout(Bundle(folder, manifest), gathered, recipe)
    return calibrate(Bundle(folder, manifest), gathered.calibration, keep=recipe.keep)


def _fit_fusion(folder: Path, members: list[Member], gathered: material.Material, seed: int) -> StoredFile | None:
    known = gathered.fusion
    if known is None:
        return None
    count = len(known) // 8 + 1
    in_library = np.random.default_rng(seed).permutation(gathered.confusers)[:count]
    frames = torch.from_numpy(np.concatenate([known.frames, in_library, confusers.generate(known.frames, count, seed)]))
    labels = torch.tensor([*known.labels.tolist(), *[-1] * (len(frames) - len(known))])
    logits = torch.stack(
        [torch.cat([member(as_pixels(part))[0] for part in frames.split(128)]) for member in members], 1
    )
    arrays = weighted_fusion.fit(Run(seed, weighted_fusion.STEPS, torch.device("cpu")), logits, labels)
    return store_arrays(folder, "fusion", **arrays)
