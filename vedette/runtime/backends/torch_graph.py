"""An ONNX graph as a sequence of PyTorch calls, so that the torch backends need no network's source code."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from vedette.errors import EngineError

_TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.UINT8: torch.uint8,
}
Sizes = list[int] | tuple[int, ...]


def _symmetric(pads: Sizes) -> Sizes:
    if list(pads[:2]) != list(pads[2:]):
        raise ValueError(f"uneven padding {pads}")
    return pads[:2]


def _conv(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *, strides: Sizes = (1, 1), **given: Any) -> Tensor:
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(x, kernel, bias, strides, (top, left), given.get("dilations", 1), given.get("group", 1))


def _max_pool(x: Tensor, *, kernel_shape: Sizes, strides: Sizes = (1, 1), **given: Any) -> Tensor:
    padding = _symmetric(given.get("pads", (0, 0, 0, 0)))
    return functional.max_pool2d(
        x, kernel_shape, strides, padding, given.get("dilations", 1), bool(given.get("ceil_mode"))
    )


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: Any) -> Tensor:
    a, b = a.T if given.get("transA") else a, b.T if given.get("transB") else b
    if c is None:
        return a @ b if given.get("alpha", 1) == 1 else given["alpha"] * (a @ b)
    return torch.addmm(c, a, b, alpha=given.get("alpha", 1), beta=given.get("beta", 1))


def _resize(x: Tensor, roi: None, scales: Sequence[float], *, mode: bytes = b"nearest", **_: Any) -> Tensor:
    if mode != b"nearest" or any(scale % 1 for scale in scales):
        raise ValueError(f"{mode.decode()} resizing by {scales}")
    return functional.interpolate(x, scale_factor=tuple(scales[2:]))


def _depth_to_space(x: Tensor, *, blocksize: int, mode: bytes = b"DCR") -> Tensor:
    if mode != b"CRD":
        raise ValueError("depth-first order")
    return functional.pixel_shuffle(x, blocksize)


def _slice(x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[position], ends[position], steps[position] if steps else 1)
    return x[tuple(index)]


def _reshape(x: Tensor, shape: Sizes, **_: Any) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def _concat(*parts: Any, axis: int) -> Any:
    return torch.cat(parts, axis) if isinstance(parts[0], Tensor) else [size for part in parts for size in part]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "Cast": lambda x, to, **_: x.to(_TYPES[to]),
    "Clip": lambda x, lowest=None, highest=None: x.clamp(lowest, highest),
    "Concat": _concat,
    "Conv": _conv,
    "DepthToSpace": _depth_to_space,
    "Div": operator.truediv,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Flatten": lambda x, axis=1: x.flatten(axis).flatten(0, axis - 1),
    "Floor": torch.floor,
    "Gather": lambda x, index, axis=0: x.select(axis, index) if isinstance(index, int) else x.index_select(axis, index),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": operator.matmul,
    "MaxPool": _max_pool,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "ReduceL2": lambda x, axes, keepdims=1, **_: torch.linalg.vector_norm(x, dim=axes, keepdim=bool(keepdims)),
    "ReduceMax": lambda x, axes, keepdims=1, **_: x.amax(axes, bool(keepdims)),
    "ReduceMin": lambda x, axes, keepdims=1, **_: x.amin(axes, bool(keepdims)),
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims=1, **_: x.sum(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: list(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Sub": operator.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: functools.reduce(torch.unsqueeze, sorted(axes), x),
}


class TorchGraph:
    def __init__(self, graph: onnx.GraphProto, device: torch.device) -> None:
        if missing := sorted({node.op_type for node in graph.node} - _OPERATORS.keys()):
            raise EngineError(f"the torch backend has no {', '.join(missing)} operator; use another backend")
        # Sizes, axes and scales stay on the host, so that running the graph never waits for a GPU.
        on_host = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
        self._constants: dict[str, Any] = {"": None}
        for tensor in graph.initializer:
            array = numpy_helper.to_array(tensor)
            if (array.dtype.kind == "i" and array.ndim < 2) or tensor.name in on_host:
                self._constants[tensor.name] = array.tolist()
            else:
                layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
                self._constants[tensor.name] = torch.tensor(array, device=device).contiguous(memory_format=layout)

        self._input, self._outputs = graph.input[0].name, [output.name for output in graph.output]
        last_reader = {name: node.output[0] for node in graph.node for name in node.input if name not in self._outputs}
        self._steps = []
        for node in graph.node:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            spent = {name for name in node.input if last_reader.get(name) == node.output[0]}
            call = functools.partial(_OPERATORS[node.op_type], **attributes)
            self._steps.append((node.op_type, call, list(node.input), node.output[0], spent))

    @torch.inference_mode()
    def __call__(self, frames: Tensor) -> list[Tensor]:
        values = {**self._constants, self._input: frames}
        for operator_name, call, inputs, output, spent in self._steps:
            try:
                values[output] = call(*[values[name] for name in inputs])
            except (TypeError, ValueError, KeyError, AttributeError) as error:
                raise EngineError(f"the torch backend cannot run this {operator_name} ({error})") from error
            for name in spent:
                del values[name]
        return [values[name] for name in self._outputs]
