"""The scout of a bundle with a backbone: a small pretrained network, frozen, with a distance and a head of its own.

It is fitted as the backbone's heads are, in seconds, and cross-validated beside them. So it is tried on every image,
and on every class as a look-alike.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import UNSET
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.bundle import SCOUT, Bundle, Manifest, TierSpec, store
from vedette.calibration import exit_rule, fit, scout_rule
from vedette.calibration.held_out import HeldOut
from vedette.errors import InputError
from vedette.export import graphs
from vedette.export.models import hub
from vedette.export.models.from_torch import TrunkGraph, to_onnx
from vedette.training import earlier, probes
from vedette.training.pretrained import trial
from vedette.training.pretrained.candidate import Candidate, fit_heads, trial_sample
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, credit, trunks
from vedette.training.recipe import Recipe, ScoutSettings

log = logging.getLogger(__name__)

DEFAULT_STUDENT = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
# For a scout that was not asked for.
_LEAST_BACKBONE_BYTES = 40e6  # a smaller one costs little more than the scout
_FEWEST_IMAGES = 200
_LEAST_SETTLED = 0.15


@dataclass(frozen=True)
class Student:
    published: hub.Published
    candidate: Candidate
    lookalike_ranks: list[float]
    old: Bundle | None  # whose scout has this trunk

    def added_to(
        self, manifest: Manifest, folder: Path, folds: NDArray[np.int64], seed: int
    ) -> tuple[Manifest, HeldOut | None]:
        if self.old and self.old.manifest.scout:
            trunk = earlier.copied(self.old, self.old.manifest.scout.graphs[0], folder)
        else:
            frames = self.candidate.material.training.frames[:2]
            trunk = store(folder, SCOUT, "onnx", to_onnx(TrunkGraph(self.candidate.features.trunk), frames))
        inputs, head, scores = fit_heads(self.candidate, folds, seed, count=1)
        estimator = _as_estimator(graphs.chained([inputs.graph(self.candidate.trial.closeness_weight), head.graph(0)]))
        tier = TierSpec(SCOUT, [trunk, store(folder, SCOUT, "onnx", estimator.SerializeToString())])
        return replace(
            manifest,
            further_tiers=[tier, *(manifest.further_tiers or ())],
            student=credit(self.published, self.candidate.layers),
            scout_lookalike_ranks=self.lookalike_ranks or UNSET,
        ), scores


def fetch(settings: ScoutSettings) -> hub.Published:
    published = hub.fetch(DEFAULT_STUDENT if settings.student == "auto" else settings.student)
    log.info("the scout builds on %s (licence %s)", published.name, published.licence)
    return published


def chosen_for(
    folder: Path, recipe: Recipe, backbone: hub.Published, chosen: Candidate, old: Bundle | None
) -> Student | None:
    """None for no scout, or for one that has to be trained. `old` is the bundle that --from names."""
    settings, material, size = recipe.scout, chosen.material, chosen.features.trunk.size
    if settings.enabled is False or settings.steps or settings.student == "none":
        return None
    if old and old.manifest.student and settings.student == "auto":
        settings = replace(settings, student=old.manifest.student.name)
    if not (settings.enabled or (old.manifest.student if old else _may_pay(backbone, chosen))):
        return None
    try:
        published = fetch(settings)
    except InputError as error:
        if settings.enabled:
            raise
        log.warning("doing without a scout, because %s with `scout.student` in a recipe", error)
        return None
    trunk = next(trunks(published, size))
    if trunk.size != size:
        return None
    if old and not (old.manifest.student and earlier.take_features(old, folder, trunk, material.training.format.color)):
        old = None

    layers = "maps" if any(trunk.tap_sizes[:-1]) else "all"  # a MobileNet's embedding would add half to its time
    trunk.taps_used = LAYERS[layers]
    features, (sample, folds) = FeatureStore(folder, trunk), trial_sample(material, recipe.seed)
    weights = [chosen.trial.closeness_weight]  # so that its statistics have the scale of the ensemble's
    tried = trial.of(features.of(sample.frames, LAYERS[layers]), sample.labels, folds, recipe.seed, weights)
    log.info("the scout alone: %s", tried)
    ranks = _lookalike_ranks(tried, chosen.trial)
    share = scout_rule.share_above_lookalikes(ranks, exit_rule.BUDGET_ON_PHOTOS) if ranks else 0
    if share < _LEAST_SETTLED and not settings.enabled:
        log.info("doing without a scout, which could settle only %.0f%% of known frames", 100 * share)
        return None
    return Student(published, Candidate(material, features, layers, tried), ranks, old)


def _may_pay(backbone: hub.Published, chosen: Candidate) -> bool:
    """Nothing is downloaded for a user who names a folder. Two classes leave none to try as look-alikes."""
    is_large = backbone.weight_bytes >= _LEAST_BACKBONE_BYTES and not Path(backbone.name).is_dir()
    has_images = sum(chosen.material.distinct_pictures()) >= _FEWEST_IMAGES
    return is_large and has_images and chosen.trial.auroc is not None


def _lookalike_ranks(own: trial.Trial, of_backbone: trial.Trial) -> list[float]:
    """One that the backbone accepts at any keep that `auto` may choose is no fault of the scout's."""
    if own.ranks_left_out is None or of_backbone.ranks_left_out is None:
        return []
    is_accepted = of_backbone.ranks_left_out > 1 - min(fit.AUTO_KEEPS)
    return probes.pooled_ranks([np.where(is_accepted, 0, own.ranks_left_out)])


def _as_estimator(member: onnx.ModelProto) -> onnx.ModelProto:
    """With a scout's outputs. It expects the same error of every frame, whose size calibration finds."""
    build = graphs.Builder(graphs.editable(member), "estimate/")
    logits, *scores = build.graph.outputs
    columns = build("Concat", *(build("Unsqueeze", each, [1]) for each in scores), axis=1)
    padded = build("Pad", columns, [0, 0, 0, 3], np.float32(1), name="scores")
    return build.finish(logits, graphs.as_batch(padded, ir.DataType.FLOAT, 5))
