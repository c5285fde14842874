"""The scout of a bundle with a backbone: a cheaper pretrained network, frozen, with a distance and a head of its own.

It is a small network, which does for textures, or the backbone itself on smaller frames, which objects tend to need.
It is fitted as the backbone's heads are, and cross-validated beside them. So it is tried on every image, and on every
class as a look-alike.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import UNSET
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.bundle import SCOUT, Bundle, Manifest, StoredFile, TierSpec, store
from vedette.calibration import fit, scout_rule
from vedette.calibration.exit_rule import BUDGET_ON_PHOTOS
from vedette.calibration.held_out import HeldOut
from vedette.errors import InputError
from vedette.export import graphs
from vedette.export.models import hub
from vedette.export.models.from_torch import TrunkGraph, to_onnx
from vedette.export.passes.borrow import borrowing
from vedette.training import earlier, probes
from vedette.training.pretrained import trial
from vedette.training.pretrained.candidate import Candidate, fit_heads, trial_sample
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, credit, trunks
from vedette.training.recipe import Recipe, ScoutSettings

log = logging.getLogger(__name__)

DEFAULT_STUDENT = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_SMALLER_SIDE = 0.625  # of the backbone's frames. Chosen on held-out flowers and steel defects
_SMALL_NETWORK_BYTES = 16e6
_FEWEST_IMAGES = 200
_LEAST_SAVING = 0.15  # of the backbone's time


class Offer(NamedTuple):
    published: hub.Published
    size: tuple[int, int]
    cost: float  # roughly, as a share of the backbone's


@dataclass(frozen=True)
class Student:
    offer: Offer
    candidate: Candidate
    lookalike_ranks: list[float]
    old: Bundle | None  # whose scout has this trunk

    @property
    def cost(self) -> float:
        """With the frames that it cannot settle without letting look-alikes in."""
        ranks = self.lookalike_ranks
        return self.offer.cost + 1 - (scout_rule.share_above_lookalikes(ranks, BUDGET_ON_PHOTOS) if ranks else 0)

    def added_to(self, bundle: Bundle, folds: NDArray[np.int64], seed: int) -> tuple[Manifest, HeldOut | None]:
        inputs, head, scores = fit_heads(self.candidate, folds, seed, count=1)
        estimator = _as_estimator(graphs.chained([inputs.graph(self.candidate.trial.closeness_weight), head.graph(0)]))
        stored = [self._stored_trunk(bundle), store(bundle.folder, SCOUT, "onnx", estimator.SerializeToString())]
        return replace(
            bundle.manifest,
            further_tiers=[TierSpec(SCOUT, stored), *(bundle.manifest.further_tiers or ())],
            student=credit(self.offer.published, self.candidate.layers),
            scout_lookalike_ranks=self.lookalike_ranks or UNSET,
        ), scores

    def _stored_trunk(self, bundle: Bundle) -> StoredFile:
        if self.old and self.old.manifest.scout:
            return earlier.copied(self.old, self.old.manifest.scout.graphs[0], bundle.folder)
        trunk, training = self.candidate.features.trunk, self.candidate.material.training
        sample = replace(training.format, height=trunk.size[0], width=trunk.size[1]).fit_all(training.frames[:2])
        assert bundle.manifest.trunk
        own, lender = map(graphs.parse, (to_onnx(TrunkGraph(trunk), sample), bundle.read(bundle.manifest.trunk)))
        return store(bundle.folder, SCOUT, "onnx", borrowing(own, lender).SerializeToString())


def fetch(settings: ScoutSettings) -> hub.Published:
    return hub.fetch(DEFAULT_STUDENT if settings.student == "auto" else settings.student)


def chosen_for(
    folder: Path, recipe: Recipe, backbone: hub.Published, chosen: Candidate, old: Bundle | None
) -> Student | None:
    """None for no scout, or for one that has to be trained. `old` is the bundle that --from names."""
    settings, before = recipe.scout, old.manifest.student if old else None
    if settings.enabled is False or settings.steps or settings.student == "none":
        return None
    has_images = sum(chosen.material.distinct_pictures()) >= _FEWEST_IMAGES
    if not (settings.enabled or (before if old else has_images and chosen.trial.ranks_left_out is not None)):
        return None
    best = None
    for offer in _offers(settings, backbone, chosen.features.trunk.size, before.name if before else None):
        if not best or offer.cost < best.cost - _LEAST_SAVING:
            with _doing_without(unless=settings.student != "auto"):
                tried = _tried(offer, folder, recipe.seed, chosen, old)
                best = min(best or tried, tried, key=lambda each: each.cost)
    if not best or (best.cost > 1 - _LEAST_SAVING and not settings.enabled):
        log.info("doing without a scout, which would save too little")
        return None
    log.info("the scout builds on %s (licence %s)", best.offer.published.name, best.offer.published.licence)
    return best


@contextmanager
def _doing_without(unless: bool) -> Iterator[None]:
    """A network that cannot be fetched, or does not run at its size, only stops a training that named it."""
    try:
        yield
    except InputError as error:
        if unless:
            raise
        log.info("not trying one of the networks for a scout: %s", error)


def _offers(
    settings: ScoutSettings, backbone: hub.Published, size: tuple[int, int], name_before: str | None
) -> Iterator[Offer]:
    """Unless it is named, no small network is downloaded for a backbone that is a folder, or is small itself."""
    is_named, is_own = settings.student != "auto", name_before == credit(backbone, "").name
    wants_small = not Path(backbone.name).is_dir() and backbone.weight_bytes > 2 * _SMALL_NETWORK_BYTES
    small = None
    if is_named or (not is_own if name_before else wants_small):
        with _doing_without(unless=is_named):
            small = hub.fetch(name_before) if name_before and not is_named else fetch(settings)
    if small:
        yield Offer(small, size, small.weight_bytes / backbone.weight_bytes)
    if not (is_named or (small and name_before)):
        yield Offer(backbone, (round(_SMALLER_SIDE * size[0]), round(_SMALLER_SIDE * size[1])), _SMALLER_SIDE**2)


def _tried(offer: Offer, folder: Path, seed: int, chosen: Candidate, old: Bundle | None) -> Student:
    material, trunk = chosen.material, next(trunks(offer.published, offer.size))
    is_own = offer.size != chosen.features.trunk.size
    if is_own:  # its size is rounded to whole patches, or is fixed
        offer = offer._replace(cost=math.prod(trunk.size) / math.prod(chosen.features.trunk.size))
    # A MobileNet's embedding would add half to its time.
    layers = chosen.layers if is_own else "maps" if any(trunk.tap_sizes[:-1]) else "all"
    trunk.taps_used = LAYERS[layers]
    has_this_student = old and old.manifest.student == credit(offer.published, layers)
    old = old if old and has_this_student and earlier.take_features(old, folder, trunk) else None

    features, (sample, folds) = FeatureStore(folder, trunk), trial_sample(material, seed)
    weights = [chosen.trial.closeness_weight]  # so that its statistics have the scale of the ensemble's
    tried = trial.of(features.of(sample.frames, trunk.taps_used), sample.labels, folds, seed, weights)
    log.info("as a scout, %s at %d×%d: %s", offer.published.name, *trunk.size[::-1], tried)
    return Student(offer, Candidate(material, features, layers, tried), _lookalike_ranks(tried, chosen.trial), old)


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
