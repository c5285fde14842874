import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from vedette.bundle import Bundle
from vedette.engines import stages
from vedette.export import graphs
from vedette.export.passes import rewrites
from vedette.export.passes.fuse import fuse
from vedette.export.passes.group import group
from vedette.runtime.backends.onnxruntime import open_session


def run(model, frames):
    return open_session(model.SerializeToString()).run(None, {"frames": frames})


def convolution(size, taps, stride, pads):
    node = helper.make_node("Conv", ["frames", "kernel"], ["out"], pads=pads, strides=[stride, stride])
    kernel = np.random.default_rng(0).normal(size=(3, 2, taps, taps)).astype(np.float32)
    output = helper.make_tensor_value_info("out", TensorProto.FLOAT, None)
    return graphs.assemble(
        [node], {"kernel": kernel}, [graphs.batch_value("frames", TensorProto.FLOAT, 2, *size)], [output]
    )


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 4)] * 2), st.integers(2, 5), st.integers(1, 3), st.tuples(*[st.integers(0, 3)] * 4))
def test_cropping_taps_is_exact(size, taps, stride, pads):
    assume(max(pads) < taps <= min(size[0] + pads[0] + pads[2], size[1] + pads[1] + pads[3]))
    frames = np.random.default_rng(1).normal(size=(2, 2, *size)).astype(np.float32)
    cropped = rewrites.crop_padded_taps(convolution(size, taps, stride, pads))
    np.testing.assert_allclose(run(cropped, frames), run(convolution(size, taps, stride, pads), frames), atol=1e-5)


@pytest.mark.parametrize(("size", "stride", "kept"), [(1, 1, 1), (2, 2, 2), (2, 1, 3)])
def test_cropping_keeps_only_the_taps_that_see_pixels(size, stride, kept):
    cropped = rewrites.crop_padded_taps(convolution((size, size), 3, stride, [1] * 4))
    assert [kernel.shape for kernel in graphs.constants(cropped.graph).values()] == [(3, 2, kept, kept)]


def test_fused_members_give_their_own_outputs_and_normalise_once(demo_bundle, mixed_frames):
    bundle = Bundle.open(demo_bundle)
    members = [graphs.parse(bundle.read(member)) for member in bundle.manifest.members]
    fused = fuse(members)
    separately = zip(*(run(member, mixed_frames[:9]) for member in members), strict=True)
    for together, apart in zip(run(fused, mixed_frames[:9]), separately, strict=True):
        np.testing.assert_allclose(together, np.stack(apart, axis=1), atol=1e-3)
    assert [node.op_type for node in fused.graph.node].count("Cast") == 1


def test_grouped_members_give_their_own_outputs_with_one_member_s_convolutions(demo_bundle, mixed_frames):
    bundle = Bundle.open(demo_bundle)
    members = [graphs.parse(bundle.read(member)) for member in bundle.manifest.members]
    grouped = fuse([group(members[:2]), members[2]])
    for ours, expected in zip(run(grouped, mixed_frames[:9]), run(fuse(members), mixed_frames[:9]), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
    assert [node.op_type for node in group(members).graph.node].count("Conv") == 20
    assert group([members[0], graphs.parse(bundle.read(bundle.manifest.gate))]) is None


def test_rmse_is_that_of_the_autoencoder_s_pair(demo_bundle, mixed_frames):
    bundle = Bundle.open(demo_bundle)
    model = graphs.parse(bundle.read(bundle.manifest.autoencoder))
    target, rebuilt = run(model, mixed_frames[:9])
    expected = 1 - np.sqrt(np.square(target.astype(float) - rebuilt).mean(axis=(1, 2, 3))) / 255
    np.testing.assert_allclose(run(rewrites.with_rmse(model), mixed_frames[:9])[0], expected, atol=1e-4)


def test_dear_launches_give_fewer_and_wider_stages():
    unsettled = [0.2 / members for members in range(1, 25)]
    cpu = stages.cheapest_boundaries(unsettled, lambda members, frames: 50 + members * (30 + 10 * frames), 64)
    gpu = stages.cheapest_boundaries(unsettled, lambda members, frames: 200 + members * (2 + 0.01 * frames), 256)
    assert (cpu[0], cpu[-1], gpu[0], gpu[-1]) == (0, 25, 0, 25)
    assert cpu[1] < gpu[1]
    assert len(gpu) < len(cpu)
