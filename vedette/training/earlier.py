"""What a training takes from an earlier bundle: the one that --from names, or the one in its own folder."""

import logging
import shutil
from collections.abc import Container
from pathlib import Path

from msgspec.structs import replace

from vedette.bundle import Bundle, StoredFile, store
from vedette.errors import InputError
from vedette.training import weights
from vedette.training.pretrained.features import folder_of
from vedette.training.pretrained.trunk import Trunk
from vedette.training.recipe import MemberSettings, Recipe, WatchdogSettings

log = logging.getLogger(__name__)


def inherited(recipe: Recipe, old: Bundle, folder: Path, stated: Container[str]) -> Recipe:
    """With the old bundle's backbone, guards, frames and number of members, where the recipe leaves those open."""
    manifest, frame = old.manifest, old.manifest.frame
    if not manifest.training_pictures:
        raise InputError(f"{old.folder} was imported, or trained by release 0.1.0; train without --from")
    if folder.resolve() == old.folder.resolve():
        raise InputError(f"--out is the bundle that --from names; choose a new folder, to compare {old.folder} with")
    if not manifest.backbone:
        log.info("%s has no backbone, so only its frames' format and its number of members carry over", old.folder)
    takes_count = "members.count" not in stated and recipe.members.count == MemberSettings().count
    takes_resize = "resize" not in stated and recipe.resize == Recipe().resize
    has_open_guards = "watchdog" not in stated and recipe.watchdog == WatchdogSettings()
    backbone = manifest.backbone.name if manifest.backbone else "none"
    takes_guards = manifest.backbone and recipe.backbone != "none" and has_open_guards
    return replace(
        recipe,
        backbone=backbone if recipe.backbone == "auto" else recipe.backbone,
        size=recipe.size or (frame.height, frame.width),
        color=recipe.color or frame.color,
        resize=frame.resize if takes_resize else recipe.resize,
        members=replace(recipe.members, count=len(manifest.members)) if takes_count else recipe.members,
        watchdog=with_guards_of(old, recipe.watchdog) if takes_guards else recipe.watchdog,
    )


def with_guards_of(old: Bundle, settings: WatchdogSettings) -> WatchdogSettings:
    own = old.manifest
    return replace(settings, autoencoder=bool(own.autoencoder), gate=bool(own.gate), error=own.reconstruction_error)


def take_features(old: Bundle, folder: Path, trunk: Trunk) -> bool:
    """False, if it has no such trunk or its weights were not kept."""
    source = folder_of(old.folder, trunk)
    if not source.is_dir():
        log.info("%s holds no features of this trunk under %s/, so it is made anew", old.folder, weights.FOLDER_NAME)
        return False
    shutil.copytree(source, folder_of(folder, trunk), dirs_exist_ok=True)
    return True


def copied(old: Bundle, graph: StoredFile, folder: Path) -> StoredFile:
    return store(folder, graph.name.partition(".")[0], "onnx", old.read(graph))


def warn_of_lost_classes(old: Bundle, classes: list[str]) -> None:
    if lost := [name for name in old.manifest.classes if name not in classes]:
        log.warning(
            "DATA lacks %s, which the new bundle will not know: it must hold the old images too", ", ".join(lost)
        )


def is_made_of(bundle: Bundle, networks: list[str], recipe: Recipe) -> bool:
    manifest, guards = bundle.manifest, recipe.watchdog
    wanted = {*networks, *["autoencoder"] * guards.autoencoder, *["gate"] * guards.gate}
    same_networks = {graph.name.partition(".")[0] for graph in manifest.graphs} == wanted
    same_networks &= not guards.autoencoder or manifest.reconstruction_error == guards.error
    return bool(manifest.calibration) and same_networks and bool(manifest.fusion) == (recipe.fusion == "weighted")
