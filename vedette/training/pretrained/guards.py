"""The autoencoder and the gate of a bundle with a backbone. They see a thumbnail, and spare the trunk what is junk."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray

from vedette.bundle import Check, StoredFile, store
from vedette.export.models.from_torch import AutoencoderGraph, GateGraph, to_onnx
from vedette.images import FrameFormat
from vedette.training import watchdog
from vedette.training.loop import as_pixels
from vedette.training.material import Material
from vedette.training.recipe import Recipe
from vedette.training.trainer import Trainer

_THUMBNAIL_PX = 32
_STEPS = 150
_MOST_JUDGED = 2000
_GATE_LEEWAY = 1.5  # in log-odds


@dataclass(frozen=True)
class Guards:
    graphs: dict[str, StoredFile]
    highest_thresholds: dict[Check, float]


def train(folder: Path, recipe: Recipe, material: Material, is_taught: NDArray[np.bool_]) -> Guards:
    """They learn only some of the frames, and their thresholds must lie well below all that the others score.

    A guard that has seen a few hundred thumbnails knows far less than the trunk, which has the last word.
    """
    small = FrameFormat(_THUMBNAIL_PX, _THUMBNAIL_PX, material.training.format.color, "area")
    thumbnails = replace(material.training, format=small, frames=small.fit_all(material.training.frames))
    lessons = replace(
        material,
        training=thumbnails.take(is_taught),
        is_measured=material.is_measured[is_taught],
        confusers=small.fit_all(material.confusers),
    )
    members, settings = structs.replace(recipe.members, count=0, steps=_STEPS), recipe.watchdog
    trainer = Trainer(
        folder, structs.replace(recipe, members=members, probes=False).for_data(small, len(is_taught)), lessons
    )
    networks = {name: network.cpu() for name, network in trainer.networks().items()}

    untaught = torch.from_numpy(thumbnails.frames[~is_taught][:_MOST_JUDGED])
    graphs, highest = {}, {}
    if autoencoder := networks.get("autoencoder"):
        scores = watchdog.similarities(autoencoder, untaught, trainer.similarity)
        highest[str(settings.error)] = float(scores.min() - scores.std(correction=0))
        graphs["autoencoder"] = to_onnx(AutoencoderGraph(autoencoder), thumbnails.frames[:4])
    if gate := networks.get("gate"):
        highest["gate"] = float((gate(as_pixels(untaught)).min().clamp(max=0) - _GATE_LEEWAY).sigmoid())
        graphs["gate"] = to_onnx(GateGraph(gate), thumbnails.frames[:4])
    return Guards({name: store(folder, name, "onnx", graph) for name, graph in graphs.items()}, highest)
