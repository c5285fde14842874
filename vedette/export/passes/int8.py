"""Explicit INT8: QuantizeLinear/DequantizeLinear pairs around the layers of an FP32 graph that have ranges.

With one range for each tensor, only convolutions are quantised, as they are. With ranges by channel, matrix products
are too: each channel is scaled before its pair, and the layer's weights and bias make up for that.

Transposed convolutions stay in floating point, since TensorRT's INT8 ones have a poor record.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from vedette.bundle import Channels, Ranges
from vedette.export import graphs
from vedette.export.passes import grids
from vedette.export.passes.grids import Grid
from vedette.runtime.backends.base import Int8Style


def has_channels(ranges: Ranges) -> bool:
    return any(isinstance(each, Channels) for each in ranges.values())


def widest(ranges: Sequence[Ranges]) -> Ranges:
    """One graph's ranges as they are, or those of graphs of one architecture as one."""
    if len(ranges) == 1:
        return ranges[0]
    extremes = {name: [grids.extremes(each[name]) for each in ranges] for name in ranges[0]}
    return {name: (min(low for low, _ in each), max(high for _, high in each)) for name, each in extremes.items()}


def weighted_layers(model: onnx.ModelProto) -> list[NodeProto]:
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    return [
        node
        for node in model.graph.node
        if (node.op_type == "Conv" and node.input[1] in ranks)
        or (node.op_type == "MatMul" and ranks.get(node.input[1]) == 2)
    ]


def paired_inputs(
    model: onnx.ModelProto, layers: Sequence[NodeProto], style: Int8Style, by_channel: bool = False
) -> dict[str, list[NodeProto]]:
    """Each tensor that gets a pair, and the nodes that read it through that pair."""
    weights, readers = {tensor.name for tensor in model.graph.initializer}, graphs.readers(model.graph)
    convolutions = [layer.output[0] for layer in layers if layer.op_type == "Conv"]

    def after_relu(name: str) -> str:
        return readers[name][0].output[0] if [node.op_type for node in readers[name]] == ["Relu"] else name

    chosen: dict[str, list[NodeProto]] = defaultdict(list)
    for layer in layers:
        chosen[layer.input[0]].append(layer)
    results = list(convolutions)
    for node in model.graph.node:
        main = next((name for name in node.input if name in convolutions), None)
        if node.op_type != "Add" or not main or weights & set(node.input):
            continue
        if by_channel and after_relu(node.output[0]) == node.output[0]:
            continue  # a mobile network's: too narrow to cost time, and better off with a step for each channel
        # The main branch stays in floating point, so that Conv, Add and ReLU fuse into one kernel. OpenVINO fuses
        # them only if it does not, which pays on large maps.
        skip = node.input[1] if main == node.input[0] else node.input[0]
        for name in (skip, main) if by_channel and style.unsigned else (skip,):
            chosen[name].append(node)
        results.append(node.output[0])
    if style.every_output:
        chosen |= {name: readers[name] for name in map(after_relu, results) if readers[name]}
    return dict(chosen)


def quantise(model: onnx.ModelProto, ranges: Ranges, style: Int8Style) -> onnx.ModelProto:
    """Weights are symmetric, with a scale for each output. Biases stay in floating point."""
    quantiser = Quantiser(model, ranges, style)
    for node in model.graph.node:
        quantiser.take(node)
    return graphs.assemble(quantiser.nodes, quantiser.values, model.graph.input, model.graph.output)


