"""All that needs no idle machine: quantising the peers' networks, and scoring every side. It is cached."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

import vedette
from bench.peers.pipelines import Design, Labels, Network, Tuning, core, similarity, verdicts
from bench.protocols.data import PROTOCOLS
from vedette.bundle import Bundle, StoredFile
from vedette.calibration import thresholds
from vedette.calibration.fit import shares_of
from vedette.calibration.metrics import auroc
from vedette.cores import thread_count
from vedette.data.datasets import Dataset
from vedette.evaluation.evaluate import Evaluation, strictness_survived
from vedette.export import graphs
from vedette.export.passes import int8
from vedette.images import Pixels
from vedette.runtime.backends.openvino import OpenVinoBackend, openvino
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.outcome import passes
from vedette.storage import write_atomically
from vedette.training import material

log = logging.getLogger(__name__)

FP32, NNCF, OUR_INT8 = "FP32", "NNCF's INT8", "our INT8"
ACCURACY_MARGIN, AUROC_MARGIN = 0.001, 0.002
TIMED_FRAMES = 4096
_NNCF_FRAMES = 300  # its default
_SCORING_BATCH = 256
_MEMBER_COUNTS = 1, 2, 3, 4, 5, 6, 8, 12, 25

Result = TypeVar("Result")


class Quality(msgspec.Struct):
    """As `vedette eval` gives them. The first two are of every frame's label and scores, with no early exit."""

    accuracy: float
    auroc: float
    knowns_kept: float
    unknowns_accepted: float

    def equals(self, ours: "Quality") -> bool:
        return self.accuracy >= ours.accuracy - ACCURACY_MARGIN and self.auroc >= ours.auroc - AUROC_MARGIN


class Ours(msgspec.Struct):
    engines: str
    quality: Quality
    changed: dict[str, float]  # for each workload, the share of decisions that are not the whole ensemble's


class Peer(msgspec.Struct):
    design: Design
    quality: Quality | None  # a backbone alone gives no labels


