"""pytorch-ood's detectors, on the same members and training frames as the bundle."""

import sys
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from numpy.typing import NDArray

from bench.torch_networks import load_members
from vedette.bundle import Bundle
from vedette.data.datasets import Dataset
from vedette.images import Pixels
from vedette.training.loop import as_pixels
from vedette.training.recipe import Recipe

_NEIGHBOURS = 1, 50


def scores(bundle: Bundle, recipe: Recipe, training: Dataset, frames: Pixels) -> dict[str, NDArray[np.float64]]:
    """Each detector's familiarity, averaged over the members; MSP and energy also on their averaged logits."""
    detector = _import_detectors()
    labels = torch.from_numpy(training.labels)
    outlier: dict[str, list[torch.Tensor]] = {}
    all_logits = []
    for member in load_members(bundle, recipe):
        seen_pooled, pooled = (
            torch.cat([member.pool(as_pixels(part)) for part in torch.from_numpy(each).split(256)])
            for each in (training.frames, frames)
        )
        seen, features = member.features(seen_pooled), member.features(pooled)
        all_logits.append(member.head(features).double())
        found = {
            "MSP": detector.MaxSoftmax(None).predict_logits(all_logits[-1]),
            "energy": detector.EnergyBased(None).predict_logits(all_logits[-1]),
            "Mahalanobis": _mahalanobis(detector, seen, labels, features),
        }
        for count in _NEIGHBOURS:
            found[f"kNN, k={count}"] = detector.KNN(None, k=count).fit_features(seen, labels).predict_features(features)
        # The layer before the features, where Vedette measures its own distance.
        found["Mahalanobis, pooled layer"] = _mahalanobis(detector, seen_pooled, labels, pooled)
        found["kNN, k=1, pooled layer"] = (
            detector.KNN(None, k=1).fit_features(seen_pooled, labels).predict_features(pooled)
        )
        for name, values in found.items():
            outlier.setdefault(name, []).append(values.double())
    fused = torch.stack(all_logits).mean(0)
    outlier["MSP, fused logits"] = [detector.MaxSoftmax(None).predict_logits(fused)]
    outlier["energy, fused logits"] = [detector.EnergyBased(None).predict_logits(fused)]
    return {name: -torch.stack(values).mean(0).numpy() for name, values in outlier.items()}


def _mahalanobis(detector: Any, seen: torch.Tensor, labels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """In float64: it inverts a nearly singular covariance, and in float32 the result is noise."""
    torch.set_default_dtype(torch.float64)
    try:
        return detector.Mahalanobis(None).fit_features(seen.double(), labels).predict_features(features.double())
    finally:
        torch.set_default_dtype(torch.float32)


def _import_detectors() -> Any:
    """pytorch-ood imports torchvision for its data sets and its pretrained models, which the detectors do not use."""
    for unused in ("dataset", "model.registry", "model.resnet"):
        sys.modules[f"pytorch_ood.{unused}"] = MagicMock()
    from pytorch_ood import detector

    return detector
