"""From the ONNX that other tools write to one plain form: our opset, float32, and every constant folded."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from vedette.errors import InputError
from vedette.export import graphs
from vedette.export.models.dequantise import dequantise, is_quantised
from vedette.runtime.backends.onnxruntime import open_session

_OTHER_FLOATS = {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}
_NEWER_OPERATORS = "Attention", "Gelu", "GroupNormalization", "RMSNormalization", "RotaryEmbedding", "Swish"


def image_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}  # older files list these as inputs too
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise InputError(f"its inputs are {[value.name for value in inputs]}; expected one, for the images")
    return inputs[0]


def sizes_of(value: onnx.ValueInfoProto) -> list[int]:
    """With 0 for a size that is left open."""
    return [max(0, dim.dim_value) for dim in value.type.tensor_type.shape.dim]


def tidy(model: onnx.ModelProto, input_shape: Sequence[int | str]) -> onnx.ModelProto:
    """The more of `input_shape` is numbers, the more arithmetic on shapes folds away, and branches with it."""
    model = onnx.inliner.inline_local_functions(model) if model.functions else copy.deepcopy(model)
    given = image_input(model)
    source = helper.make_tensor_value_info(given.name, given.type.tensor_type.elem_type, input_shape)
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.append(source)
    model.ir_version = max(model.ir_version, graphs.IR_VERSION)
    for output in model.graph.output:
        output.ClearField("type")
    _use_float32(model.graph)

    model = _folded(_at_our_opset(model))
    if any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute):
        raise InputError("it has loops or branches; expected a plain feed-forward network")
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return _folded(dequantise(model)) if is_quantised(model) else model


def _use_float32(graph: onnx.GraphProto) -> None:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in _OTHER_FLOATS:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in _OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT
        if attribute.HasField("g"):
            _use_float32(attribute.g)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        if newer := [("", name) for name in _NEWER_OPERATORS if any(node.op_type == name for node in model.graph.node)]:
            typed = onnx.shape_inference.infer_shapes(model)  # what they expand to depends on their inputs' types
            model = onnx.inliner.inline_selected_functions(typed, newer, inline_schema_functions=True)
        return onnx.version_converter.convert_version(model, graphs.OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"it cannot be brought to opset {graphs.OPSET}; export it at that opset ({error})") from error


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as scratch:
        open_session(model.SerializeToString(), folded_copy=Path(scratch, "folded.onnx"))
        graph = onnx.load(Path(scratch, "folded.onnx")).graph
    outputs = [onnx.ValueInfoProto(name=output.name) for output in graph.output]
    return graphs.assemble(graph.node, graphs.constants(graph), model.graph.input, outputs)
