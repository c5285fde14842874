"""FP16 graphs."""

import onnx


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    raise NotImplementedError