class Quantiser:
    def __init__(self, model: onnx.ModelProto, ranges: Ranges, style: Int8Style) -> None:
        self.ranges, self.style = ranges, style
        self.values = graphs.constants(model.graph)
        self.nodes: list[NodeProto] = []
        self._levels: dict[str, str] = {}  # each tensor with a grid by channel, once it is scaled and shifted
        self.layers = {
            layer.output[0]: layer
            for layer in weighted_layers(model)
            if isinstance(ranges.get(layer.input[0]), Channels)
            or (layer.op_type == "Conv" and layer.input[0] in ranges)
        }
        by_channel = has_channels(ranges) and not style.every_output
        placed = paired_inputs(model, list(self.layers.values()), style, by_channel)
        pairs = {name: readers for name, readers in placed.items() if name in ranges}
        pools = [node for node in model.graph.node if node.op_type == "MaxPool" and node.output[0] in pairs]
        pooled = [pool.output[0] for pool in pools]
        self.grids = {name: self._grid(name, readers, pooled) for name, readers in pairs.items()}
        for pool in pools if by_channel else ():  # it picks the same value from levels, in a quarter of the memory
            if pool.input[0] not in pairs:
                pairs[pool.input[0]], self.grids[pool.input[0]] = [pool], self.grids[pool.output[0]]
        self._paired_reads = {(name, node.output[0]) for name, readers in pairs.items() for node in readers}

    def _grid(self, name: str, readers: Sequence[NodeProto], pooled: Collection[str]) -> Grid:
        measured, (operator, *others) = self.ranges[name], {node.op_type for node in readers}
        if isinstance(measured, Channels) and measured.are_pixels and len(readers) == 1:
            return grids.of_pixels(measured, self.style)
        # With `every_output`, a convolution runs in INT8 only if nothing lies between it and the next pair.
        can_scale = operator == "MatMul" or (operator == "Conv" and not self.style.every_output)
        only_layers = not others and all(node.output[0] in self.layers for node in readers)
        if isinstance(measured, Channels) and can_scale and only_layers and name not in pooled:
            return grids.by_channel(measured, operator, [self._kernel(layer) for layer in readers], self.style)
        return grids.uniform(*grids.extremes(measured), self.style)

    def _kernel(self, layer: NodeProto) -> grids.Kernel:
        weights = self.values[layer.input[1]]
        if layer.op_type == "MatMul":
            return weights.T[None, :, :, None]
        groups = graphs.attributes(layer).get("group", 1)
        return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)

    def take(self, node: NodeProto) -> None:
        result, attributes = node.output[0], list(node.attribute)
        inputs = [self._paired(name, node) if (name, result) in self._paired_reads else name for name in node.input]
        if result in self.layers and isinstance(measured := self.ranges[node.input[0]], Channels):
            inputs[1:] = self._corrected_weights(node, measured)
            if node.op_type == "MatMul":
                self._add("Add", [self._add("MatMul", inputs[:2], f"{result}/unbiased"), inputs[2]], result)
                return
            if self.grids[node.input[0]].offsets.ndim:
                attributes = [each for each in attributes if each.name != "pads"]
        elif result in self.layers:
            kernel = self.values[inputs[1]]
            reaches = np.abs(kernel).reshape(len(kernel), -1).max(axis=1)
            scales = np.maximum(reaches / self.style.weight_limit, grids.SMALLEST_SCALE)
            inputs[1] = self._pair(inputs[1], scales, np.zeros(len(kernel), np.int8), axis=0)
        self.nodes.append(helper.make_node(node.op_type, inputs, node.output))
        self.nodes[-1].attribute.extend(attributes)

    def _paired(self, name: str, reader: NodeProto) -> str:
        steps, zero_point, offsets = self.grids[name]
        if not steps.ndim:
            return self._pair(name, steps, zero_point)
        if name not in self._levels:
            source, (top, left, bottom, right) = name, graphs.attributes(reader).get("pads", [0] * 4)
            if offsets.ndim and top + left + bottom + right:  # once shifted, no one level stands for zero
                self.values[f"{name}/pads"] = np.array([0, 0, top, left, 0, 0, bottom, right], np.int64)
                source = self._add("Pad", [name, f"{name}/pads"], f"{name}/padded")
            factors = self._constant(f"{name}/factors", along_channels(1 / steps, reader))
            self._levels[name] = self._add("Mul", [source, factors], f"{name}/scaled")
            if offsets.ndim:
                shifts = self._constant(f"{name}/shifts", along_channels(-offsets / steps, reader))
                self._levels[name] = self._add("Add", [self._levels[name], shifts], f"{name}/shifted")
        return self._pair(self._levels[name], np.ones(()), zero_point)

    def _corrected_weights(self, layer: NodeProto, channels: Channels) -> list[str]:
        """Its weights and its bias."""
        source, weights, bias = [*layer.input, ""][:3]
        levels, scales, corrected = grids.rounded_layer(
            self._kernel(layer),
            self.grids[source],
            np.array(channels.means),
            self.values.get(bias, np.zeros(1)),
            self.style.weight_limit,
        )
        axis, name = int(layer.op_type == "MatMul"), f"{layer.output[0]}/weights"
        levels = levels[0, :, :, 0].T if axis else levels.reshape(self.values[weights].shape)
        if self.style.unsigned:
            self.values[name] = levels.astype(np.int8)
        else:  # TensorRT is best known to take floats, with a pair
            self.values[name] = levels * scales.reshape(-1, *[1] * (levels.ndim - 1 - axis))
        dequantised = self._pair(name, scales, np.zeros(len(scales), np.int8), axis=axis)
        return [dequantised, self._constant(f"{layer.output[0]}/bias", corrected)]

    def _pair(self, name: str, scale: NDArray[Any], zero_point: NDArray[Any], **axis: int) -> str:
        if f"{name}/scale" not in self.values:
            grid = [self._constant(f"{name}/scale", scale), f"{name}/zero"]
            self.values[f"{name}/zero"] = zero_point
            is_levels = name in self.values and self.values[name].dtype == np.int8
            levels = name if is_levels else self._add("QuantizeLinear", [name, *grid], f"{name}/q", **axis)
            self._add("DequantizeLinear", [levels, *grid], f"{name}/dq", **axis)
        return f"{name}/dq"

    def _constant(self, name: str, value: NDArray[Any]) -> str:
        self.values[name] = value.astype(np.float32)
        return name

    def _add(self, operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output


def along_channels(values: NDArray[Any], layer: NodeProto) -> NDArray[np.float32]:
    """One value, or one for each channel, shaped to go with the layer's input."""
    return values.astype(np.float32).reshape((-1, 1, 1) if layer.op_type == "Conv" else -1)