class Study:
    """One protocol. The peers' networks are those of `plain`, which has separate guards and may have more members."""

    def __init__(self, name: str, data: Path, work: Path, bundle: Bundle, plain: Bundle) -> None:
        self.name, self.bundle, self._plain = name, bundle, plain
        self._data, self._work, self._protocol = data, work, PROTOCOLS[name]
        self.backbone = bundle.manifest.trunk
        if not self.backbone and not set(plain.manifest.members) >= set(bundle.manifest.members):
            raise SystemExit(f"{plain.folder} lacks members of {bundle.folder}")
        if not (self.backbone or (plain.manifest.autoencoder and plain.manifest.gate)):
            raise SystemExit(f"{plain.folder} has no separate guards for the peers; see --plain")
        self._known, self._unknown = self._protocol.test_frames(data, work, bundle.manifest)
        self._frames = np.concatenate([self._known.frames, self._unknown])

    @cached_property
    def workloads(self) -> dict[str, Pixels]:
        shuffled = np.random.default_rng(0).permutation
        return {"known": shuffled(self._known.frames)[:TIMED_FRAMES], "mixed": shuffled(self._frames)[:TIMED_FRAMES]}

    @cached_property
    def ours(self) -> Ours:
        with vedette.load(self.bundle.folder) as cascade:
            name = f"{self.name}.{self.bundle.id}.{cascade.options.backend}-{cascade.options.precision}.json"
            return self._cached(name, Ours, lambda: self._score_ours(cascade))

    @cached_property
    def peers(self) -> list[Peer]:
        if self.backbone:
            return [Peer(Design(each, (), (self._model(self.backbone, each),), None), None) for each in (FP32, NNCF)]
        name = f"{self.name}.{self._plain.id}.{self.bundle.id}.peers.json"
        return self._cached(name, list[Peer], lambda: [*self._score_peers(NNCF), *self._score_peers(OUR_INT8)])

    def _cached(self, name: str, kind: type[Result], make: Callable[[], Result]) -> Result:
        if not (path := self._work / "peers" / name).exists():
            log.info("making %s", name)
            write_atomically(path, msgspec.json.encode(make()))
        return msgspec.json.decode(path.read_bytes(), type=kind)

    @cached_property
    def _held_out(self) -> Dataset:
        """The training frames that `train` calibrates on."""
        recipe, size = self._protocol.recipe, self.bundle.manifest.frame.shape[:2]
        file = self._protocol.training_file(self._data, self._work)
        return material.gather(msgspec.structs.replace(recipe, size=size), file, None, None, None).calibration

    def _model(self, stored: StoredFile, precision: str) -> str:
        source = self.bundle if self.backbone else self._plain
        if precision == FP32:
            return str((source.folder / stored.name).resolve())
        tag = "nncf" if precision == NNCF else source.id
        if not (path := (self._work / "peers" / f"{stored.name}.{tag}.xml").resolve()).exists():
            log.info("quantising %s: %s", stored.name, precision)
            if precision == NNCF:
                model = _by_nncf(core().read_model(source.read(stored)), self._held_out.frames, bool(self.backbone))
            else:
                ranges, style = source.ranges()[stored.name], OpenVinoBackend.int8_style
                quantised = int8.quantise(graphs.parse(source.read(stored)), ranges, style)
                model = core().read_model(quantised.SerializeToString())
            path.parent.mkdir(exist_ok=True)
            openvino.save_model(model, path, compress_to_fp16=False)
        return str(path)

    def _score_ours(self, cascade: Cascade) -> Ours:
        evaluation = Evaluation(cascade, self._known, self._unknown)
        summary, served = evaluation.summary(), evaluation.served
        changed = served.answers != evaluation.complete.answers(served.thresholds)
        return Ours(
            f"{summary.backend} {summary.precision}",
            Quality(summary.accuracy, summary.cascade.auroc, summary.knowns_kept, summary.unknowns_accepted),
            {"known": float(changed[evaluation.is_known].mean()), "mixed": float(changed.mean())},
        )

    def _score_peers(self, precision: str) -> list[Peer]:
        """Each sets its own thresholds by Vedette's rule, at the bundle's keep."""
        manifest, held_out = self._plain.manifest, self._held_out
        guards = tuple(self._model(each, precision) for each in (manifest.autoencoder, manifest.gate))
        stored = dict.fromkeys([*self.bundle.manifest.members, *manifest.members])  # ours first, in our order
        members = tuple(self._model(each, precision) for each in stored)
        frames, tested = np.concatenate([self._frames, held_out.frames]), len(self._frames)
        guarding = {"ssim": similarity(_outputs(guards[0], frames)), "gate": _outputs(guards[1], frames)[0]}
        votes, peers = [_outputs(each, frames) for each in members], []
        for count in sorted({min(each, len(members)) for each in _MEMBER_COUNTS}):
            labels, scores = verdicts(votes[:count])
            test = {check: values[:tested] for check, values in (guarding | scores).items()}
            calibration = {check: values[tested:] for check, values in (guarding | scores).items()}
            for used in (), guards:
                checks = [check for check in self._plain.calibration.thresholds if used or check not in guarding]
                cuts = thresholds.cuts_allowed(len(held_out), self.bundle.calibration.keep, len(checks))
                cuts = thresholds.allowing_for_groups(calibration, shares_of(checks), cuts, held_out.groups)
                least = thresholds.by_cuts(calibration, shares_of(checks), cuts)
                ranks = strictness_survived(test, calibration, manifest, checks)
                quality = self._quality(labels, ranks, passes(test, least))
                peers.append(Peer(Design(precision, used, members[:count], least), quality))
        return peers

    def _quality(self, labels: Labels, scores: Any, accepted: Any) -> Quality:
        count = len(self._known)
        accuracy = (labels[:count] == self._known.labels).mean()
        shares = accuracy, auroc(scores[:count], scores[count:]), accepted[:count].mean(), accepted[count:].mean()
        return Quality(*map(float, shares))


def _by_nncf(model: Any, frames: Pixels, is_backbone: bool) -> Any:
    """A small network's normalisation and head are left alone: NNCF's default would cost it over a point."""
    import nncf

    sample = nncf.Dataset(list(np.random.default_rng(0).permutation(frames)[:_NNCF_FRAMES, None]))
    nodes = [node for node in model.get_ordered_ops() if node.get_type_name() not in ("Constant", "Parameter")]
    kinds, options = [node.get_type_name() for node in nodes], {}
    if not is_backbone:
        convolutions = [place for place, kind in enumerate(kinds) if "Convolution" in kind]
        outside = [node.get_friendly_name() for node in nodes[: convolutions[0]] + nodes[convolutions[-1] + 1 :]]
        options["ignored_scope"] = nncf.Scope(names=outside, validate=False)
    elif {"Softmax", "ScaledDotProductAttention"} & set(kinds):
        options["model_type"] = nncf.ModelType.TRANSFORMER
    return nncf.quantize(model, sample, subset_size=sample.get_length(), **options)


def _outputs(path: str, frames: Pixels) -> Sequence[Any]:
    run = Network(path, Tuning(16, streams=thread_count(), threads=thread_count()))
    parts = [
        [each.copy() for each in run(frames[at:][:_SCORING_BATCH])] for at in range(0, len(frames), _SCORING_BATCH)
    ]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
