"""Small helpers for editing ONNX graphs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from vedette.errors import BundleError

OPSET = 19  # the first with FP16 Q/DQ scales, and within what TensorRT 10.3 parses
IR_VERSION = 9
INPUT_NAME = "frames"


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


def assemble(
    nodes: Iterable[onnx.NodeProto],
    values: dict[str, NDArray[Any]],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """A model from ordered nodes, without the nodes and constants that no output depends on."""
    outputs = list(outputs)
    needed = {output.name for output in outputs}
    live = []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            live.append(node)
    initializers = [
        numpy_helper.from_array(np.asarray(value), name) for name, value in values.items() if name in needed
    ]
    graph = helper.make_graph(live[::-1], "vedette", list(inputs), outputs, initializers)
    for node in graph.node:
        node.name = node.output[0]
        node.ClearField("doc_string")
        node.ClearField("metadata_props")  # exporters leave stack traces with local paths here
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}


def batch_value(name: str, element_type: int, *sizes: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, ["batch", *sizes])
