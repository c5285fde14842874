import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from tests.runtime.backends.demo import BUNDLE
from vedette.bundle import Bundle
from vedette.export import graphs
from vedette.export.passes import int8, lint
from vedette.export.passes.half import to_half
from vedette.runtime.backends.tensorrt.builder import INT8_STYLE


def chain(*steps, **values):
    """uint8 rows of 8 through (operator, further inputs) steps, where "." stands for the step's own input."""
    nodes = [helper.make_node("Cast", ["frames"], ["t0"], to=TensorProto.FLOAT)]
    for index, (operator, *others) in enumerate(steps):
        inputs = [f"t{index}" if name == "." else name for name in (".", *others)]
        nodes.append(helper.make_node(operator, inputs, [f"t{index + 1}"]))
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["batch", None])
    return graphs.assemble(nodes, values, [graphs.batch_value("frames", TensorProto.UINT8, 8)], [output])


def operators_in_half(model):
    types = graphs.tensor_types(model)
    in_half = [node for node in model.graph.node if types[node.output[0]].elem_type == TensorProto.FLOAT16]
    return [node.op_type for node in in_half if node.op_type != "Cast"]


IDENTITY = np.eye(8, dtype=np.float32)
LAYER = ("Gemm", "weights")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (chain(("Relu",), LAYER, ("Relu",), LAYER, ("Relu",), weights=IDENTITY), ["Gemm", "Relu", "Gemm"]),
        (chain(LAYER, ("ReduceL2", "axes"), weights=4 * IDENTITY, axes=np.array([1])), ["Gemm"]),
        (chain(LAYER, ("Mul", "."), ("Sqrt",), LAYER, weights=4 * IDENTITY), ["Gemm", "Gemm"]),
        (chain(LAYER, weights=1e5 * IDENTITY), []),
        (chain(LAYER, ("Div", "tiny"), ("Sqrt",), LAYER, weights=IDENTITY, tiny=np.float32(1e-3)), ["Gemm", "Gemm"]),
    ],
    ids=["before and after the layers", "a norm", "a square", "weights beyond FP16", "a small divisor"],
)
def test_what_would_overflow_stays_in_fp32(model, expected):
    half = to_half(model)
    assert operators_in_half(half) == expected
    # Unlike ONNX Runtime on a CPU, this evaluator really computes in FP16.
    results = [ReferenceEvaluator(each).run(None, {"frames": np.full((2, 8), 255, np.uint8)}) for each in (half, model)]
    np.testing.assert_allclose(*results, rtol=1e-3)


@pytest.mark.parametrize(
    ("factor", "value", "expected"), [("alpha", 1.0, ["Gemm"]), ("alpha", 2.0, []), ("beta", 0.5, [])]
)
def test_a_gemm_with_a_factor_stays_in_fp32(factor, value, expected):
    model = chain(("Gemm", "weights", "bias"), weights=IDENTITY, bias=IDENTITY[0])
    model.graph.node[-1].attribute.append(helper.make_attribute(factor, value))
    assert operators_in_half(to_half(model)) == expected


@pytest.mark.parametrize("quantised", [False, True])
def test_a_bundles_networks_keep_their_interface_and_run_every_layer_in_half(quantised):
    bundle = Bundle.open(BUNDLE)
    for stored in bundle.manifest.graphs[:3]:
        model = graphs.parse(bundle.read(stored))
        model = int8.quantise(model, bundle.ranges()[stored.name], INT8_STYLE) if quantised else model
        half = to_half(model)
        onnx.checker.check_model(half, full_check=True)
        lint.check(half)
        assert (half.graph.input, half.graph.output) == (model.graph.input, model.graph.output)
        operators = operators_in_half(half)
        for layer in ("Conv", "Gemm", "DequantizeLinear"):
            assert operators.count(layer) == sum(node.op_type == layer for node in model.graph.node)
        assert not {"MatMul", "ReduceMean", "ReduceL2", "Sqrt", "Div", "Sub"} & set(operators)
