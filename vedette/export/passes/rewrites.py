"""Changes to one network's FP32 graph. Tensors keep their names, so its INT8 ranges still apply."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from vedette.export import graphs


def crop_padded_taps(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the rows and columns of each kernel that only ever see padding. The result is exact.

    Late layers shrink small frames to one or two pixels, where most of a 3×3 kernel hangs over the edge.
    """
    types, values = graphs.tensor_types(model), graphs.constants(model.graph)
    for node in model.graph.node:
        given = graphs.attributes(node)
        if node.op_type != "Conv" or node.input[1] not in values or node.input[0] not in types:
            continue
        sizes = [dim.dim_value for dim in types[node.input[0]].shape.dim[2:]]
        kernel, pads, strides = values[node.input[1]], list(given.get("pads", [0] * 4)), given.get("strides", [1, 1])
        explicit = set(given.get("dilations", [1])) == {1} and given.get("auto_pad", b"NOTSET") == b"NOTSET"
        if len(sizes) != 2 or not all(sizes) or not explicit:
            continue
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            taps, before = kernel.shape[2 + axis], pads[axis]
            last_start = (size + before + pads[2 + axis] - taps) // stride * stride - before
            first, stop = max(0, -last_start), min(taps, size + before)
            if first < stop and stop - first < taps:
                kernel = kernel.take(range(first, stop), 2 + axis)
                pads[axis], pads[2 + axis] = before - first, max(0, last_start + stop - size)
        if kernel.shape != values[node.input[1]].shape:
            node.input[1] = f"{node.output[0]}/cropped"
            values[node.input[1]] = kernel
            del node.attribute[:]
            given |= {"pads": pads, "kernel_shape": kernel.shape[2:]}
            node.attribute.extend(helper.make_attribute(name, value) for name, value in given.items())
    return graphs.assemble(model.graph.node, values, model.graph.input, model.graph.output)


def with_rmse(autoencoder: onnx.ModelProto) -> onnx.ModelProto:
    """The autoencoder with one output, 1 − RMSE / 255, in place of its two images."""
    graph = autoencoder.graph
    # TensorRT allows no uint8 inside a graph, so Floor stands for the images' final casts.
    before_cast = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast"}
    nodes = [
        helper.make_node("Floor", [before_cast[graph.output[0].name]], ["rmse/target"]),
        helper.make_node("Floor", [before_cast[graph.output[1].name]], ["rmse/reconstruction"]),
        helper.make_node("Sub", ["rmse/target", "rmse/reconstruction"], ["rmse/levels"]),
        helper.make_node("Div", ["rmse/levels", "rmse/range"], ["rmse/error"]),
        helper.make_node("Mul", ["rmse/error", "rmse/error"], ["rmse/squared"]),
        helper.make_node("ReduceMean", ["rmse/squared", "rmse/axes"], ["rmse/mean"], keepdims=0),
        helper.make_node("Sqrt", ["rmse/mean"], ["rmse/root"]),
        helper.make_node("Sub", ["rmse/one", "rmse/root"], ["rmse"]),
    ]
    values: dict[str, Any] = graphs.constants(graph) | {
        "rmse/range": np.array(255, np.float32),
        "rmse/one": np.array(1, np.float32),
        "rmse/axes": np.array([1, 2, 3], np.int64),
    }
    return graphs.assemble([*graph.node, *nodes], values, graph.input, [graphs.batch_value("rmse", TensorProto.FLOAT)])
