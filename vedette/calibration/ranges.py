"""INT8 ranges: how far each quantised tensor reaches on real frames."""

import numpy as np
import onnx
from onnx import helper

from vedette.bundle import Ranges
from vedette.export import graphs
from vedette.export.passes import int8
from vedette.images import Pixels
from vedette.runtime.backends.onnxruntime import open_session

_BATCH_PIXELS = 32 * 32 * 32
_FRAME_PERCENTILE = 99  # one odd frame in a hundred may clip, rather than coarsen the grid for all


def measure(graph: bytes, frames: Pixels) -> Ranges:
    model = graphs.parse(graph)
    names = list(int8.quantised_inputs(model, every_output=True))
    if not names:
        return {}
    nodes, outputs = list(model.graph.node), []
    for name in names:
        nodes.append(helper.make_node("Flatten", [name], [f"{name}/flat"]))
        for reduction in ("ReduceMin", "ReduceMax"):
            outputs.append(helper.make_tensor_value_info(f"{name}/{reduction}", onnx.TensorProto.FLOAT, None))
            nodes.append(helper.make_node(reduction, [f"{name}/flat", "row_axis"], [outputs[-1].name], keepdims=0))
    values = graphs.constants(model.graph) | {"row_axis": np.array([1], np.int64)}
    session = open_session(graphs.assemble(nodes, values, model.graph.input, outputs).SerializeToString())

    size = max(1, _BATCH_PIXELS // (frames.shape[1] * frames.shape[2]))
    batches = [session.run(None, {"frames": frames[start : start + size]}) for start in range(0, len(frames), size)]
    extremes = [np.concatenate(column) for column in zip(*batches, strict=True)]
    return {
        name: (float(np.percentile(lows, 100 - _FRAME_PERCENTILE)), float(np.percentile(highs, _FRAME_PERCENTILE)))
        for name, lows, highs in zip(names, extremes[::2], extremes[1::2], strict=True)
    }
