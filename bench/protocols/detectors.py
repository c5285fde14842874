"""pytorch-ood's detectors, on the same networks and training frames as the bundle."""

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_ood import detector
from sklearn.linear_model import LogisticRegressionCV

from bench.torch_networks import load_members
from vedette.bundle import Bundle
from vedette.data.datasets import Dataset
from vedette.export.models import hub
from vedette.images import Pixels
from vedette.training.loop import as_pixels
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, trunks
from vedette.training.recipe import Recipe

_NEIGHBOURS = 1, 50


def scores(bundle: Bundle, recipe: Recipe, training: Dataset, frames: Pixels) -> dict[str, NDArray[np.float64]]:
    """Each detector's familiarity, averaged over the members; MSP and energy also on their averaged logits."""
    if bundle.manifest.backbone:
        return _on_the_trunk(bundle, training, frames)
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
            "Mahalanobis": _in_float64(detector.Mahalanobis, seen, labels, features),
        }
        for count in _NEIGHBOURS:
            found[f"kNN, k={count}"] = detector.KNN(None, k=count).fit_features(seen, labels).predict_features(features)
        # The layer before the features, where Vedette measures its own distance.
        found["Mahalanobis, pooled layer"] = _in_float64(detector.Mahalanobis, seen_pooled, labels, pooled)
        found["kNN, k=1, pooled layer"] = (
            detector.KNN(None, k=1).fit_features(seen_pooled, labels).predict_features(pooled)
        )
        for name, values in found.items():
            outlier.setdefault(name, []).append(values.double())
    fused = torch.stack(all_logits).mean(0)
    outlier["MSP, fused logits"] = [detector.MaxSoftmax(None).predict_logits(fused)]
    outlier["energy, fused logits"] = [detector.EnergyBased(None).predict_logits(fused)]
    return {name: -torch.stack(values).mean(0).numpy() for name, values in outlier.items()}


def _on_the_trunk(bundle: Bundle, training: Dataset, frames: Pixels) -> dict[str, NDArray[np.float64]]:
    """With the size and the layers that the bundle chose, at unit length. The logits are a logistic regression's."""
    backbone, frame = bundle.manifest.backbone, bundle.manifest.frame
    store = FeatureStore(bundle.folder, next(trunks(hub.fetch(backbone.name), (frame.height, frame.width))))
    seen, features = (torch.from_numpy(store.of(each, LAYERS[backbone.layers])) for each in (training.frames, frames))
    labels = torch.from_numpy(training.labels)
    probe = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, scoring="neg_log_loss", max_iter=300).fit(seen, labels)
    logits = torch.from_numpy(probe.decision_function(features)).double()
    found = {
        "MSP": detector.MaxSoftmax(None).predict_logits(logits),
        "energy": detector.EnergyBased(None).predict_logits(logits),
        "Mahalanobis": _in_float64(detector.Mahalanobis, seen, labels, features),
        "relative Mahalanobis": _in_float64(detector.RMD, seen, labels, features),
    }
    for count in _NEIGHBOURS:
        found[f"kNN, k={count}"] = detector.KNN(None, k=count).fit_features(seen, labels).predict_features(features)
    return {name: -values.double().numpy() for name, values in found.items()}


def _in_float64(kind: type, seen: torch.Tensor, labels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """These invert a nearly singular covariance, and in float32 the result is noise."""
    torch.set_default_dtype(torch.float64)
    try:
        return kind(None).fit_features(seen.double(), labels).predict_features(features.double())
    finally:
        torch.set_default_dtype(torch.float32)
