"""The autoencoder and the gate of a bundle with a backbone. They see a thumbnail, and spare the trunk what is junk."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from msgspec import structs
from numpy.typing import NDArray

from vedette.bundle import Bundle, Check, StoredFile, store
from vedette.calibration.fitted_frames import are_among, digests
from vedette.engines.derive import Derivation
from vedette.export.models.from_torch import AutoencoderGraph, GateGraph, to_onnx
from vedette.images import FrameFormat, Pixels
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend
from vedette.runtime.cascade.cascade import TIERS
from vedette.runtime.cascade.tier import Batch
from vedette.storage import write_atomically
from vedette.training import earlier, watchdog, weights
from vedette.training.loop import as_pixels
from vedette.training.material import Material
from vedette.training.recipe import Recipe
from vedette.training.trainer import Trainer

_THUMBNAIL_PX = 32
_STEPS = 150
_MOST_JUDGED = 2000
_GATE_LEEWAY = 4.5  # a ratio of odds
_TAUGHT = Path(weights.FOLDER_NAME, "taught-to-guards.safetensors")


@dataclass(frozen=True)
class Guards:
    graphs: dict[str, StoredFile]
    highest_thresholds: dict[Check, float]
    is_taught: NDArray[np.bool_]  # of the training frames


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
    graphs, scores = {}, {}
    if autoencoder := networks.get("autoencoder"):
        scores[str(settings.error)] = watchdog.similarities(autoencoder, untaught, trainer.similarity).numpy()
        graphs["autoencoder"] = to_onnx(AutoencoderGraph(autoencoder), thumbnails.frames[:4])
    if gate := networks.get("gate"):
        scores["gate"] = gate(as_pixels(untaught)).sigmoid().numpy()
        graphs["gate"] = to_onnx(GateGraph(gate), thumbnails.frames[:4])
    write_atomically(
        folder / _TAUGHT, safetensors.numpy.save({"digests": digests(material.training.frames[is_taught])})
    )
    stored = {name: store(folder, name, "onnx", graph) for name, graph in graphs.items()}
    return Guards(stored, {check: _well_below(check, each) for check, each in scores.items()}, is_taught)


def taken_from(old: Bundle, folder: Path, frames: Pixels) -> Guards:
    """The old bundle's guards, made lenient enough for the frames that it never saw."""
    manifest = old.manifest
    assert manifest.fitted_frames
    highest = dict(manifest.highest_thresholds or {})
    if len(new := frames[~are_among(frames, old, manifest.fitted_frames)][:_MOST_JUDGED]):
        scores = _scores(old, new)
        highest = {check: min(most, _well_below(check, scores[check])) for check, most in highest.items()}
    graphs = {"autoencoder": manifest.autoencoder, "gate": manifest.gate}
    taught = safetensors.numpy.load_file(shutil.copy(old.folder / _TAUGHT, folder / _TAUGHT))["digests"]
    copies = {name: earlier.copied(old, graph, folder) for name, graph in graphs.items() if graph}
    return Guards(copies, highest, np.isin(digests(frames), taught))


def _scores(bundle: Bundle, frames: Pixels) -> dict[Check, NDArray[np.floating]]:
    """Of the guards alone. The whole cascade would have to load, or even build, the backbone's engines."""
    scores: dict[Check, NDArray[np.floating]] = {}
    backend = OnnxRuntimeBackend(bundle.manifest.frame.shape, len(frames))
    batch = Batch(backend.device, frames, np.arange(len(frames)), lambda chore: chore())
    for spec in bundle.manifest.tiers[:-1]:
        if spec.checks:
            engine = backend.load(backend.compile(Derivation(bundle, "fp32", None, {}).tier(spec)))
            scores.update(TIERS[spec.kind](spec, bundle, {spec.kind: engine}, backend.device).score(batch, batch.rows))
    return scores


def _well_below(check: Check, scores: NDArray[np.floating]) -> float:
    if check != "gate":
        return float(scores.min() - scores.std())
    lowest = min(0.5, float(scores.min()))
    return lowest / (lowest + _GATE_LEEWAY * (1 - lowest))
