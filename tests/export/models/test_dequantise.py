"""ONNX Runtime's quantiser writes the files, and ONNX Runtime running them is the oracle."""

import numpy as np
import onnx
import pytest

from tests.export.models.onnx_files import FRAMES, imported, save
from vedette.runtime.backends.onnxruntime import open_session

IMAGES = (FRAMES / np.float32(255)).transpose(0, 3, 1, 2)[:, None]
BODY = """
    c = Conv(x, kernel, shift)  r = Clip(c, zero, top)  s = Sigmoid(c)  m = Mul(r, s)  a = Add(m, r)
    l = LeakyRelu<alpha=0.5>(c)  j = Concat<axis=1>(a, l)  w = MaxPool<kernel_shape=[2,2]>(j)
    v = AveragePool<kernel_shape=[2,2]>(w)  p = GlobalAveragePool(v)  f = Flatten(p)
    h = MatMul(f, hidden)  g = Relu(h)  z = Gemm<transB=1>(g, rows, bias)  y = Softmax(z)
"""


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_graph_computes_the_same_in_floats(tmp_path, form, per_channel):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter(IMAGES)

        def get_next(self):
            return next(({"x": image} for image in self.left), None)

    rng = np.random.default_rng(0)
    weights = {"shift": rng.normal(size=8), "hidden": rng.normal(0, 0.3, (16, 6)), "rows": rng.normal(size=(4, 6))}
    file = save(tmp_path, BODY, zero=0.0, top=0.5, **weights)
    # On AVX2, ONNX Runtime's sums overflow with signed 8-bit weights, and QLinearConv's per channel are always signed.
    is_signed = form == "QOperator" and per_channel
    options = {"weight_type": quantization.QuantType.QUInt8, "per_channel": per_channel, "reduce_range": is_signed}
    if form == "dynamic":
        quantization.quantize_dynamic(file, file, **options)
    else:
        kind = quantization.QuantFormat[form]
        quantization.quantize_static(
            file, file, Samples(), kind, activation_type=quantization.QuantType.QUInt8, **options
        )
    assert any("Quantize" in node.op_type for node in onnx.load(file).graph.node)
    session = open_session(file.read_bytes())
    expected = np.concatenate([session.run(None, {"x": image})[0] for image in IMAGES])

    logits, _, graph = imported(file, tmp_path)
    assert not any("Quantize" in node.op_type for node in graph.graph.node)
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(1, keepdims=True), expected, atol=0.02)
