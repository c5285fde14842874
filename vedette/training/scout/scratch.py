"""The scout that `train` gives a bundle of members made from scratch."""

import zlib
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from vedette.bundle import SCOUT, Bundle, Manifest, TierSpec, store
from vedette.calibration import ranges
from vedette.engines import build
from vedette.export.models.from_torch import ScoutGraph, to_onnx
from vedette.images import FrameFormat
from vedette.progress import progress
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions
from vedette.training.loop import Run
from vedette.training.material import Material
from vedette.training.recipe import Recipe
from vedette.training.scout import lessons
from vedette.training.scout.distil import Distiller
from vedette.training.scout.networks import Scout
from vedette.training.weights import Checkpoint, fingerprint

_LONGEST_SIDE_PX, _SHORTEST_SIDE_PX = 64, 11
_BATCH, _RATE = 160, 0.02
_PASSES = 3.5
_MOST_LESSON_BYTES = 768 * 2**20
_RANGE_FRAMES = 256


def checkpoint(folder: Path, recipe: Recipe) -> Checkpoint:
    """Named after its settings, so that more members get a new scout. Their own checkpoints vouch for the data."""
    guards = recipe.watchdog.latents if recipe.is_symbiotic else None
    mark = fingerprint(recipe.members, recipe.augmentation, recipe.seed, recipe.fusion, recipe.scout, guards)
    return Checkpoint(folder, f"{SCOUT}-{mark[:8]}", mark)


def with_scout(bundle: Bundle, gathered: Material, recipe: Recipe, device: torch.device) -> Manifest:
    manifest, known, steps = bundle.manifest, gathered.training, recipe.scout.steps
    assert steps
    shape = height, width, channels = _shape(manifest.frame)
    latents = recipe.watchdog.latents if recipe.is_symbiotic else None
    create = partial(Scout.from_scratch, shape, len(manifest.classes), recipe.scout.width, latents)
    seed = zlib.crc32(f"{recipe.seed}/{SCOUT}".encode())

    def fit() -> Scout:
        count = min(round(steps * _BATCH / _PASSES), _MOST_LESSON_BYTES // (height * width * channels))
        members = Bundle(bundle.folder, replace(manifest, autoencoder=None, gate=None))
        sample = known.frames[:: 1 + len(known) // _RANGE_FRAMES]
        int8_ranges = ranges.measure(members, sample, backends.candidates(None, "fp32")[0][0].backend_class())
        with build.first_that_passes(members, EngineOptions(), int8_ranges) as teacher:
            taught = lessons.prepare(teacher, known, gathered.confusers, recipe.augmentation, count, shape[:2], seed)
        with progress(f"training the scout on {device.type}", steps) as advance:
            run = Run(seed, steps, device, partial(advance, 1))
            network, rng = run.create(create)
            return Distiller(network, taught, _BATCH, 2, rng).fit(run, _RATE)

    saved = checkpoint(bundle.folder, recipe)
    network = saved.load_or_fit(create, fit)
    sample = replace(manifest.frame, height=height, width=width).fit_all(known.frames[:: 1 + len(known) // 16])
    graph = store(bundle.folder, saved.name, "onnx", to_onnx(ScoutGraph(network, bool(latents)), sample))
    return replace(manifest, further_tiers=[TierSpec(SCOUT, [graph], ["ssim", "gate"] if latents else [])])


def _shape(frame: FrameFormat) -> tuple[int, int, int]:
    scale = min(1, _LONGEST_SIDE_PX / max(frame.height, frame.width))
    height, width = (max(_SHORTEST_SIDE_PX, round(scale * side)) for side in (frame.height, frame.width))
    return height, width, frame.shape[2]
