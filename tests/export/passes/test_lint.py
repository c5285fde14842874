import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.runtime.backends.demo import BUNDLE
from vedette.bundle import Bundle
from vedette.engines import tensorrt_graphs
from vedette.errors import EngineError
from vedette.export import graphs
from vedette.export.passes import lint

SCALES = np.full(4, 0.5, np.float32)


def layer(operator="Conv", axis=0, opset=19, group=1, reads=("x/dq", "w/dq"), weight_dq_scale="w/scale", **changed):
    values = {
        "w": np.ones((4, 4 // group, 1, 1), np.float32),
        "b/q": np.ones(4, np.int32),
        **{"x/scale": SCALES[0], "x/zero": np.int8(0), "w/scale": SCALES, "w/zero": np.zeros(4, np.int8)},
        **{name.replace("_", "/"): value for name, value in changed.items()},
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "x/scale", "x/zero"], ["x/q"]),
        helper.make_node("DequantizeLinear", ["x/q", "x/scale", "x/zero"], ["x/dq"]),
        helper.make_node("QuantizeLinear", ["w", "w/scale", "w/zero"], ["w/q"], axis=axis),
        helper.make_node("DequantizeLinear", ["w/q", weight_dq_scale, "w/zero"], ["w/dq"], axis=axis),
        helper.make_node("DequantizeLinear", ["b/q", "x/scale", "x/zero"], ["b/dq"]),
        helper.make_node(operator, reads, ["y"], group=group),
    ]
    data, result = (graphs.batch_value(name, TensorProto.FLOAT, 4, 2, 2) for name in "xy")
    model = graphs.assemble(nodes, values, [data], [result])
    model.opset_import[0].version = opset
    return model


@pytest.mark.parametrize("model", [layer(), layer("ConvTranspose", axis=1), layer(group=4), layer(reads=("x", "w"))])
def test_sound_graphs_pass(model):
    lint.check(model)


BREACHES = {
    "weight scales along axis 1; expected 0": layer(axis=1),
    "weight scales along axis 0; expected 1": layer("ConvTranspose"),
    "activations per channel": layer(x_scale=SCALES, x_zero=np.zeros(4, np.int8)),
    "float16 scale for data of another type": layer(x_scale=np.float16(0.5)),
    "needs opset 19": layer(opset=13, x_scale=np.float16(0.5)),
    "opset is 26": layer(opset=26),
    "`x/q` has a zero point": layer(x_zero=np.uint8(0)),
    "`w/q` has a zero point": layer(w_zero=np.ones(4, np.int8)),
    "`x/q` has a scale that is not a positive": layer(x_scale=np.float32("nan")),
    "`w/q` has a scale that is not a positive": layer(w_scale=-SCALES),
    "normal float16": layer(x_scale=np.float16(1e-6)),
    "3 scales": layer(w_scale=SCALES[:3]),
    "another scale": layer(weight_dq_scale="other", other=2 * SCALES),
    "constant scale": layer(weight_dq_scale="x"),
    "quantised bias": layer(reads=("x/dq", "w/dq", "b/dq")),
    "only one of": layer(reads=("x", "w/dq")),
    "feeds Conv": layer(reads=("x/q", "w/q")),
    "multiples of 4": layer(group=2),
    "not a Q/DQ operator": layer("ConvInteger", reads=("x", "w")),
}


@pytest.mark.parametrize("message", BREACHES)
def test_each_breach_is_named(message):
    with pytest.raises(EngineError, match=message):
        lint.check(BREACHES[message])


def test_graphs_are_linted_on_their_way_to_tensorrt(monkeypatch):
    bundle = Bundle.open(BUNDLE)
    ranges = {name: dict.fromkeys(tensors, (0, np.inf)) for name, tensors in bundle.ranges().items()}
    monkeypatch.setattr(Bundle, "ranges", lambda self: ranges)
    with pytest.raises(EngineError, match="breaks TensorRT's INT8 rules"):
        tensorrt_graphs.derive(bundle, "int8")
