"""The demo's first member, cut into a trunk and heads."""

import shutil

import onnx
from msgspec.structs import replace

from tests.runtime.backends.demo import BUNDLE
from vedette.bundle import Bundle, TierSpec, store
from vedette.export import graphs


def whole_and_split(folder):
    """Two uncalibrated bundles of the same function: a member twice, and its head twice on one trunk."""
    demo = Bundle.open(shutil.copytree(BUNDLE, folder))
    member = graphs.parse(demo.read(demo.manifest.members[0]))
    nodes, values = list(member.graph.node), graphs.constants(member.graph)
    pooled = [node for node in nodes if node.op_type == "ReduceMean"][-1].output[0]
    for node in nodes:
        node.input[:], node.output[:] = (
            ["features" if n == pooled else n for n in x] for x in (node.input, node.output)
        )
    features = graphs.batch_value("features", onnx.TensorProto.FLOAT, 56)
    cut = 1 + next(index for index, node in enumerate(nodes) if "features" in node.output)
    trunk = graphs.assemble(nodes[:cut], values, member.graph.input, [features])
    head = graphs.assemble(nodes[cut:], values, [features], member.graph.output)

    whole = replace(demo.manifest, members=[demo.manifest.members[0]] * 2, calibration=None)
    split = replace(
        whole,
        further_tiers=[TierSpec("trunk", [store(folder, "trunk", "onnx", trunk.SerializeToString())])],
        members=[store(folder, "head", "onnx", head.SerializeToString())] * 2,
        members_read="trunk",
    )
    return Bundle(folder, whole), Bundle(folder, split)
