"""Changes to one network's FP32 graph. Tensors keep their names, so its INT8 ranges still apply."""

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.errors import BundleError
from vedette.export import graphs
from vedette.runtime.backends.base import FrameShape
from vedette.runtime.backends.onnx_input import input_row

RESIZE_PREFIX = "resize/"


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


def join_hard_swishes(model: onnx.ModelProto) -> None:
    """x · HardSigmoid(x) becomes one operator, in place. OpenVINO fuses that into a convolution, and not the two."""
    gates = {node.output[0]: node for node in model.graph.node if node.op_type == "HardSigmoid"}
    for node in model.graph.node:
        gate = next((gates[name] for name in node.input if name in gates), None)
        if node.op_type == "Mul" and gate and gate.input[0] in node.input:
            given = graphs.attributes(gate)
            if np.allclose([given.get("alpha", 0.2), given.get("beta", 0.5)], [1 / 6, 0.5]):
                node.op_type = "HardSwish"
                node.input.remove(gate.output[0])


def with_rmse(autoencoder: onnx.ModelProto) -> onnx.ModelProto:
    """The autoencoder with one output, 1 − RMSE / 255, in place of its two images."""
    build = graphs.Builder(graphs.editable(autoencoder), "rmse/")
    # TensorRT allows no uint8 inside a graph, so Floor stands for the images' final casts.
    casts = [image.producer() for image in build.graph.outputs]
    target, rebuilt = (build("Floor", cast.inputs[0]) for cast in casts if cast)
    error = build("Div", build("Sub", target, rebuilt), np.float32(255))
    root = build("Sqrt", build("ReduceMean", build("Mul", error, error), [1, 2, 3], keepdims=0))
    return build.finish(graphs.as_batch(build("Sub", np.float32(1), root, name="rmse"), ir.DataType.FLOAT))


def fed_from(model: onnx.ModelProto, frame_shape: FrameShape) -> onnx.ModelProto:
    """A graph that takes frames of another size gets them resized by area, on the device, from the one upload."""
    row, dtype = input_row(model.graph)
    if dtype != np.uint8 or row == frame_shape:
        return model
    graph = graphs.editable(model)
    readers = graph.inputs[0].consumers()
    if row[2:] != frame_shape[2:] or any(reader.op_type not in ("Cast", "Shape") for reader in readers):
        raise BundleError(f"a graph takes frames of {row}, which cannot be made from the bundle's {frame_shape}")
    build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, frame_shape, RESIZE_PREFIX)
    planes = build("Transpose", build("Cast", build.graph.inputs[0], to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    down, across = (area_weights(frame_shape[axis], row[axis]) for axis in (0, 1))
    resized = build("MatMul", down, build("MatMul", planes, across.T.copy()))
    levels = build("Floor", build("Add", resized, np.float32(0.5)))  # as the uint8 frames that it was trained on
    return build.finish(*build.include(graph, build("Transpose", levels, perm=[0, 2, 3, 1])))


def area_weights(size: int, new_size: int) -> NDArray[np.float32]:
    """[new_size, size]: how much of each new pixel each old one covers."""
    edges, old = np.linspace(0, size, new_size + 1)[:, None], np.arange(size)
    overlaps = np.minimum(edges[1:], old + 1) - np.maximum(edges[:-1], old)
    return (overlaps.clip(min=0) * new_size / size).astype(np.float32)
