"""A trained bundle's networks as PyTorch modules, for the peers that need them."""

import safetensors.torch

from vedette.bundle import Bundle
from vedette.training.loop import Network
from vedette.training.networks import Member
from vedette.training.recipe import Recipe
from vedette.training.weights import Checkpoint


def _loaded(network: Network, bundle: Bundle, name: str) -> Network:
    network.load_state_dict(safetensors.torch.load_file(Checkpoint(bundle.folder, name, "").path))
    return network.eval().requires_grad_(False)


def load_members(bundle: Bundle, recipe: Recipe) -> list[Member]:
    manifest = bundle.manifest
    settings = recipe.for_data(manifest.frame, 1).members
    shape = manifest.frame.shape[2], len(manifest.classes), settings.width, settings.stem, settings.unknown_class
    return [_loaded(Member(*shape), bundle, stored.name.partition(".")[0]) for stored in manifest.members]
