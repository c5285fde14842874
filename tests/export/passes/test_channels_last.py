import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

from tests.export.passes.test_rewrites import run
from vedette.export import graphs
from vedette.export.models.from_torch import ScoutGraph, to_onnx
from vedette.export.passes.channels_last import keep_channels_last
from vedette.training.scout.networks import Scout


@pytest.mark.parametrize("shape", [(16, 24, 3), (20, 13, 1)])
def test_a_scout_gives_the_same_outputs_with_no_shuffle(shape):
    torch.manual_seed(0)
    frames = np.random.default_rng(0).integers(0, 256, (5, *shape), np.uint8)
    network = Scout.from_scratch(shape, classes=3, width=4, latents=4)
    model = graphs.parse(to_onnx(ScoutGraph(network, has_guards=True), frames))
    rewritten = keep_channels_last(model)
    for ours, expected in zip(run(rewritten, frames), run(model, frames), strict=True):
        assert ours.dtype == expected.dtype
        np.testing.assert_allclose(ours.astype(float), expected, atol=1 if ours.dtype == np.uint8 else 1e-4)
        assert np.abs(ours.astype(float) - expected).mean() < 1e-3
    assert "DepthToSpace" not in [node.op_type for node in rewritten.graph.node]
    # The INT8 ranges go by these names.
    assert {node.input[0] for node in model.graph.node if node.op_type == "Conv"} == {
        node.input[0] for node in rewritten.graph.node if node.op_type == "Conv"
    }


def test_work_by_channel_keeps_its_meaning():
    nodes = [
        helper.make_node("Transpose", ["frames"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Mul", ["planes", "half"], ["halved"]),
        helper.make_node("Sub", ["halved", "by_channel"], ["centred"]),
        helper.make_node("ReduceMean", ["halved", "sides"], ["means"]),
        helper.make_node("Div", ["centred", "means"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], ["out"], perm=[0, 2, 3, 1]),
    ]
    values = {"half": np.float32(0.5), "by_channel": np.float32([[[1]], [[2]], [[3]]]), "sides": np.array([2, 3])}
    ends = ([graphs.batch_value(name, TensorProto.FLOAT, 3, 3, 3)] for name in ("frames", "out"))
    frames = np.random.default_rng(0).uniform(1, 9, (2, 3, 3, 3)).astype(np.float32)
    expected = (frames / 2 - [1, 2, 3]) / (frames / 2).mean((1, 2), keepdims=True)
    np.testing.assert_allclose(
        run(keep_channels_last(graphs.assemble(nodes, values, *ends)), frames)[0], expected, 1e-4
    )
