"""Members of one architecture as a single network, with exactly their results.

The first convolution, which reads the same frame for every member, becomes one wide convolution, and the rest become
grouped ones. After pooling, the members' features are stacked along the batch. A group then has as many layers as one
member, which is what memory, start-up time and a lone frame's latency depend on.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.export import graphs

_CHANNELWISE = {"Relu", "Add", "MaxPool"}


def group(members: Sequence[onnx.ModelProto]) -> onnx.ModelProto | None:
    """With an axis for the member in each output; or None if they differ, or have a layer that cannot be grouped.

    The convolutions' tensors keep their names, so the members' INT8 ranges apply.
    """
    layouts = [[*each.graph.node, *((t.name, list(t.dims)) for t in each.graph.initializer)] for each in members]
    if any(layout != layouts[0] for layout in layouts):
        return None
    builder, graph = _Builder(members), members[0].graph
    if not all(map(builder.take, graph.node)) or not builder.stacked.issuperset(each.name for each in graph.output):
        return None
    outputs = []
    for output in graph.output:
        sizes = builder.sizes(output.name)
        by_member = builder.reshape(output.name, [len(members), -1, *sizes])
        by_frame = builder.add("Transpose", by_member, perm=[1, 0, *range(2, 2 + len(sizes))])
        outputs.append(graphs.batch_value(by_frame, TensorProto.FLOAT, len(members), *sizes))
    return graphs.assemble(builder.nodes, builder.values, graph.input, outputs)


class _Builder:
    def __init__(self, members: Sequence[onnx.ModelProto]) -> None:
        self.count = len(members)
        self.types = graphs.tensor_types(members[0])
        constants = [graphs.constants(member.graph) for member in members]
        self.weights = {name: np.stack([each[name] for each in constants]) for name in constants[0]}
        self.values: dict[str, NDArray[Any]] = {name: w[0] for name, w in self.weights.items() if (w == w[0]).all()}
        self.common = {"", *self.values}  # constants that every member has
        self.shared = {members[0].graph.input[0].name}  # [frames, ...], the same for every member
        self.grouped: set[str] = set()  # [frames, members × channels, height, width]
        self.stacked: set[str] = set()  # [members × frames, ...]
        self.nodes: list[onnx.NodeProto] = []

    def take(self, node: onnx.NodeProto) -> bool:
        given, kind, variables = graphs.attributes(node), node.op_type, set(node.input) - self.common
        weights = [self.weights[name] for name in node.input if name in self.weights]
        source = node.input[kind == "Gather"]

        unchanged = self.shared, self.stacked, *([self.grouped] if kind in _CHANNELWISE and not weights else [])
        if home := next((names for names in unchanged if variables and names >= variables), None):
            self.nodes.append(node)
            home.update(node.output)
            return True
        if kind == "Conv" and len(weights) == len(node.input) - 1:
            groups = given.get("group", 1)
            if not (source in self.grouped or (source in self.shared and groups == 1)):
                return False
            given["group"] = groups * self.count if source in self.grouped else 1
            self.add("Conv", source, *(self.constant(np.concatenate(each)) for each in weights), **given)
            return self._finish(node, self.grouped)
        if source in self.grouped and _is_spatial_mean(kind, weights):
            sizes = self.sizes(node.output[0])
            by_frame = self.reshape(self.add(kind, *node.input, **given), [-1, self.count, sizes[0]])
            self.reshape(self.add("Transpose", by_frame, perm=[1, 0, 2]), [-1, *sizes])
        elif source not in self.stacked or not weights:
            return False
        elif kind in ("Gemm", "MatMul") and len(self.sizes(source)) == 1 and _is_linear_layer(node, given, weights):
            matrix = weights[0].transpose(0, 2, 1) if given.get("transB") else weights[0]
            result = self.add("MatMul", self.reshape(source, [self.count, -1, matrix.shape[1]]), self.constant(matrix))
            for bias in weights[1:]:
                result = self.add("Add", result, self.constant(bias.reshape(self.count, 1, -1)))
            self.reshape(result, [-1, matrix.shape[2]])
        elif kind == "Gather" and not given.get("axis") and not self.sizes(source):
            offsets = self.constant(np.arange(self.count, dtype=np.int64)[:, None] * weights[0].shape[1])
            rows = self.reshape(self.add("Add", self.reshape(source, [self.count, -1]), offsets), [-1])
            self.add("Gather", self.constant(np.concatenate(weights[0])), rows)
        else:
            return False
        return self._finish(node, self.stacked)

    def _finish(self, original: onnx.NodeProto, home: set[str]) -> bool:
        self.nodes[-1].output[0] = original.output[0]
        home.add(original.output[0])
        return True

    def sizes(self, name: str) -> list[int]:
        return [dim.dim_value for dim in self.types[name].shape.dim[1:]]

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"group/{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def reshape(self, name: str, shape: list[int]) -> str:
        return self.add("Reshape", name, self.constant(np.array(shape, np.int64)))

    def constant(self, value: NDArray[Any]) -> str:
        name = f"group/constant{len(self.values)}"
        self.values[name] = value
        return name


def _is_spatial_mean(kind: str, weights: list[NDArray[Any]]) -> bool:
    axes = sorted(weights[0][0].tolist()) if kind == "ReduceMean" and weights else []
    return kind == "GlobalAveragePool" or axes in ([2, 3], [-2, -1])


def _is_linear_layer(node: onnx.NodeProto, given: dict[str, Any], weights: list[NDArray[Any]]) -> bool:
    plain = not given.get("transA") and given.get("alpha", 1) == given.get("beta", 1) == 1
    return plain and len(weights) == len(node.input) - 1 and weights[0].ndim == 3
