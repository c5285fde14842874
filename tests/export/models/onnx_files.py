"""Small ONNX files, written by hand, and what the bundles made from them compute."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import vedette
from vedette.runtime.backends.onnxruntime import open_session

_rng = np.random.default_rng(0)
FRAMES = _rng.integers(0, 256, (5, 4, 6, 3), np.uint8)
PIXELS = FRAMES.astype(np.float64)
KERNEL, DENSE, BIAS = (_rng.normal(size=shape).astype(np.float32) for shape in ((8, 3, 1, 1), (8, 4), 4))
TRUNK = "c = Conv(x, kernel)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)"
HEAD = "y = Gemm(f, dense, bias)"


def features_of(images):
    """What TRUNK computes, for NHWC images."""
    return np.maximum(images @ KERNEL[..., 0, 0].T, 0).mean((1, 2))


def logits_of(images):
    return features_of(images) @ DENSE + BIAS


def save(folder, body, takes="float[1,3,4,6]", gives="float[1,4] y", opset=17, metadata=None, dtype="f4", **weights):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} net ({takes} x) => ({gives}) {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    for name, value in ({"kernel": KERNEL, "dense": DENSE, "bias": BIAS} | weights).items():
        if name in used:
            array = np.asarray(value)
            model.graph.initializer.append(
                numpy_helper.from_array(array.astype(dtype) if array.dtype.kind == "f" else array, name)
            )
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def imported(model, folder, frames=FRAMES, **options):
    """The logits and the magnitudes, and the stored graph, which must be plain float32 ONNX."""
    bundle = vedette.export_models([model], folder / "bundle", **options)
    stored = bundle.read(bundle.manifest.members[0])
    graph = onnx.load_from_string(stored)
    onnx.checker.check_model(graph, full_check=True)
    assert {tensor.data_type for tensor in graph.graph.initializer} <= {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
    return *open_session(stored).run(None, {"frames": frames})[:2], graph
