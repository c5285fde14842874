"""FP16 graphs: convolutions, linear layers and what lies between them, with any Q/DQ pairs.

The rest stays in FP32: whatever comes before the first of those layers or after the last, and every operator that
sums, squares or divides by a variable. Inputs and outputs keep their types.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper

from vedette.export import graphs

_LAYERS = {"Conv", "ConvTranspose", "Gemm"}  # MatMul only between them: closeness subtracts the squares of its results
_BOUNDS = {*_LAYERS, "LayerNormalization"}  # which stays in FP32, but shows how far a transformer reaches
_PAIRS = {"QuantizeLinear", "DequantizeLinear"}
_SAFE_BETWEEN_LAYERS = {
    *("Add", "Mul", "BatchNormalization", "AveragePool", "MaxPool"),
    *("Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"),
    *("Concat", "DepthToSpace", "Flatten", "Identity", "Pad", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
    *("Erf", "Gather", "MatMul", "Softmax"),
}
_LARGEST = float(np.finfo(np.float16).max)


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """A tensor's own name stays FP32 and `name/half` is its twin. `assemble` drops the casts that nothing reads."""
    values = graphs.constants(model.graph)
    types = {name: kind.elem_type for name, kind in graphs.tensor_types(model).items()}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    too_large = {name for name, value in values.items() if value.dtype == np.float32 and (abs(value) > _LARGEST).any()}
    inner = _reached_from_layers(model.graph.node, forwards=True) & _reached_from_layers(model.graph.node, False)
    nodes: list[onnx.NodeProto] = []
    halved: set[str] = set()

    def runs_in_half(node: onnx.NodeProto) -> bool:
        if too_large.intersection(node.input) or not all(name in types for name in (*node.input, *node.output) if name):
            return False
        squares = node.op_type == "Mul" and node.input[0] == node.input[1]
        shrinks = node.op_type == "Div" and bool((abs(values.get(node.input[1], np.zeros(1))) >= 1).all())
        safe = (node.op_type in _SAFE_BETWEEN_LAYERS or shrinks) and node.output[0] in inner and not squares
        return safe or (node.op_type in _LAYERS | _PAIRS and not _has_factors(node))

    def twin(name: str) -> str:
        return f"{name}/half" if types.get(name) == TensorProto.FLOAT else name

    def read_in_half(name: str) -> str:
        if twin(name) != name and name not in halved:
            halved.add(name)
            if name in values:
                values[twin(name)] = values[name].astype(np.float16)
            else:
                nodes.append(helper.make_node("Cast", [name], [twin(name)], to=TensorProto.FLOAT16))
        return twin(name)

    for node in model.graph.node:
        if not runs_in_half(node):
            nodes.append(node)
            continue
        data_inputs = 1 if node.op_type == "Resize" else len(node.input)  # its scales must be FP32
        inputs = [*map(read_in_half, node.input[:data_inputs]), *node.input[data_inputs:]]
        nodes.append(helper.make_node(node.op_type, inputs, [twin(name) for name in node.output]))
        nodes[-1].attribute.extend(node.attribute)
        for name in node.output:
            if twin(name) != name:
                halved.add(name)
                nodes.append(helper.make_node("Cast", [twin(name)], [name], to=TensorProto.FLOAT))
    return graphs.assemble(nodes, values, model.graph.input, model.graph.output)


def _has_factors(node: onnx.NodeProto) -> bool:
    """TensorRT makes FP32 constants of a Gemm's, and strong typing will not mix those with FP16."""
    given = graphs.attributes(node)
    return node.op_type == "Gemm" and (given.get("alpha", 1), given.get("beta", 1)) != (1, 1)


def _reached_from_layers(nodes: Iterable[onnx.NodeProto], forwards: bool) -> set[str]:
    """The tensors that depend on a layer or, going backwards, that a layer depends on."""
    reached: set[str] = set()
    for node in list(nodes)[:: 1 if forwards else -1]:
        near, far = (node.input, node.output) if forwards else (node.output, node.input)
        if node.op_type in _BOUNDS or reached.intersection(near):
            reached.update(name for name in far if name)
    return reached
