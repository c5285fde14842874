"""Several members as one graph, whose outputs have an axis for the member."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.export import graphs


def fuse(members: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """The members become parallel branches. Work that they have in common, such as normalisation, is done once."""
    nodes: list[onnx.NodeProto] = []
    values: dict[str, NDArray[Any]] = {"member_axis": np.array([1], np.int64)}
    first_seen: dict[tuple[Any, ...], Any] = {}
    branch_outputs = []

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
        branch_outputs.append([renamed[output.name] for output in member.graph.output])

    for name, branches in zip(("logits", "magnitudes", "closeness"), zip(*branch_outputs, strict=True), strict=True):
        columns = [f"{name}/{index}" for index in range(len(members))]
        for branch, column in zip(branches, columns, strict=True):
            nodes.append(helper.make_node("Unsqueeze", [branch, "member_axis"], [column]))
        nodes.append(helper.make_node("Concat", columns, [name], axis=1))

    classes = members[0].graph.output[0].type.tensor_type.shape.dim[1].dim_value
    outputs = [
        graphs.batch_value("logits", TensorProto.FLOAT, len(members), classes),
        graphs.batch_value("magnitudes", TensorProto.FLOAT, len(members)),
        graphs.batch_value("closeness", TensorProto.FLOAT, len(members)),
    ]
    return graphs.assemble(nodes, values, members[0].graph.input, outputs)
