"""`vedette train`: from labelled images to a bundle that is ready to serve."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from msgspec import UNSET
from msgspec.structs import replace

from vedette.bundle import MANIFEST_NAME, SCOUT, Bundle, Manifest, StoredFile, store, store_arrays, writing
from vedette.calibration import fitted_frames
from vedette.calibration.calibrate import calibrate, change_keep
from vedette.data import confusers
from vedette.errors import InputError
from vedette.export.models.from_torch import AutoencoderGraph, GateGraph, MemberGraph, to_onnx
from vedette.export.models.hub import Published
from vedette.progress import progress
from vedette.training import earlier, material, probes, weighted_fusion, weights
from vedette.training.loop import Run, as_pixels
from vedette.training.networks import Member
from vedette.training.pretrained import choice
from vedette.training.pretrained import train as pretrained
from vedette.training.pretrained.trunk import Trunk, trunks
from vedette.training.recipe import Recipe
from vedette.training.scout import scratch as scout
from vedette.training.trainer import Trainer, member_name

log = logging.getLogger(__name__)

Spread = Callable[[Trainer], None]
"""Trains some of the unfinished networks on other machines, and saves their checkpoints."""

_EXPORT_CHECK_FRAMES = 16
_HIGHEST_GATE_THRESHOLD = 0.5  # known frames crowd near 1, where their order says nothing of what is unknown


def train(
    data: Path,
    folder: Path,
    recipe: Recipe | None = None,
    confuser_data: Path | None = None,
    measured: Path | None = None,
    measured_frames: int | None = None,
    old: Bundle | None = None,
    spread: Spread | None = None,
) -> Bundle:
    """Train, export and calibrate. Run again, it keeps every network that it finished before."""
    recipe = earlier.inherited(recipe or Recipe(), old, folder) if old else recipe or Recipe()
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
        job = partial(_train, folder, recipe, gathered, spread)
    if old:
        earlier.warn_of_lost_classes(old, gathered.training.classes)
    (folder / weights.FOLDER_NAME).mkdir(parents=True, exist_ok=True)
    with writing(folder):
        before = Bundle.open(folder) if (folder / MANIFEST_NAME).exists() else None
        if trained := job(before):
            if before:
                log.warning(
                    "the networks changed, so the thresholds are now from the training data: calibrate again for any"
                    " site, or go back with `vedette calibrate %s --restore %s`",
                    *(folder, before.id),
                )
            return trained
        assert before
        if recipe.keep in ("auto", before.calibration.keep):
            log.info("%s is already trained, and keeps its calibration", folder)
            return before
        return change_keep(before, recipe.keep)


def _train_on_backbone(
    folder: Path,
    recipe: Recipe,
    published: Published,
    first: tuple[Trunk, material.Material],
    larger: Iterator[tuple[Trunk, material.Material]],
    from_scratch: material.Material | None,
    old: Bundle | None,
    spread: Spread | None,
    before: Bundle | None,
) -> Bundle | None:
    """None if there is nothing to do."""
    trunk, gathered = first
    training = gathered.training
    log.info(
        "%d classes: %d images (%d distinct)", len(training.classes), len(training), sum(gathered.distinct_pictures())
    )
    inputs = training.frames, training.labels, training.classes, gathered.confusers, recipe.seed, trunk.fingerprint
    weights.claim(folder, weights.fingerprint(*inputs))
    has_scout = bool(before and before.manifest.scout) if recipe.scout.enabled is None else recipe.scout.enabled
    names = [*map(member_name, range(recipe.members.count)), "trunk", "distance", *[SCOUT] * has_scout]
    if before and _is_made_of(before, names, recipe):
        return None
    old = old if old and earlier.take_features(old, folder, trunk, training.format.color) else None
    layers = old.manifest.backbone.layers if old and old.manifest.backbone else None
    chosen = pretrained.best_candidate(folder, recipe.seed, itertools.chain([first], larger), layers)
    if from_scratch and choice.scratch_does_better(recipe, from_scratch, chosen.trial.accuracy):
        return _train(folder, recipe, from_scratch, spread, before)
    if spread:
        log.warning("on a backbone the members take seconds, so nothing is spread over the cluster")
    return pretrained.train(folder, recipe, published, chosen, old)


def _train(
    folder: Path, recipe: Recipe, gathered: material.Material, spread: Spread | None, before: Bundle | None
) -> Bundle | None:
    """None if there is nothing to do."""
    training = gathered.training
    recipe = recipe.for_data(training.format, len(training))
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
    if before and not trainer.unfinished and _is_made_of(before, [*names, *scouts], trainer.recipe):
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


def _is_made_of(bundle: Bundle, members: list[str], recipe: Recipe) -> bool:
    manifest, guards = bundle.manifest, recipe.watchdog
    wanted = {*members, *["autoencoder"] * guards.autoencoder, *["gate"] * guards.gate}
    same_networks = {graph.name.partition(".")[0] for graph in manifest.graphs} == wanted
    return bool(manifest.calibration) and same_networks and bool(manifest.fusion) == (recipe.fusion == "weighted")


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
