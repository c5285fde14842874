"""A member whose channels differ a hundredfold in size, as those of mobile networks and transformers do."""

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from vedette.bundle import Bundle, Manifest, store
from vedette.export import graphs
from vedette.images import FrameFormat

SIDE, WIDTH, CLASSES = 32, 16, 4


def bundle(folder, side=SIDE):
    """Its tensors are named `pixels`, `stem`, `depthwise`, `tokens`, `hidden` and `features`, by what made them."""
    rng, build = np.random.default_rng(0), graphs.Builder.taking("frames", ir.DataType.UINT8, (side, side, 3))
    sizes = np.geomspace(0.1, 10, WIDTH, dtype=np.float32)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))

    planes = build("Transpose", build("Cast", build.graph.inputs[0], to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    centred = build("Sub", planes, np.float32([124, 116, 104]).reshape(3, 1, 1))
    pixels = build("Div", centred, np.float32([58, 57, 59]).reshape(3, 1, 1), name="pixels")
    by_output = sizes.reshape(-1, 1, 1, 1)
    stem = build("Conv", pixels, weights(WIDTH, 3, 3, 3) * by_output, pads=[1] * 4, strides=[2, 2], name="convolved")
    stem = build("Mul", stem, build("HardSigmoid", stem, alpha=1 / 6), name="stem")
    maps = build("Conv", stem, weights(WIDTH, 1, 3, 3) / by_output, group=WIDTH, pads=[1] * 4)
    maps = build("Conv", build("Relu", maps, name="depthwise"), weights(WIDTH, WIDTH, 1, 1) * by_output)
    tokens = build("Transpose", build("Reshape", maps, [0, WIDTH, -1]), perm=[0, 2, 1])
    tokens = build("Add", tokens, 20 * sizes, name="tokens")
    first = weights(WIDTH, WIDTH) / sizes[:, None]
    hidden = build("Relu", build("Add", build("MatMul", tokens, first), -20 * sizes @ first), name="hidden")
    pooled = build("ReduceMax", build("MatMul", hidden, weights(WIDTH, WIDTH)), [1], keepdims=0)
    features = build("Identity", pooled, name="features")
    logits = build("MatMul", features, weights(WIDTH, CLASSES), name="logits")
    magnitude = build("ReduceL2", features, [1], keepdims=0, name="magnitude")
    closeness = build("ReduceMax", logits, [1], keepdims=0, name="closeness")
    outputs = zip((logits, magnitude, closeness), ([CLASSES], [], []), strict=True)
    model = build.finish(*(graphs.as_batch(value, ir.DataType.FLOAT, *shape) for value, shape in outputs))
    member = store(folder, "member-00", "onnx", model.SerializeToString())
    frame = FrameFormat(side, side, "rgb", "area")
    return Bundle(folder, Manifest(frame=frame, classes=list("abcd"), members=[member]))
