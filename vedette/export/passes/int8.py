"""Explicit INT8: QuantizeLinear/DequantizeLinear pairs around the convolutions of an FP32 graph.

Linear layers and transposed convolutions stay in floating point. They cost little, the scores come straight out of
them, and TensorRT's INT8 ConvTranspose has a poor record.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from vedette.bundle import Ranges
from vedette.export import graphs
from vedette.runtime.backends.base import Int8Style

_SMALLEST_SCALE = 2.0**-14  # the smallest normal FP16, so that a scale survives conversion


def quantised_inputs(model: onnx.ModelProto, every_output: bool) -> dict[str, set[int]]:
    """Each tensor that gets a pair, and the positions of the nodes that read it through that pair."""
    nodes = model.graph.node
    weights = {tensor.name for tensor in model.graph.initializer}
    readers = defaultdict(list)
    for position, node in enumerate(nodes):
        for name in node.input:
            readers[name].append(position)
    convolutions = {node.output[0]: position for position, node in enumerate(nodes) if _is_convolution(node, weights)}

    chosen: dict[str, set[int]] = defaultdict(set)
    for position in convolutions.values():
        chosen[nodes[position].input[0]].add(position)
    results = list(convolutions)
    for position, node in enumerate(nodes):
        if node.op_type == "Add" and not weights & set(node.input) and convolutions.keys() & set(node.input):
            # The main branch stays in floating point, so that Conv, Add and ReLU fuse into one kernel.
            main = next(name for name in node.input if name in convolutions)
            chosen[node.input[1] if main == node.input[0] else node.input[0]].add(position)
            results.append(node.output[0])
    if every_output:
        for name in results:
            if [nodes[position].op_type for position in readers[name]] == ["Relu"]:
                name = nodes[readers[name][0]].output[0]
            if readers[name]:
                chosen[name].update(readers[name])
    return dict(chosen)


def quantise(model: onnx.ModelProto, ranges: Ranges, style: Int8Style) -> onnx.ModelProto:
    """Activations per tensor, weights per output channel and symmetric, biases left as they are."""
    values = graphs.constants(model.graph)
    weights = set(values)
    pairs = quantised_inputs(model, style.every_output)
    nodes: list[onnx.NodeProto] = []

    def through_pair(name: str, scale: NDArray[Any], zero_point: NDArray[Any]) -> str:
        if f"{name}/scale" not in values:
            values[f"{name}/scale"], values[f"{name}/zero"] = scale.astype(np.float32), zero_point
            grid = [f"{name}/scale", f"{name}/zero"]
            axis: dict[str, Any] = {"axis": 0} if scale.ndim else {}
            nodes.append(helper.make_node("QuantizeLinear", [name, *grid], [f"{name}/q"], **axis))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}/q", *grid], [f"{name}/dq"], **axis))
        return f"{name}/dq"

    for position, node in enumerate(model.graph.node):
        inputs = [
            through_pair(name, *_activation_grid(*ranges[name], style)) if position in pairs.get(name, ()) else name
            for name in node.input
        ]
        if _is_convolution(node, weights):
            kernel = values[inputs[1]]
            scales = np.maximum(
                np.abs(kernel).reshape(len(kernel), -1).max(axis=1) / style.weight_limit, _SMALLEST_SCALE
            )
            inputs[1] = through_pair(inputs[1], scales, np.zeros(len(kernel), np.int8))
        nodes.append(helper.make_node(node.op_type, inputs, node.output))
        nodes[-1].attribute.extend(node.attribute)
    return graphs.assemble(nodes, values, model.graph.input, model.graph.output)


def widest(ranges: Sequence[Ranges]) -> Ranges:
    return {name: (min(each[name][0] for each in ranges), max(each[name][1] for each in ranges)) for name in ranges[0]}


def _is_convolution(node: onnx.NodeProto, weights: set[str]) -> bool:
    return node.op_type == "Conv" and node.input[1] in weights


def _activation_grid(lowest: float, highest: float, style: Int8Style) -> tuple[NDArray[Any], NDArray[Any]]:
    reach = max(-lowest, highest)
    if not style.unsigned:
        return np.array(max(reach / 127, _SMALLEST_SCALE)), np.array(0, np.int8)
    if lowest >= 0:
        return np.array(max(reach / 255, _SMALLEST_SCALE)), np.array(0, np.uint8)
    return np.array(max(reach / 127, _SMALLEST_SCALE)), np.array(128, np.uint8)
