"""Several members as one graph, whose outputs have an axis for the member."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.export import graphs

_OUTPUTS = "logits", "magnitudes", "closeness"


def fuse(members: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Members, or groups of them, become parallel branches. Work in common, such as normalisation, is done once."""
    nodes: list[onnx.NodeProto] = []
    values: dict[str, NDArray[Any]] = {"member_axis": np.array([1], np.int64)}
    first_seen: dict[tuple[Any, ...], Any] = {}
    branch_outputs, count = [], 0

    for index, member in enumerate(members):
        renamed = {graphs.INPUT_NAME: graphs.INPUT_NAME, "": ""}
        for name, value in graphs.constants(member.graph).items():
            content = value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
            renamed[name] = first_seen.setdefault(content, f"m{index}/{name}")
            values[renamed[name]] = value
        for node in member.graph.node:
            inputs = [renamed[name] for name in node.input]
            work = node.op_type, *inputs, *(attribute.SerializeToString() for attribute in node.attribute)
            if work not in first_seen:
                first_seen[work] = [f"m{index}/{name}" for name in node.output]
                nodes.append(helper.make_node(node.op_type, inputs, first_seen[work]))
                nodes[-1].attribute.extend(node.attribute)
            renamed.update(zip(node.output, first_seen[work], strict=True))
        outputs = [renamed[output.name] for output in member.graph.output]
        *members_axis, classes = (dim.dim_value for dim in member.graph.output[0].type.tensor_type.shape.dim[1:])
        if not members_axis:
            nodes += [helper.make_node("Unsqueeze", [name, "member_axis"], [f"{name}/{index}"]) for name in outputs]
            outputs = [f"{name}/{index}" for name in outputs]
        branch_outputs.append(outputs)
        count += math.prod(members_axis)

    declared = []
    for name, parts, sizes in zip(_OUTPUTS, zip(*branch_outputs, strict=True), ([classes], [], []), strict=True):
        nodes.append(helper.make_node("Concat", parts, [name], axis=1))
        declared.append(graphs.batch_value(name, TensorProto.FLOAT, count, *sizes))
    return graphs.assemble(nodes, values, members[0].graph.input, declared)
