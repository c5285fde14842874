"""One trunk's features of the training images: trying them, and fitting a distance and heads to them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from vedette.calibration import held_out
from vedette.calibration.held_out import FOLDS, HeldOut
from vedette.data import confusers, faults
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.runtime.cascade.fusion import Votes
from vedette.training.material import Material
from vedette.training.pretrained import heads, trial
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, Trunk

log = logging.getLogger(__name__)

_TRIAL_FRAMES, _TRIAL_FRAMES_PER_CLASS = 800, 10
# In a trial's errors. Below the first, no larger input is tried; one must gain the second, and other layers the third.
_GOOD_ENOUGH, _GAIN_FROM_SIZE, _GAIN_FROM_LAYERS = 0.05, 0.01, 0.003
_TRIED_LAYERS = "last", "middle", "all"
_GENERATED, _BROKEN = 80, 40


@dataclass(frozen=True)
class Candidate:
    """One size of input and one choice of layers."""

    material: Material
    features: FeatureStore
    layers: str
    trial: trial.Trial


def trial_sample(material: Material, seed: int) -> tuple[Dataset, NDArray[np.int64]]:
    """The images that features are tried on, and their folds."""
    sample = material.training
    if len(sample) > (most := max(_TRIAL_FRAMES, _TRIAL_FRAMES_PER_CLASS * len(sample.classes))):
        sample, _ = sample.split(1 - most / len(sample), seed)
    folds = held_out.folds_of(sample, seed)
    if (folds < 0).all():
        raise InputError("each class has one distinct picture; expected at least two, and better ten or more")
    return sample, folds


def best_candidate(
    folder: Path, seed: int, sized: Iterable[tuple[Trunk, Material]], only_layers: str | None
) -> Candidate:
    """A larger input is slower to serve, so it has to show a clear gain."""
    best = None
    for trunk, material in sized:
        features, (sample, folds) = FeatureStore(folder, trunk), trial_sample(material, seed)
        at_size = None
        for layers in [only_layers] if only_layers else _TRIED_LAYERS:
            if any(trunk.tap_sizes[tap] for tap in LAYERS[layers]):
                tried = trial.of(features.of(sample.frames, LAYERS[layers]), sample.labels, folds, seed)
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


def fit_heads(
    chosen: Candidate, folds: NDArray[np.int64], seed: int, count: int
) -> tuple[heads.Inputs, heads.Heads, HeldOut | None]:
    """An ensemble for each fold if it is cross-validated, and last the one that serves."""
    material, labels, frames = chosen.material, chosen.material.training.labels, chosen.material.training.frames
    made = confusers.generate(frames, _GENERATED, seed + 1), faults.make(frames, _BROKEN, seed + 3)
    known, unknown = (
        chosen.features.of(each, LAYERS[chosen.layers])
        for each in (frames, np.concatenate([*made, material.confusers]))
    )
    left_out = np.arange(FOLDS + 1) if material.is_cross_validated else np.array([FOLDS])
    distances = held_out.distances(known, labels, folds, left_out)
    inputs = heads.Inputs.for_each(distances, known, unknown)
    tables = np.stack([each.of(np.concatenate([known, unknown])) for each in inputs])
    weights = material.sampling_weights()[: len(known)] * (folds != left_out[:, None])
    members = heads.fit(seed, count, tables, labels, weights)
    if not material.is_cross_validated:
        return inputs[-1], members, None

    logits, embedded = members(torch.from_numpy(tables[:, None, : len(known)]))
    fitted, unseen, sensitivity = held_out.closeness_columns(distances, known, folds)[:, :, None]

    def votes(ensembles: NDArray[np.int64] | int, closeness: NDArray[np.float32]) -> Votes:
        rows, closeness = np.arange(len(known)), np.float32(chosen.trial.closeness_weight) * closeness
        return Votes(logits.numpy()[ensembles, :, rows], embedded.norm(dim=3).numpy()[ensembles, :, rows], closeness)

    return inputs[-1], members, HeldOut(votes(-1, fitted), votes(folds, unseen), sensitivity)
