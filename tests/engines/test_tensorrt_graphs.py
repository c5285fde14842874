"""TensorRT's graphs: our builder turns them into engines with TensorRT-RTX, and they decide as FP32 does."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from bench.tensorrt_agreement import LiteralBackend, answers
from tests.export.passes.test_half import IDENTITY, LAYER, chain, operators_in_half
from tests.runtime.backends import modern_network
from tests.runtime.backends.demo import BUNDLE, mixed_frames
from tests.toolkit import require
from vedette.bundle import Bundle
from vedette.calibration import ranges
from vedette.engines import tensorrt_graphs
from vedette.engines.derive import engine_graphs
from vedette.errors import EngineError
from vedette.export import graphs
from vedette.export.passes import int8, rewrites
from vedette.export.passes.half import to_half
from vedette.runtime.backends.base import Int8Style
from vedette.runtime.backends.cuda.buckets import batch_buckets
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend
from vedette.runtime.backends.tensorrt.builder import INT8_STYLE, build_engine, unpack
from vedette.runtime.backends.tensorrt.library import Library

WRITE_WITHOUT_CUDA = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["tensorrt", "pycuda", "cuda", "torch"]))
from vedette.bundle import Bundle
from vedette.engines.tensorrt_graphs import write
print(*write(Bundle.open(Path(sys.argv[1])), Path(sys.argv[2]), None), sep="\\n")
"""


@pytest.fixture(scope="module")
def bundle():
    return Bundle.open(BUNDLE)


@pytest.fixture(scope="module")
def rtx():
    try:
        import tensorrt_rtx_bindings
    except ImportError as error:
        require(False, f"{error}; run .ci/install-cuda-checks")
    return Library(tensorrt_rtx_bindings)


@pytest.mark.parametrize("precision", ["int8", "fp16", "fp32"])
def test_every_graph_builds(rtx, bundle, precision):
    for graph in tensorrt_graphs.derive(bundle, precision).values():
        # With a timing cache, it would look for a GPU.
        ports, engine = unpack(build_engine(rtx, graph, (1, 256), timing_cache=None))
        assert ports.output_names == [output.name for output in onnx.load_model_from_string(graph).graph.output]
        assert len(engine) > len(graph) / 8  # it holds the weights


def test_transformer_and_mobile_layers_build_at_every_precision(rtx, tmp_path):
    modern, frames = modern_network.export(tmp_path), mixed_frames(20)
    measured, logits = ranges.measure(modern, frames, OnnxRuntimeBackend), {}
    for precision in ("fp32", "int8", "fp16"):
        graph = engine_graphs(modern, precision, INT8_STYLE, measured)["members-0-1"]
        assert build_engine(rtx, graph, (1, 8), None)
        logits[precision] = LiteralBackend((32, 32, 3), len(frames)).load(graph)(frames)[0]
    np.testing.assert_allclose(logits["fp16"], logits["fp32"], atol=0.002)
    np.testing.assert_allclose(logits["int8"], logits["fp32"], atol=0.02)
    in_half = operators_in_half(half := graphs.parse(graph))
    assert in_half.count("MatMul") == sum(node.op_type == "MatMul" for node in half.graph.node) == 5
    assert {"Softmax", "Erf"} <= set(in_half) and "LayerNormalization" not in in_half


def test_int8_builds_with_every_bucket(rtx, bundle):
    graph = engine_graphs(bundle, "int8", INT8_STYLE, bundle.ranges())["autoencoder"]
    assert build_engine(rtx, graph, batch_buckets(256), None)


def test_the_rmse_watchdog_builds_and_keeps_uint8_at_the_edges(rtx, bundle):
    model = rewrites.with_rmse(onnx.load_model_from_string(bundle.read(bundle.manifest.autoencoder)))
    assert build_engine(rtx, model.SerializeToString(), (1, 4), None)
    types = graphs.tensor_types(model)  # TensorRT 10.3 allows uint8 only as an input or an output
    assert [name for name, kind in types.items() if kind.elem_type == onnx.TensorProto.UINT8] == ["frames"]


def test_what_tensorrt_refuses_is_reported(rtx, bundle):
    stored = bundle.manifest.members[0]
    model = onnx.load_model_from_string(bundle.read(stored))
    unsigned = int8.quantise(model, bundle.ranges()[stored.name], Int8Style(unsigned=True, every_output=False))
    for graph in (unsigned.SerializeToString(), b"junk"):
        with pytest.raises(EngineError, match=r"TensorRT could not (parse|build) the \w+: (?!it logged no)\w"):
            build_engine(rtx, graph, (1,), None)


def test_lower_precisions_decide_as_fp32_does(bundle):
    frames = mixed_frames(1000)
    expected = answers(bundle, "fp32", frames)
    for precision in ("fp16", "int8"):
        assert (answers(bundle, precision, frames) == expected).mean() >= 0.995, precision


def test_the_agreement_check_really_stores_fp16_between_layers():
    graph = to_half(chain(LAYER, ("Gemm", "back"), weights=1024 * IDENTITY, back=IDENTITY / 1024))
    (result,) = LiteralBackend((1, 8, 1), 1).load(graph.SerializeToString())(np.full((1, 8), 255, np.uint8))
    assert not np.isfinite(result).any()


def test_the_graphs_are_written_with_no_cuda_package(bundle, tmp_path):
    command = [sys.executable, "-c", WRITE_WITHOUT_CUDA, BUNDLE, tmp_path / "new"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert sorted(printed) == sorted(map(str, (tmp_path / "new").iterdir()))
    assert {name.split(".")[-2] for name in printed} == {"int8", "fp16", "fp32"}
    for path in printed:
        onnx.checker.check_model(path, full_check=True)
    for path in tensorrt_graphs.write(bundle, tmp_path, "int8"):
        assert path.read_bytes() == (tmp_path / "new" / path.name).read_bytes()
        assert b"QuantizeLinear" in path.read_bytes()


@pytest.mark.parametrize(
    ("max_batch", "buckets"), [(1, (1,)), (4, (1, 4)), (20, (1, 8, 20)), (300, (1, 8, 64, 128, 256, 300))]
)
def test_buckets_end_at_the_batch_limit(max_batch, buckets):
    assert batch_buckets(max_batch) == buckets
