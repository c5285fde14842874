"""A gate with no weights, for bundles that bring none: it refuses what a failed camera sends.

A classifier that was never shown a blank or a noisy frame may be confident about one.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from vedette.export import graphs
from vedette.runtime.backends.base import FrameShape

_VARIANCE_FLOOR = 1.0  # grey levels squared: with less than this, a frame is blank


def signal_gate(shape: FrameShape) -> onnx.ModelProto:
    """(1 + ρ) / 2, with ρ the correlation of neighbouring pixels: near 1 in a picture, 0 in noise or a blank."""
    integers = {"space": [1, 2], "frame": [1, 2, 3], "across": [2], "0": [0], "1": [1], "-1": [-1], "end": [shape[1]]}
    values = {name: np.array(value, np.int64) for name, value in integers.items()}
    floats = {"floor": np.array(_VARIANCE_FLOOR, np.float32), "half": np.array(0.5, np.float32)}
    nodes = [
        helper.make_node("Cast", [graphs.INPUT_NAME], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["pixels", "space"], ["mean"]),
        helper.make_node("Sub", ["pixels", "mean"], ["centred"]),
        helper.make_node("Slice", ["centred", "0", "-1", "across"], ["left"]),
        helper.make_node("Slice", ["centred", "1", "end", "across"], ["right"]),
        helper.make_node("Mul", ["left", "right"], ["products"]),
        helper.make_node("ReduceMean", ["products", "frame"], ["covariance"], keepdims=0),
        helper.make_node("Mul", ["centred", "centred"], ["squares"]),
        helper.make_node("ReduceMean", ["squares", "frame"], ["variance"], keepdims=0),
        helper.make_node("Add", ["variance", "floor"], ["floored"]),
        helper.make_node("Div", ["covariance", "floored"], ["correlation"]),
        helper.make_node("Mul", ["correlation", "half"], ["halved"]),
        helper.make_node("Add", ["halved", "half"], ["probability"]),
    ]
    frames = graphs.batch_value(graphs.INPUT_NAME, TensorProto.UINT8, *shape)
    return graphs.assemble(nodes, values | floats, [frames], [graphs.batch_value("probability", TensorProto.FLOAT)])
