"""TensorRT's rules for explicit INT8. Its builder lets several breaches through, and may then compute nonsense."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from vedette.errors import EngineError
from vedette.export import graphs

_OPSETS = range(13, 21)  # from the first with per-channel scales to the last that TensorRT 10.3 parses
_FIRST_OPSET_WITH_HALF_SCALES = 19
_GROUP_CHANNEL_MULTIPLE = 4
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_UNSUPPORTED = {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"}


def check(model: onnx.ModelProto) -> None:
    """Raises EngineError if the graph breaks a rule."""
    if found := list(_Linter(model).problems()):
        more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
        raise EngineError(f"the graph breaks TensorRT's INT8 rules: {found[0]}{more}; use --precision fp16")


class _Linter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = model.graph.node
        self.opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self.constants = graphs.constants(model.graph)
        self.types = {name: kind.elem_type for name, kind in graphs.tensor_types(model).items()}
        self.types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
        self.writers = {name: node for node in self.nodes for name in node.output}
        self.readers = graphs.readers(model.graph)

    def problems(self) -> Iterator[str]:
        if self.opset not in _OPSETS:
            yield f"its opset is {self.opset}; expected {_OPSETS[0]} to {_OPSETS[-1]}"
        for node in self.nodes:
            yield from (f"{node.op_type} `{node.output[0]}` {problem}" for problem in self._node_problems(node))

    def _node_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        if node.op_type in _UNSUPPORTED:
            yield "is not a Q/DQ operator"
        elif node.op_type in _LAYERS:
            yield from self._layer_problems(node)
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            if len(node.input) < 3 or not all(name in self.constants for name in node.input[1:]):
                yield "lacks a constant scale and zero point"
                return
            yield from self._grid_problems(node)
            if node.op_type == "QuantizeLinear":
                yield from self._pair_problems(node)

    def _grid_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        scale, zero_point = (self.constants[name] for name in node.input[1:])
        if zero_point.dtype != np.int8 or zero_point.any():
            yield "has a zero point that is not an int8 0"
        if not (np.isfinite(scale) & (scale >= np.finfo(scale.dtype).tiny)).all():
            yield f"has a scale that is not a positive, normal {scale.dtype}"
        if scale.dtype == np.float16 and self.opset < _FIRST_OPSET_WITH_HALF_SCALES:
            yield f"has an FP16 scale, which needs opset {_FIRST_OPSET_WITH_HALF_SCALES}"
        if scale.size > 1:
            weights = self._weights(node)
            if weights is None:
                yield "quantises activations per channel"
            elif weights.shape[self._axis(node) :][:1] != (scale.size,):
                yield f"has {scale.size} scales for axis {self._axis(node)} of {weights.shape}"

    def _pair_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        scale = self.constants[node.input[1]]
        if self.types.get(node.input[0]) not in (None, helper.np_dtype_to_tensor_dtype(scale.dtype)):
            yield f"has a {scale.dtype} scale for data of another type"
        for reader in self.readers[node.output[0]]:
            if reader.op_type != "DequantizeLinear":
                yield f"feeds {reader.op_type}; expected DequantizeLinear"
            elif (other := self.constants.get(reader.input[1])) is not None and (
                other.dtype != scale.dtype or not np.array_equal(other, scale) or self._axis(reader) != self._axis(node)
            ):
                yield "is dequantised with another scale"

    def _layer_problems(self, node: onnx.NodeProto) -> Iterator[str]:
        data, kernel, bias = (self._dequantiser(name) for name in [*node.input, ""][:3])
        if bias:
            yield "has a quantised bias"
        if (data is None) != (kernel is None):
            yield "has only one of its input and its weights quantised, so it would not run in INT8"
        if kernel is None or (weights := self._weights(kernel)) is None:
            return
        settings = graphs.attributes(node)
        output_axis = 0 if node.op_type == "Conv" or settings.get("transB") else 1
        if np.size(self.constants.get(kernel.input[1], 1)) > 1 and self._axis(kernel) % weights.ndim != output_axis:
            yield f"has weight scales along axis {self._axis(kernel)}; expected {output_axis}, the output channels"
        if (groups := settings.get("group", 1)) > 1:
            per_group = weights.shape[0] // groups, weights.shape[1]
            depthwise = per_group == (1, 1)
            if not depthwise and any(channels % _GROUP_CHANNEL_MULTIPLE for channels in per_group):
                yield f"has groups of {per_group} channels; expected multiples of {_GROUP_CHANNEL_MULTIPLE}"

    def _dequantiser(self, name: str) -> onnx.NodeProto | None:
        writer = self.writers.get(name)
        return writer if writer and writer.op_type == "DequantizeLinear" else None

    def _weights(self, node: onnx.NodeProto) -> NDArray[Any] | None:
        """The constant behind a Q or DQ node, or None for an activation."""
        writer = self.writers.get(node.input[0])
        return self.constants.get((writer if writer and writer.op_type == "QuantizeLinear" else node).input[0])

    @staticmethod
    def _axis(node: onnx.NodeProto) -> int:
        return graphs.attributes(node).get("axis", 1)
