"""Several members as one graph, whose outputs have an axis for the member."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from vedette.export import graphs

_OUTPUTS = "logits", "magnitudes", "closeness"


def fuse(members: Sequence[onnx.ModelProto], share_work: bool = True) -> onnx.ModelProto:
    """Members, or groups of them, become parallel branches. Work in common, such as normalisation, is done once."""
    branches = [graphs.editable(member) for member in members]
    source = branches[0].inputs[0]
    assert source.name and source.dtype
    build = graphs.Builder.taking(source.name, source.dtype, graphs.row_shape(source), "fused/")
    by_branch, count = [], 0
    for index, branch in enumerate(branches):
        *members_axis, classes = graphs.row_shape(branch.outputs[0])
        outputs = build.include(branch, build.graph.inputs[0], f"m{index}/")
        by_branch.append(outputs if members_axis else [build("Unsqueeze", each, [1]) for each in outputs])
        count += members_axis[0] if members_axis else 1
    joined = (
        graphs.as_batch(build("Concat", *parts, axis=1, name=name), ir.DataType.FLOAT, count, *sizes)
        for name, parts, sizes in zip(_OUTPUTS, zip(*by_branch, strict=True), ([classes], [], []), strict=True)
    )
    return build.finish(*joined, share_work=share_work)
