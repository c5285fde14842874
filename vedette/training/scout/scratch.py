"""A scout made from scratch, for small frames."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vedette.bundle import SCOUT, Bundle, Manifest
from vedette.calibration import ranges
from vedette.engines import build
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions
from vedette.training.material import Material
from vedette.training.recipe import Augmentation, Recipe, ScoutSettings
from vedette.training.scout.networks import Scout
from vedette.training.scout.teach import Course
from vedette.training.weights import Checkpoint, fingerprint

LONGEST_SIDE_PX = 64
_SHORTEST_SIDE_PX = 11  # SSIM's window
_STEPS = 3000
_RANGE_FRAMES = 256


def course(manifest: Manifest, settings: ScoutSettings, limits: Augmentation, latents: int | None = None) -> Course:
    *sides, channels = manifest.frame.shape
    height, width = (max(_SHORTEST_SIDE_PX, round(side * min(1, LONGEST_SIDE_PX / max(sides)))) for side in sides)
    create = partial(Scout.from_scratch, (height, width, channels), len(manifest.classes), settings.width, latents)
    return Course(create, (height, width), limits, settings.steps or _STEPS, batch_size=160, rate=0.02, passes=3.5)


def checkpoint(folder: Path, recipe: Recipe) -> Checkpoint:
    """Named after its settings, so that more members get a new scout. Their own checkpoints vouch for the data."""
    of_members = recipe.members, recipe.augmentation, recipe.seed, recipe.fusion
    mark = fingerprint(*of_members, recipe.scout.width, recipe.scout.steps, _latents(recipe))
    return Checkpoint(folder, f"{SCOUT}-{mark[:8]}", mark)


def with_scout(bundle: Bundle, gathered: Material, recipe: Recipe) -> Manifest:
    """For `train`, whose members have no calibration yet."""
    manifest, known = bundle.manifest, gathered.training
    own = course(manifest, recipe.scout, recipe.augmentation, _latents(recipe))

    def fit() -> Scout:
        members = Bundle(bundle.folder, replace(manifest, autoencoder=None, gate=None))
        sample = known.frames[:: 1 + len(known) // _RANGE_FRAMES]
        int8_ranges = ranges.measure(members, sample, backends.first_usable())
        with build.first_that_passes(members, EngineOptions(), int8_ranges) as teacher:
            return own.taught(teacher, known, gathered.confusers, recipe.seed)

    saved = checkpoint(bundle.folder, recipe)
    tier = own.tier(bundle, saved.name, saved.load_or_fit(own.create, fit), known.frames)
    return replace(manifest, further_tiers=[tier])


def _latents(recipe: Recipe) -> int | None:
    return recipe.watchdog.latents if recipe.is_symbiotic else None
