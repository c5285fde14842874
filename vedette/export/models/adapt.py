"""From a user's ONNX network, which takes normalised floats, to a bundle's graph, which takes frames."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from vedette.errors import InputError
from vedette.export import graphs
from vedette.runtime.backends.base import FrameShape
from vedette.runtime.backends.onnxruntime import open_session

_AFTER_LOGITS = {"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Flatten", "Reshape", "Squeeze"}


def tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    """At our opset, with constants and batch norms folded, and a batch of any size."""
    if any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute):
        raise InputError("it has loops or branches; expected a plain feed-forward network")
    try:
        model = onnx.version_converter.convert_version(model, graphs.OPSET)
    except RuntimeError as error:
        raise InputError(f"it cannot be brought to opset {graphs.OPSET}; export it at that opset ({error})") from error
    model.ir_version = graphs.IR_VERSION
    values = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in values]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type != TensorProto.FLOAT or len(_sizes(inputs[0])) != 4:
        raise InputError(f"its inputs are {[value.name for value in inputs]}; expected one batch of float32 images")
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    with tempfile.TemporaryDirectory() as scratch:
        open_session(model.SerializeToString(), folded_copy=Path(scratch, "folded.onnx"))
        graph = onnx.load(Path(scratch, "folded.onnx")).graph

    constants, fixed_batch = graphs.constants(graph), _sizes(inputs[0])[0]
    for node in graph.node:
        if fixed_batch and node.op_type == "Reshape" and constants.get(node.input[1], [None])[0] == fixed_batch:
            shape = constants[node.input[1]].copy()
            shape[0] = 0 if -1 in shape else -1
            node.input[1] = f"{node.output[0]}/shape"
            constants[node.input[1]] = shape
            node.ClearField("attribute")
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    output = helper.make_tensor_value_info(graph.output[0].name, TensorProto.FLOAT, None)
    return graphs.assemble(graph.node, constants, graph.input, [output])


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def is_channels_last(model: onnx.ModelProto) -> bool:
    sizes = _sizes(model.graph.input[0])
    return sizes[3] in (1, 3) and sizes[1] not in (1, 3)


def declared_shape(model: onnx.ModelProto) -> FrameShape:
    """With 0 for a size that the model leaves open."""
    _, first, second, third = _sizes(model.graph.input[0])
    return (first, second, third) if is_channels_last(model) else (second, third, first)


class Adapter:
    """Puts normalisation before a tidied network, and one tier's outputs after it."""

    def __init__(self, model: onnx.ModelProto, shape: FrameShape, mean: Sequence[float], std: Sequence[float]) -> None:
        if any(ours != theirs > 0 for ours, theirs in zip(shape, declared_shape(model), strict=True)):
            raise InputError(f"it takes height, width and channels {declared_shape(model)}; the bundle has {shape}")
        self._shape, self._channels_last = shape, is_channels_last(model)
        self._mean, self._std = (255 * np.array(each, np.float32).reshape(-1, 1, 1) for each in (mean, std))
        self._build = build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, shape)
        self._pixels = build("Cast", build.graph.inputs[0], to=TensorProto.FLOAT)
        planar = build("Transpose", self._pixels, perm=[0, 3, 1, 2])
        normalised = build("Div", build("Sub", planar, self._mean), self._std)
        if self._channels_last:
            normalised = build("Transpose", normalised, perm=[0, 2, 3, 1])
        (self._output,) = build.include(graphs.editable(model), normalised, "own/")

    def member(self) -> onnx.ModelProto:
        """With no training frames to measure a distance to, closeness is the energy score, log Σ exp logits."""
        build, (last, features) = self._build, self._last_linear_layer()
        logits = build("Flatten", last, name="logits")
        magnitude = build("ReduceL2", build("Flatten", features), [1], keepdims=0, name="magnitude")
        top = build("ReduceMax", logits, [1])
        total = build("ReduceSum", build("Exp", build("Sub", logits, top)), [1])
        closeness = build("Squeeze", build("Add", build("Log", total), top), [1], name="closeness")
        return self._finish(logits, magnitude, closeness)

    def gate(self) -> onnx.ModelProto:
        """The network gives one logit for known, or two: unknown, then known."""
        build = self._build
        logits = build("Flatten", self._last_linear_layer()[0])
        count = _sizes(self._finish(logits).graph.output[0])[1]
        if count > 2:
            raise InputError(f"it has {count} outputs; expected a gate to have 1 or 2")
        known = build("Sigmoid" if count == 1 else "Softmax", logits)
        return self._finish(build("Gather", known, count - 1, axis=1, name="probability"))

    def autoencoder(self) -> onnx.ModelProto:
        """The network returns an image in the layout and the scale of its input."""
        build = self._build

        def as_frames(pixels: ir.Value, name: str) -> ir.Value:
            clipped = build("Clip", pixels, np.float32(0), np.float32(255))
            return build("Cast", build("Add", clipped, np.float32(0.5)), to=TensorProto.UINT8, name=name)

        image = build("Transpose", self._output, perm=[0, 3, 1, 2]) if self._channels_last else self._output
        rebuilt = build("Transpose", build("Add", build("Mul", image, self._std), self._mean), perm=[0, 2, 3, 1])
        model = self._finish(as_frames(self._pixels, "target"), as_frames(rebuilt, "reconstruction"))
        if (shape := tuple(_sizes(model.graph.output[1])[1:])) != self._shape:
            raise InputError(f"it returns images of shape {shape}; expected an autoencoder to return {self._shape}")
        return model

    def _last_linear_layer(self) -> tuple[ir.Value, ir.Value]:
        """Its output and its input: the logits, and the penultimate features."""
        node: Any = self._output.producer()
        while node.op_type in _AFTER_LOGITS:
            node = node.inputs[0].producer()
        logits = node.outputs[0]
        if node.op_type == "Add" and any(each.is_initializer() for each in node.inputs):
            node = next(each for each in node.inputs if not each.is_initializer()).producer()
        if node.op_type not in ("Gemm", "MatMul", "Conv"):
            raise InputError(f"it ends in {node.op_type}; expected a linear layer, whose input is the features")
        return logits, node.inputs[0]

    def _finish(self, *outputs: ir.Value) -> onnx.ModelProto:
        """Runs the graph, to learn its outputs' shapes and to see that a result does not depend on its batch."""
        untyped = self._build.finish(*outputs)
        session = open_session(untyped.SerializeToString())
        frames = np.random.default_rng(0).integers(0, 256, (3, *self._shape), np.uint8)
        try:
            together, alone = (session.run(None, {graphs.INPUT_NAME: batch}) for batch in (frames, frames[2:]))
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise InputError(f"it fails on {self._shape} frames in batches of 1 and 3: {error}") from error
        for whole, single in zip(together, alone, strict=True):
            if len(whole) != 3 or not np.allclose(whole[2:], single, 1e-3, 1 if whole.dtype == np.uint8 else 1e-3):
                raise InputError(
                    "its result for a frame depends on the batch; export it in eval mode, with a dynamic batch"
                )
        for output, result in zip(outputs, together, strict=True):
            graphs.as_batch(output, ir.DataType.from_numpy(result.dtype), *result.shape[1:])
        return self._build.finish(*outputs)
