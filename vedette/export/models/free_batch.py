"""Lets a graph that was traced at one batch size take any.

Tracing writes the batch into shapes, and into constants such as a class token. This follows the batch through the
graph, by inferring each tensor's shape at the traced batch and at a larger one, and rewrites what names it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vedette.errors import EngineError
from vedette.export import graphs

_GROWTH = 7  # the larger batch, over the traced one
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "MatMul"}
_MOST_SHAPE_NUMBERS = 64  # inference reads shapes, axes and pads, and no weights


@dataclass(frozen=True)
class _Batched:
    """Where a tensor holds the batch. Its axis may have merged with others, as in [tokens × batch, width]."""

    axis: int
    outer: int = 1  # the size of what has merged in before the batch


def free_batch(model: onnx.ModelProto, traced: int) -> onnx.ModelProto:
    """Raises EngineError where it loses track. Compare the result with the model, since it cannot always tell."""
    rewriter = _Rewriter(model, traced)
    for node in model.graph.node:
        try:
            rewriter.add(node)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise EngineError(f"its {node.op_type} depends on the batch size ({error})") from error
    return graphs.assemble(rewriter.nodes, rewriter.constants, model.graph.input, model.graph.output)


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, traced: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = graphs.constants(model.graph)
        self._traced, self._input = traced, model.graph.input[0].name
        self._batched = {self._input: _Batched(0)}
        frames = model.graph.input[0].type.tensor_type
        row = [dim.dim_value for dim in frames.shape.dim[1:]]
        self._before, self._after = (
            {self._input: helper.make_tensor_type_proto(frames.elem_type, [batch, *row])}
            for batch in (traced, _GROWTH * traced)
        )

    def add(self, original: onnx.NodeProto) -> None:
        self._infer(original, self._before)
        node = onnx.NodeProto()
        node.CopyFrom(original)
        source = next((name for name in node.input if name in self._batched), None)
        if source and self._moves_batch(node, source):
            self._add_reshaping(node, self._batched[source])
            return
        if source and (node.op_type in _BROADCASTING or node.op_type == "Concat"):
            self._repeat_constants(node, source)
        elif source and node.op_type == "Expand" and node.input[1] in self.constants:
            shape = self.constants[node.input[1]].copy()
            if (axis := self._batched[source].axis - len(self._shape(source))) >= -len(shape):
                shape[axis] = 1
            node.input[1] = self._constant(shape)
        elif source and node.op_type == "Resize" and len(node.input) == 4 and "axes" not in graphs.attributes(node):
            scales = np.divide(self._shape(node.output[0]), self._shape(source), dtype=np.float32)
            node.input[1:] = ["", self._constant(scales)]
        self.nodes.append(node)
        self._infer(node, self._after)
        for name in filter(None, node.output):
            sizes = zip(self._shape(name), _sizes(self._after[name]), strict=True)
            if source and (grown := [axis for axis, (before, after) in enumerate(sizes) if before != after]):
                self._batched[name] = _Batched(grown[0], self._batched[source].outer)

    def _moves_batch(self, node: onnx.NodeProto, source: str) -> bool:
        if node.op_type == "Unsqueeze":  # where the batch is merged, this may be what gives it an axis
            return self._shape(source)[self._batched[source].axis] != self._traced
        return node.op_type in ("Reshape", "Flatten", "Squeeze")

    def _add_reshaping(self, node: onnx.NodeProto, batched: _Batched) -> None:
        old, new = self._shape(node.input[0]), self._shape(node.output[0])
        if batched.outer > 1 or old[: batched.axis + 1] != new[: batched.axis + 1]:
            # The batch keeps its place in memory: it is in the first axis that holds what preceded it, and it.
            blocks = math.prod(old[: batched.axis]) * batched.outer
            axes = (axis for axis in range(len(new)) if math.prod(new[: axis + 1]) >= blocks * self._traced)
            axis = next(axes, 0)
            # A batch of one may end that axis or start the next. It ends the rows of a matrix, [tokens × batch, width].
            if math.prod(new[: axis + 1]) == blocks > 1 and len(new) > max(2, axis + 1):
                axis += 1
            batched = _Batched(axis, blocks // math.prod(new[:axis]))
        if not new:
            raise EngineError(f"its {node.op_type} drops the batch")
        keeps_batch = batched.axis == 0 == self._batched[node.input[0]].axis and old[0] == new[0]
        shape = [(0 if keeps_batch else -1) if axis == batched.axis else size for axis, size in enumerate(new)]
        if keeps_batch and len(new) == 2:
            self.nodes.append(helper.make_node("Flatten", node.input[:1], node.output))
        else:
            self.nodes.append(helper.make_node("Reshape", [node.input[0], self._constant(shape)], node.output))
        self._batched[node.output[0]] = batched
        self._grow(node.output[0], self._before[node.output[0]], batched.axis)

    def _repeat_constants(self, node: onnx.NodeProto, source: str) -> None:
        """A constant that was laid out for each traced frame is laid out for each frame, or left to broadcast."""
        batched, traced_shape = self._batched[source], self._shape(source)
        from_end = batched.axis - len(traced_shape)
        if node.op_type == "MatMul" and from_end >= -2:
            return
        for position, name in enumerate(node.input):
            value = self.constants.get(name)
            if value is None or value.ndim < -from_end or value.shape[from_end] != traced_shape[from_end]:
                continue
            axis = value.ndim + from_end
            one = value.reshape(math.prod(value.shape[:axis]) * batched.outer, self._traced, -1)[:, :1]
            if value.shape[axis] == self._traced and node.op_type != "Concat":
                node.input[position] = self._constant(value.take([0], axis))
                continue
            count = self._node("Shape", self._input, end=1)
            repeats = self._node("Concat", self._constant([1]), count, self._constant([1]), axis=0)
            shape = [-1 if each == axis else size for each, size in enumerate(value.shape)]
            repeated = self._node("Reshape", self._node("Expand", self._constant(one), repeats), self._constant(shape))
            node.input[position] = repeated
            self._grow(repeated, self._type(name, self._before), axis)

    def _infer(self, node: onnx.NodeProto, types: dict[str, onnx.TypeProto]) -> None:
        small = [
            name for name in node.input if name in self.constants and self.constants[name].size <= _MOST_SHAPE_NUMBERS
        ]
        types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, graphs.OPSET),
            node,
            {name: self._type(name, types) for name in node.input if name},
            {name: numpy_helper.from_array(self.constants[name]) for name in small},
            opset_imports=[helper.make_opsetid("", graphs.OPSET)],
        )
        known = (types[name].tensor_type for name in node.output if name)
        if not all(each.HasField("shape") and all(dim.dim_value for dim in each.shape.dim) for each in known):
            raise EngineError(f"the shape after its {node.op_type} depends on the batch size, or on the pixels")

    def _type(self, name: str, types: dict[str, onnx.TypeProto]) -> onnx.TypeProto:
        if (value := self.constants.get(name)) is None:
            return types[name]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    def _shape(self, name: str) -> list[int]:
        return _sizes(self._before[name])

    def _grow(self, name: str, traced: onnx.TypeProto, axis: int) -> None:
        self._after[name] = grown = onnx.TypeProto()
        grown.CopyFrom(traced)
        grown.tensor_type.shape.dim[axis].dim_value *= _GROWTH

    def _constant(self, value: Any) -> str:
        name = f"batch/c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def _node(self, kind: str, *inputs: str, **settings: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"batch/t{len(self.nodes)}"], **settings))
        return self.nodes[-1].output[0]


def _sizes(kind: onnx.TypeProto) -> list[int]:
    return [dim.dim_value for dim in kind.tensor_type.shape.dim]
