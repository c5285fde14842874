"""A distance for models that were trained elsewhere, fitted to their own features on labelled frames."""

import logging
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace

from vedette.bundle import Bundle, store
from vedette.calibration import fitted_frames, held_out
from vedette.calibration.distance import Distance, Features
from vedette.calibration.held_out import HeldOut
from vedette.calibration.ranges import run_chain
from vedette.data import copies
from vedette.data.datasets import Dataset
from vedette.export import graphs
from vedette.images import Pixels
from vedette.progress import progress
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.fusion import Votes

log = logging.getLogger(__name__)

_FEWEST_PICTURES = 3  # of each class
_BATCH = 16
_PREFIX = "distance/"


class Refitted(NamedTuple):
    bundle: Bundle
    known: Dataset  # the frames to set thresholds on
    held_out: HeldOut | None


def with_distance(bundle: Bundle, known: Dataset, options: EngineOptions) -> Refitted | None:
    """None if the members were not imported, or the frames' folders do not name every class."""
    manifest = bundle.manifest
    if not len(labelled := known.only(manifest.classes)) > len(known) / 2:
        return None
    models = [graphs.parse(bundle.read(member)) for member in manifest.members]
    if not all(map(_is_imported, models)):
        return None
    labelled = copies.grouped(labelled)
    pictures = [len(np.unique(labelled.groups[labelled.labels == label])) for label in range(len(manifest.classes))]
    if scarce := [name for name, count in zip(manifest.classes, pictures, strict=True) if count < _FEWEST_PICTURES]:
        log.warning(
            "fitting no distance to these frames: that takes %d pictures of every class, and %d have fewer, such as %r",
            *(_FEWEST_PICTURES, len(scarce), scarce[0]),
        )
        return None

    fitted, aside = held_out.plain_split(labelled, seed=0)
    folds = held_out.folds_of(fitted, seed=0)
    members, columns = [], []
    for stored, original in zip(manifest.members, models, strict=True):
        features = _features(_without_closeness(original), fitted.frames, options)
        if aside is None:
            *_, distance = fits = held_out.distances(features, fitted.labels, folds)
            columns.append(held_out.closeness_columns(fits, features, folds))
        else:
            distance = Distance.fit(features, fitted.labels)
        model = _with_closeness(_without_closeness(original), distance)
        members.append(store(bundle.folder, stored.name.partition(".")[0], "onnx", model.SerializeToString()))

    record = fitted_frames.record(bundle.folder, fitted.frames)
    refitted = Bundle(bundle.folder, replace(manifest, members=members, fitted_frames=record))
    if aside is not None:
        return Refitted(refitted, aside, None)
    in_sample, unseen, sensitivity = np.stack(columns, axis=2)
    unchanged = np.zeros((*unseen.shape, 1), np.float32), np.zeros_like(unseen)
    return Refitted(refitted, fitted, HeldOut(Votes(*unchanged, in_sample), Votes(*unchanged, unseen), sensitivity))


def _is_imported(member: onnx.ModelProto) -> bool:
    """`export` prefixes the names within a user's network."""
    return any(each.name.startswith("own/") for each in member.graph.initializer)


def _without_closeness(member: onnx.ModelProto) -> graphs.Builder:
    graph = graphs.editable(member)
    return graphs.Builder(graphs.editable(graphs.Builder(graph).finish(*graph.outputs[:2])), _PREFIX)


def _penultimate(build: graphs.Builder) -> ir.Value:
    """What the magnitude is the length of."""
    norm = build.graph.outputs[1].producer()
    assert norm and norm.inputs[0]
    return norm.inputs[0]


def _with_closeness(build: graphs.Builder, distance: Distance) -> onnx.ModelProto:
    _, column = distance.add_to(build, _penultimate(build))
    closeness = graphs.as_batch(build("Squeeze", column, [1], name="closeness"), ir.DataType.FLOAT)
    return build.finish(*build.graph.outputs, closeness)


def _features(build: graphs.Builder, frames: Pixels, options: EngineOptions) -> Features:
    tapped = build("Identity", _penultimate(build), name="penultimate")
    tapped.dtype = ir.DataType.FLOAT
    model = onnx.shape_inference.infer_shapes(build.finish(tapped), data_prop=True)
    with progress("measuring features", len(frames)) as advance:
        return run_chain([model], frames, backends.first_usable(options.backend), _BATCH, advance)
