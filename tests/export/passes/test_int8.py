"""INT8 by channel, run exactly as it is written."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from bench.tensorrt_agreement import LiteralBackend
from tests.export.passes import uneven_network
from vedette.bundle import Channels
from vedette.calibration import ranges, sensitivity
from vedette.engines.derive import Derivation, network
from vedette.export import graphs
from vedette.export.passes import grids, int8, lint
from vedette.runtime.backends.base import Int8Style
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend
from vedette.runtime.backends.tensorrt.builder import INT8_STYLE

UNSIGNED = Int8Style(unsigned=True, every_output=False)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return uneven_network.bundle(tmp_path_factory.mktemp("uneven"))


@pytest.fixture(scope="module")
def model(bundle):
    return network(bundle, bundle.manifest.members[0])


@pytest.fixture(scope="module")
def measured(bundle, mixed_frames):
    (found,) = ranges.measure(bundle, mixed_frames[:48], OnnxRuntimeBackend, mixed_frames[48:64]).values()
    return found


def tensor(model, name, frames):
    output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    cut = graphs.assemble(model.graph.node, graphs.constants(model.graph), model.graph.input, [output])
    return LiteralBackend(frames.shape[1:], len(frames)).load(cut.SerializeToString())(frames)[0]


def error(model, quantised, frames):
    exact = tensor(model, "features", frames)
    return np.sqrt(np.square(tensor(quantised, "features", frames) - exact).mean() / exact.var(axis=0).mean())


def test_every_layer_but_the_head_gets_its_channels_extremes(model, measured, mixed_frames):
    by_channel = {name: each for name, each in measured.items() if isinstance(each, Channels)}
    assert set(by_channel) == {"pixels", "stem", "depthwise", "tokens", "hidden"} and "features" not in measured
    for name, axes in (("stem", (0, 2, 3)), ("tokens", (0, 1))):
        values, found = tensor(model, name, mixed_frames[:64]), by_channel[name]
        expected = values.min(axes), values.max(axes), values.mean(axes, np.float64)
        np.testing.assert_allclose([found.lows, found.highs, found.means], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("style", [UNSIGNED, UNSIGNED._replace(weight_limit=63), INT8_STYLE])
def test_steps_by_channel_mend_what_one_range_ruins(model, measured, mixed_frames, style):
    plain = {name: grids.extremes(each) for name, each in measured.items()}
    fine, coarse = (error(model, int8.quantise(model, each, style), mixed_frames[64:96]) for each in (measured, plain))
    assert fine < 0.1 and coarse > 4 * fine


def test_tensorrt_gets_matrix_products_in_int8_and_the_head_in_fp32(model, measured):
    lint.check(quantised := int8.quantise(model, measured, INT8_STYLE))
    products = [node for node in quantised.graph.node if node.op_type == "MatMul"]
    assert [all(name.endswith("/dq") for name in node.input) for node in products] == [True, True, False]


@pytest.mark.parametrize("style", [UNSIGNED, INT8_STYLE])
def test_pixels_are_not_rounded_again(model, measured, style):
    frames = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    levels = tensor(int8.quantise(model, measured, style), "pixels/shifted/dq", frames) + 128 * (not style.unsigned)
    np.testing.assert_array_equal(levels[:, :, 1:-1, 1:-1], frames.transpose(0, 3, 1, 2))
    assert levels[0, :, 0, 0].tolist() == [124, 116, 104]  # the padding is what normalises to zero


def test_the_bias_makes_up_for_rounded_weights():
    rng = np.random.default_rng(0)
    kernel, means, bias = rng.normal(size=(2, 3, 4, 9)), rng.normal(5, 1, 8), rng.normal(size=6)
    levels, scales, corrected = grids.rounded_layer(kernel, grids.uniform(0, 10, UNSIGNED), means, bias, limit=7)

    def result(weights):
        return (weights * means.reshape(2, 1, 4, 1)).sum(axis=(2, 3)).ravel()

    assert np.abs(levels).max() == 7 and np.abs(corrected - bias).max() > 1
    np.testing.assert_allclose(result(levels) * scales + corrected, result(kernel) + bias, atol=1e-4)


@pytest.mark.parametrize("spoilt", ["depthwise", "hidden"])
def test_the_noisiest_layer_is_found_and_left_in_floating_point(model, measured, mixed_frames, spoilt):
    found = measured[spoilt]
    coarse = measured | {spoilt: Channels(found.lows, [30 * high for high in found.highs], found.means)}
    shares = sensitivity.noise_shares(model, coarse, mixed_frames, OnnxRuntimeBackend, UNSIGNED)
    mended = sensitivity.without_noisiest(coarse, shares, noise_left=0.35)
    assert set(coarse) - set(mended) == {spoilt}
    before, after = (error(model, int8.quantise(model, each, UNSIGNED), mixed_frames[:16]) for each in (coarse, mended))
    assert after < before / 3


def test_a_hard_swish_becomes_one_operator_with_the_same_result(bundle, model, mixed_frames):
    stored = graphs.parse(bundle.read(bundle.manifest.members[0]))
    assert [node.op_type for node in model.graph.node if node.output[0] == "stem"] == ["HardSwish"]
    np.testing.assert_allclose(*(tensor(each, "stem", mixed_frames[:2]) for each in (model, stored)), atol=1e-4)


def test_openvino_runs_as_many_layers_of_a_stage_in_int8_as_of_the_member_alone(bundle, measured):
    from vedette.runtime.backends.openvino import OpenVinoBackend, openvino

    def int8_layers(graph):
        core = openvino.Core()
        (model := core.read_model(graph)).reshape([1, 32, 32, 3])
        nodes = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).get_runtime_model().get_ops()
        layers = [each.get_rt_info() for each in nodes]
        weighted = [each for each in layers if each["layerType"].astype(str).startswith(("Conv", "FullyConnected"))]
        return sum(each["runtimePrecision"].astype(str) in ("u8", "i8") for each in weighted)

    (member,) = bundle.manifest.members
    derivation = Derivation(bundle, "int8", OpenVinoBackend.int8_style, {member.name: measured})
    assert int8_layers(derivation.stage(0, 1)) == int8_layers(derivation.alone(member)) >= 4
