"""INT8 ranges: how far each quantised tensor reaches on real frames."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from vedette.bundle import FRAMES, Bundle, Ranges
from vedette.engines.derive import network
from vedette.export import graphs
from vedette.export.passes import int8
from vedette.images import Pixels
from vedette.runtime.backends.onnxruntime import open_session

_BATCH_VALUES = 32 * 32 * 32 * 3
_FRAME_PERCENTILE = 99  # one odd frame in a hundred may clip, rather than coarsen the grid for all


def measure(bundle: Bundle, frames: Pixels) -> dict[str, Ranges]:
    """For each of the bundle's graphs, by its file's name."""
    tiers, inputs, found = bundle.manifest.tiers, {FRAMES: frames}, {}
    for tier in tiers:
        for stored in tier.graphs:
            model = network(bundle, stored)
            found[stored.name] = _measure_graph(model, inputs[tier.reads])
        if any(later.reads == tier.kind for later in tiers):
            inputs[tier.kind] = _run(model, inputs[tier.reads])[0]
    return found


def _measure_graph(model: onnx.ModelProto, rows: NDArray[Any]) -> Ranges:
    names = list(int8.quantised_inputs(model, every_output=True))
    if not names:
        return {}
    build = graphs.Builder(graphs.editable(model), "range/")
    values = ir.convenience.create_value_mapping(build.graph)
    flat = [build("Flatten", values[name]) for name in names]
    probes = [build(reduction, each, [1], keepdims=0) for each in flat for reduction in ("ReduceMin", "ReduceMax")]
    extremes = _run(build.finish(*probes), rows)
    return {
        name: (float(np.percentile(lows, 100 - _FRAME_PERCENTILE)), float(np.percentile(highs, _FRAME_PERCENTILE)))
        for name, lows, highs in zip(names, extremes[::2], extremes[1::2], strict=True)
    }


def _run(model: onnx.ModelProto, rows: NDArray[Any]) -> list[NDArray[Any]]:
    session, name = open_session(model.SerializeToString()), model.graph.input[0].name
    size = max(1, _BATCH_VALUES // rows[0].size)
    batches = [session.run(None, {name: rows[start : start + size]}) for start in range(0, len(rows), size)]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]
