"""A quantised graph as plain float32, so that every backend can build it, and quantise it in its own way.

Weights keep their rounded values. Activations are no longer rounded, but are still clipped to their ranges, since
quantisers drop a ReLU or a ReLU6 that the range implies.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.errors import InputError
from vedette.export import graphs

_INTEGER_LAYERS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_SAME_AS_FLOAT = "Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul", "Sigmoid", "Softmax"
_OPERATORS = {
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QGemm", *_INTEGER_LAYERS),
    *(f"QLinear{name}" for name in ("Conv", "Concat", *_SAME_AS_FLOAT)),
}


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _OPERATORS for node in model.graph.node)


def dequantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of a graph with its constants folded. What this adds to constants is left to be folded too."""
    rewriter = _Rewriter(graphs.constants(model.graph))
    for node in model.graph.node:
        rewriter.add(node)
    return graphs.assemble(rewriter.nodes, rewriter.constants, model.graph.input, model.graph.output)


class _Rewriter:
    """Each quantised activation keeps its name, and holds the real number that it stood for."""

    def __init__(self, constants: dict[str, NDArray[Any]]) -> None:
        self.constants = constants
        self.nodes: list[onnx.NodeProto] = []
        self._real: set[str] = set()  # of which no scale or zero point need be taken off

    def add(self, node: onnx.NodeProto) -> None:
        kind, inputs, result = node.op_type, [*node.input, "", ""], node.output[0]
        settings = graphs.attributes(node)
        if kind not in _OPERATORS:
            self.nodes.append(node)
        elif settings.get("block_size") or settings.pop("channels_last", 0):
            raise InputError(f"its {kind} is quantised in a form that cannot be undone; give the floating-point model")
        elif kind == "QuantizeLinear":
            self._clip(inputs[0], inputs[1], inputs[2], result)
        elif kind == "DequantizeLinear":
            self._node("Identity", [self._unscaled(inputs[:3], settings.get("axis", 1))], result)
        elif kind == "DynamicQuantizeLinear":
            self._node("Identity", inputs[:1], result)
            self.constants |= {node.output[1]: np.ones((), np.float32), node.output[2]: np.zeros((), np.uint8)}
        elif kind in _INTEGER_LAYERS:
            axis = 0 if kind == "ConvInteger" else -1
            factors = [self._unscaled([inputs[index], "", inputs[index + 2]], axis) for index in (0, 1)]
            self._node(_INTEGER_LAYERS[kind], factors, result, **settings)
        else:
            self._add_scaled_operator(kind.removeprefix("QLinear").removeprefix("Q"), node, settings)
        if kind in _OPERATORS or (kind != "Cast" and inputs[0] in self._real):
            self._real.update(node.output)

    def _add_scaled_operator(self, kind: str, node: onnx.NodeProto, settings: dict[str, Any]) -> None:
        """Its inputs are triples of data, scale and zero point, with a bias and the result's scale and zero point."""
        inputs, bias, axis = [*node.input], "", -1
        if kind == "Concat":
            grid, triples = inputs[:2], inputs[2:]
        elif kind == "Gemm":
            triples, (bias, *grid), axis = inputs[:6], [*inputs, "", "", ""][6:9], 0 if settings.get("transB") else 1
        elif kind == "Conv":
            triples, grid, bias, axis = inputs[:6], inputs[6:8], [*inputs, ""][8], 0
        else:
            count = 6 if len(inputs) > 6 else 3
            triples, grid = inputs[:count], [*inputs, ""][count : count + 2]
        operands = [self._unscaled(triples[first : first + 3], axis) for first in range(0, len(triples), 3)]
        if bias:
            scale = self.constants[inputs[1]] * self.constants[inputs[4]] * settings.get("alpha", 1)
            operands.append(self._constant(self.constants[bias] * scale))
        settings.pop("opset", None)
        result = self._node(kind, operands, "" if grid[0] else node.output[0], **settings)
        if grid[0]:
            self._clip(result, grid[0], grid[1], node.output[0])

    def _unscaled(self, triple: list[str], axis: int) -> str:
        name, scale_name, zero_name = triple
        if name in self._real:
            return name
        scale, zero = self._grid(scale_name, zero_name)
        if (weights := self.constants.get(name)) is not None:
            shape = [-1 if each == axis % weights.ndim else 1 for each in range(weights.ndim)]
            return self._constant((weights.astype(np.float64) - zero.reshape(shape)) * scale.reshape(shape))
        numbers = self._node("Cast", [name], to=TensorProto.FLOAT)  # the model's own integer input
        return self._node("Mul", [self._node("Sub", [numbers, self._constant(zero)]), self._constant(scale)])

    def _clip(self, name: str, scale_name: str, zero_name: str, result: str) -> None:
        scale, zero = self._grid(scale_name, zero_name)
        limits = np.iinfo(zero.dtype)
        ends = (limits.min - zero.astype(np.float64)) * scale, (limits.max - zero.astype(np.float64)) * scale
        self._node("Clip", [name, self._constant(ends[0].min()), self._constant(ends[1].max())], result)

    def _grid(self, scale_name: str, zero_name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        if any(name and name not in self.constants for name in (scale_name, zero_name)):
            raise InputError("it is quantised with scales that vary from run to run; give the floating-point model")
        return self.constants.get(scale_name, np.ones(())), self.constants.get(zero_name, np.zeros((), np.uint8))

    def _constant(self, value: Any) -> str:
        name = f"dequantised/c{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32)
        return name

    def _node(self, kind: str, inputs: list[str], result: str = "", **settings: Any) -> str:
        result = result or f"dequantised/t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [result], **settings))
        return result
