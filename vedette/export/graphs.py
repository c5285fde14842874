"""Small helpers for editing ONNX graphs."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx_ir.passes import common as passes

from vedette.errors import BundleError

OPSET = 19  # the first with FP16 Q/DQ scales, and within what TensorRT 10.3 parses
IR_VERSION = 9
INPUT_NAME = "frames"
_MOST_SHAPE_VALUES = 64


def parse(content: bytes) -> onnx.ModelProto:
    model = onnx.load_model_from_string(content)
    if _names_a_file(model):
        raise BundleError("a graph keeps its weights in another file; a bundle's graphs must be self-contained")
    return model


def _names_a_file(part: Any) -> bool:
    """Tensors also sit in attributes, subgraphs and functions, and any of them can."""
    if isinstance(part, onnx.TensorProto):
        return bool(part.external_data)
    children = (value for field, value in part.ListFields() if field.message_type)
    return any(any(map(_names_a_file, [child] if hasattr(child, "ListFields") else child)) for child in children)


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that read each tensor. Any other name has none."""
    found = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            found[name].append(node)
    return found


def leading_to(nodes: Iterable[onnx.NodeProto], names: Iterable[str]) -> list[onnx.NodeProto]:
    """Those of the ordered nodes that these tensors depend on."""
    needed, live = set(names), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            live.append(node)
    return live[::-1]


def assemble(
    nodes: Iterable[onnx.NodeProto],
    values: dict[str, NDArray[Any]],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """A model from ordered nodes, without the nodes and constants that no output depends on."""
    outputs = list(outputs)
    live = leading_to(nodes, (output.name for output in outputs))
    needed = {name for node in live for name in node.input} | {output.name for output in outputs}
    initializers = [
        numpy_helper.from_array(np.asarray(value), name) for name, value in values.items() if name in needed
    ]
    graph = helper.make_graph(live, "vedette", list(inputs), outputs, initializers)
    for node in graph.node:
        node.name = node.output[0]
        node.ClearField("doc_string")
        node.ClearField("metadata_props")  # exporters leave stack traces with local paths here
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def editable(model: onnx.ModelProto) -> ir.Graph:
    """From a copy, since onnx-ir renames constants in the model that it was given."""
    return ir.from_proto(copy.deepcopy(model)).graph


class Builder:
    """Adds nodes to an onnx-ir graph, as `build("Add", x, np.float32(1))`. What is not a Value becomes a constant."""

    def __init__(self, graph: ir.Graph, prefix: str = "") -> None:
        self.graph = graph
        self._names = (f"{prefix}t{number}" for number in itertools.count())

    @classmethod
    def taking(cls, name: str, dtype: ir.DataType, row_shape: Sequence[int], prefix: str = "") -> "Builder":
        source = ir.val(name, dtype, ["batch", *row_shape])
        return cls(ir.Graph([source], [], nodes=[], opset_imports={"": OPSET}, name="vedette"), prefix)

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> ir.Value:
        node = ir.node(
            operator, [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs], attributes
        )
        node.outputs[0].name = name or next(self._names)
        self.graph.append(node)
        return node.outputs[0]

    def include(self, other: ir.Graph, source: ir.Value, prefix: str = "") -> list[ir.Value]:
        """Move another graph's nodes here, reading `source` in place of its input. Returns its outputs."""
        nodes, constants, outputs = list(other), list(other.initializers.values()), list(other.outputs)
        other.inputs[0].replace_all_uses_with(source)
        other.outputs.clear()
        other.initializers.clear()
        other.remove(nodes)
        for value in (*constants, *(value for node in nodes for value in node.outputs)):
            value.name = f"{prefix}{value.name}"
        self.graph.extend(nodes)
        for value in constants:
            self.graph.register_initializer(value)
        return outputs

    def finish(self, *outputs: ir.Value, share_work: bool = False) -> onnx.ModelProto:
        """Without what no output depends on. `share_work` also merges equal constants and equal nodes."""
        self.graph.outputs[:] = outputs
        model = ir.Model(self.graph, ir_version=IR_VERSION)
        if share_work:
            passes.DeduplicateHashedInitializersPass()(model)
            passes.CommonSubexpressionEliminationPass()(model)
        graph = ir.to_proto(model).graph
        return assemble(graph.node, constants(graph), graph.input, graph.output)

    def _constant(self, content: Any) -> ir.Value:
        value = ir.val(next(self._names), const_value=ir.tensor(np.asarray(content)))
        self.graph.register_initializer(value)
        return value


def chained(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Each reads the first output of the one before. The last one's outputs keep their names."""
    if len(models) == 1:
        return models[0]
    first = editable(models[0])
    build = Builder.taking(
        str(first.inputs[0].name), cast(ir.DataType, first.inputs[0].dtype), row_shape(first.inputs[0])
    )
    outputs = list(build.graph.inputs)
    for index, graph in enumerate([first, *map(editable, models[1:])]):
        outputs = build.include(graph, outputs[0], f"{index}/")
    for output, original in zip(outputs, models[-1].graph.output, strict=True):
        output.name = original.name
    return build.finish(*outputs)


def as_batch(value: ir.Value, dtype: ir.DataType, *sizes: int) -> ir.Value:
    """Declare an output's type."""
    value.dtype, value.shape = dtype, ir.Shape(["batch", *sizes])
    return value


def row_shape(value: ir.Value) -> tuple[Any, ...]:
    assert value.shape is not None
    return tuple(value.shape)[1:]


def tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Of all but the constants. Weights are only declared, since inference copies its model twice."""
    source = model.graph
    small = [each for each in source.initializer if math.prod(each.dims) <= _MOST_SHAPE_VALUES]
    large = [each for each in source.initializer if math.prod(each.dims) > _MOST_SHAPE_VALUES]
    inputs = [*source.input, *(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in large)]
    light = helper.make_graph(source.node, "types", inputs, source.output, small, value_info=source.value_info)
    light_model = helper.make_model(light, opset_imports=model.opset_import, ir_version=model.ir_version)
    graph = onnx.shape_inference.infer_shapes(light_model, data_prop=True).graph
    return {value.name: value.type.tensor_type for value in (*source.input, *graph.value_info, *graph.output)}


def batch_value(name: str, element_type: int, *sizes: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *sizes])
