"""Two changes to a graph's nodes for a GPU, where a small network's time goes on the number of kernels in a row."""

from collections import Counter
from collections.abc import Sequence

import onnx
from onnx import helper

from vedette.runtime.backends.torch_operators import CONV_RELU

_MOST_SIDE_LANES = 8  # cuBLAS keeps a workspace for every stream


def with_fused_convolutions(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """A Conv, perhaps an Add, and a Relu become one node, unless something else reads what lies between them."""
    readers = Counter([*outputs, *(name for node in nodes for name in node.input)])
    makers = {node.output[0]: node for node in nodes}

    def private(name: str, operator: str) -> onnx.NodeProto | None:
        return node if readers[name] == 1 and (node := makers.get(name)) and node.op_type == operator else None

    for relu in [node for node in nodes if node.op_type == "Relu"]:
        add = private(relu.input[0], "Add")
        for source, shortcut in [add.input, add.input[::-1]] if add else [(relu.input[0], "")]:
            if conv := private(source, "Conv"):
                fused = helper.make_node(CONV_RELU, [*[*conv.input, ""][:3], shortcut], relu.output)
                fused.attribute.extend(conv.attribute)
                makers[relu.output[0]] = fused
                for name in {source, relu.input[0]}:
                    del makers[name]
                break
    return list(makers.values())


def lanes(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[int]:
    """Each node's stream. What feeds only the nth part of the outputs' Concats, as a member does, gets lane n.

    All else is in lane 0.
    """
    lanes_fed = {name: {0} for name in outputs}
    found = []
    for node in reversed(nodes):
        fed = set().union(*(lanes_fed.get(name, ()) for name in node.output))
        is_join = node.op_type == "Concat" and len(node.input) > 1 and node.output[0] in outputs
        for position, name in enumerate(node.input):
            lanes_fed.setdefault(name, set()).update({1 + position % _MOST_SIDE_LANES} if is_join else fed)
        found.append(fed.pop() if len(fed) == 1 else 0)
    return found[::-1]
