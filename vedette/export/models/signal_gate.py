"""A gate with no weights, for bundles that bring none: it refuses what a failed camera sends.

A classifier that was never shown a blank or a noisy frame may be confident about one.
"""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto

from vedette.export import graphs
from vedette.runtime.backends.base import FrameShape

_VARIANCE_FLOOR = 1.0  # grey levels squared: with less than this, a frame is blank


def signal_gate(shape: FrameShape) -> onnx.ModelProto:
    """(1 + ρ) / 2, with ρ the correlation of neighbouring pixels: near 1 in a picture, 0 in noise or a blank."""
    build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, shape)
    pixels = build("Cast", build.graph.inputs[0], to=TensorProto.FLOAT)
    centred = build("Sub", pixels, build("ReduceMean", pixels, [1, 2]))
    left, right = build("Slice", centred, [0], [-1], [2]), build("Slice", centred, [1], [shape[1]], [2])
    covariance = build("ReduceMean", build("Mul", left, right), [1, 2, 3], keepdims=0)
    variance = build("ReduceMean", build("Mul", centred, centred), [1, 2, 3], keepdims=0)
    correlation = build("Div", covariance, build("Add", variance, np.float32(_VARIANCE_FLOOR)))
    probability = build("Add", build("Mul", correlation, np.float32(0.5)), np.float32(0.5), name="probability")
    return build.finish(graphs.as_batch(probability, ir.DataType.FLOAT))
