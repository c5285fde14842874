"""What a graph takes."""

from typing import Any

import onnx
from onnx import helper


def input_row(graph: onnx.GraphProto) -> tuple[tuple[int, ...], Any]:
    """The shape and type of one row of the graph's input."""
    declared = graph.input[0].type.tensor_type
    return tuple(dim.dim_value for dim in declared.shape.dim[1:]), helper.tensor_dtype_to_np_dtype(declared.elem_type)
