"""From a user's ONNX network, which takes normalised floats, to a bundle's graph, which takes frames."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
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
    return onnx.compose.add_prefix(graphs.assemble(graph.node, constants, graph.input, [output]), "own/")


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
        self._values: dict[str, NDArray[Any]] = graphs.constants(model.graph)
        self._values["levels_mean"] = 255 * np.array(mean, np.float32).reshape(-1, 1, 1)
        self._values["levels_std"] = 255 * np.array(std, np.float32).reshape(-1, 1, 1)
        self._nodes: list[onnx.NodeProto] = []
        self._pixels = self._add("Cast", graphs.INPUT_NAME, to=TensorProto.FLOAT)
        planar = self._add("Transpose", self._pixels, perm=[0, 3, 1, 2])
        normalised = self._add("Div", self._add("Sub", planar, "levels_mean"), "levels_std")
        if self._channels_last:
            self._add("Transpose", normalised, perm=[0, 2, 3, 1])
        self._nodes[-1].output[0] = model.graph.input[0].name
        self._nodes += model.graph.node
        self._output = model.graph.output[0].name

    def member(self) -> onnx.ModelProto:
        """With no training frames to measure a distance to, closeness is the energy score, log Σ exp logits."""
        logits, features = self._last_linear_layer()
        self._add("Flatten", logits, name="logits")
        self._add("ReduceL2", self._add("Flatten", features), self._constant([1]), keepdims=0, name="magnitude")
        top = self._add("ReduceMax", "logits", self._constant([1]))
        total = self._add("ReduceSum", self._add("Exp", self._add("Sub", "logits", top)), self._constant([1]))
        self._add("Squeeze", self._add("Add", self._add("Log", total), top), self._constant([1]), name="closeness")
        return self._finish("logits", "magnitude", "closeness")

    def gate(self) -> onnx.ModelProto:
        """The network gives one logit for known, or two: unknown, then known."""
        logits = self._add("Flatten", self._last_linear_layer()[0], name="gate_logits")
        count = _sizes(self._finish(logits).graph.output[0])[1]
        if count > 2:
            raise InputError(f"it has {count} outputs; expected a gate to have 1 or 2")
        known = self._add("Sigmoid" if count == 1 else "Softmax", logits)
        self._add("Gather", known, self._constant(count - 1), axis=1, name="probability")
        return self._finish("probability")

    def autoencoder(self) -> onnx.ModelProto:
        """The network returns an image in the layout and the scale of its input."""
        image = self._add("Transpose", self._output, perm=[0, 3, 1, 2]) if self._channels_last else self._output
        levels = self._add("Add", self._add("Mul", image, "levels_std"), "levels_mean")
        for name, pixels in (
            ("target", self._pixels),
            ("reconstruction", self._add("Transpose", levels, perm=[0, 2, 3, 1])),
        ):
            clipped = self._add("Clip", pixels, self._constant(np.float32(0)), self._constant(np.float32(255)))
            self._add(
                "Cast", self._add("Add", clipped, self._constant(np.float32(0.5))), to=TensorProto.UINT8, name=name
            )
        model = self._finish("target", "reconstruction")
        if (shape := tuple(_sizes(model.graph.output[1])[1:])) != self._shape:
            raise InputError(f"it returns images of shape {shape}; expected an autoencoder to return {self._shape}")
        return model

    def _last_linear_layer(self) -> tuple[str, str]:
        """Its output and its input: the logits, and the penultimate features."""
        maker = {output: node for node in self._nodes for output in node.output}
        node = maker[self._output]
        while node.op_type in _AFTER_LOGITS:
            node = maker[node.input[0]]
        logits = node.output[0]
        if node.op_type == "Add" and self._values.keys() & set(node.input):
            node = maker[next(name for name in node.input if name not in self._values)]
        if node.op_type not in ("Gemm", "MatMul", "Conv"):
            raise InputError(f"it ends in {node.op_type}; expected a linear layer, whose input is the features")
        return logits, node.input[0]

    def _add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._values)}"
        self._values[name] = np.asarray(value, getattr(value, "dtype", np.int64))
        return name

    def _finish(self, *names: str) -> onnx.ModelProto:
        """Runs the graph, to learn its outputs' shapes and to see that a result does not depend on its batch."""
        inputs = [graphs.batch_value(graphs.INPUT_NAME, TensorProto.UINT8, *self._shape)]
        untyped = graphs.assemble(self._nodes, self._values, inputs, map(helper.make_empty_tensor_value_info, names))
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
        outputs = [
            graphs.batch_value(name, helper.np_dtype_to_tensor_dtype(result.dtype), *result.shape[1:])
            for name, result in zip(names, together, strict=True)
        ]
        return graphs.assemble(self._nodes, self._values, inputs, outputs)
