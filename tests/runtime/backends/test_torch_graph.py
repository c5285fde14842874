"""The torch backends' operators, against ONNX Runtime's."""

import numpy as np
import pytest
import torch
from onnx import parser

from vedette.errors import EngineError
from vedette.runtime.backends.onnxruntime import open_session
from vedette.runtime.backends.torch_graph import TorchGraph

CONSTANTS = """
    float[3] triple = {0.5, 1.5, 2}, float[6] row = {1, 2, 3, -1, -2, 0}, float two = {2},
    float[1, 3, 1, 1] kernel = {1, 2, 3}, bool[6] mask = {1, 0, 0, 1, 1, 0},
    int64[8] pads = {0, 0, 1, 2, 0, 0, 0, 1}, int64[2] parts = {1, 2}, int64[2, 2] picks = {0, -1, 2, 1},
    int64[2] ends = {-1, -2}, int64[1] first = {0}, int64 zero = {0}, int64 one = {1}, int64 last = {-1}
"""


def model(body):
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    built = parser.parse_model(f"{header} g (float[N, 3, 5, 6] x) => (float y) <{CONSTANTS}> {{ {body} }}")
    built.graph.output[0].type.tensor_type.ClearField("shape")
    return built


@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)",
        "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)",
        "y = BatchNormalization<epsilon = 0.1>(x, triple, triple, triple, triple)",
        "y = LayerNormalization<epsilon = 0.1>(x, row, row)",
        "y = Pad(x, pads, two)",
        "a, y = Split<axis = 1>(x, parts)",
        "a, b = Split<axis = 2, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
        "y = Gather<axis = -2>(x, picks)",
        "y = Gather<axis = 1>(x, last)",
        "y = Unsqueeze(x, ends)",
        "a = Abs(x) b = Pow(a, two) c = Max(b, row, two) d = Reciprocal(c) e = Softplus(x) y = Min(d, e)",
        "y = Where(mask, x, two)",
        "size = Shape(x) a = Expand(kernel, size) y = Add(a, x)",
        "a = Gather<axis = 2>(x, first) size = Shape(x) y = Expand(a, size)",
        "a = Shape<end = 1>(x) n = Squeeze(a) up = Range(zero, n, one) rows = Sub(last, up) y = Gather(x, rows)",
        "a = Shape<start = -1>(x) b = Cast<to = 1>(a) c = Sqrt(b) y = Div(x, c)",
    ],
)
def test_it_computes_what_onnx_runtime_does_as_the_batch_changes(body):
    built = model(body)
    ours, theirs = TorchGraph(built.graph, torch.device("cpu")), open_session(built.SerializeToString())
    for count in (3, 1, 3):
        x = np.random.default_rng(count).standard_normal((count, 3, 5, 6), np.float32)
        (actual,), (expected,) = ours(torch.tensor(x)), theirs.run(None, {"x": x})
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Sin(x)", "no Sin operator"),
        ('y = Pad<mode = "wrap">(x, pads)', "wrap padding"),
        ('y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 2]>(x)', "automatic padding"),
    ],
)
def test_what_it_cannot_do_is_named(body, cause):
    with pytest.raises(EngineError, match=cause):
        TorchGraph(model(body).graph, torch.device("cpu"))(torch.zeros(1, 3, 5, 6))
