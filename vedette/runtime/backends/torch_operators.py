"""ONNX operators as PyTorch calls. One that cannot do what it is asked raises ValueError."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

_TYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.UINT8: torch.uint8,
    onnx.TensorProto.INT64: torch.int64,
}
Sizes = list[int] | tuple[int, ...]


def _pads(given: dict[str, Any]) -> Sizes:
    if given.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        raise ValueError("automatic padding")
    return given.get("pads", (0, 0, 0, 0))


def _even_padding(given: dict[str, Any]) -> Sizes:
    if list((pads := _pads(given))[:2]) != list(pads[2:]):
        raise ValueError(f"uneven padding {pads}")
    return pads[:2]


def _conv(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *, strides: Sizes = (1, 1), **given: Any) -> Tensor:
    top, left, bottom, right = _pads(given)
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(x, kernel, bias, strides, (top, left), given.get("dilations", 1), given.get("group", 1))


def _max_pool(x: Tensor, *, kernel_shape: Sizes, strides: Sizes = (1, 1), **given: Any) -> Tensor:
    dilations, rounds_up = given.get("dilations", 1), bool(given.get("ceil_mode"))
    return functional.max_pool2d(x, kernel_shape, strides, _even_padding(given), dilations, rounds_up)


def _average_pool(x: Tensor, *, kernel_shape: Sizes, strides: Sizes = (1, 1), **given: Any) -> Tensor:
    if set(given.get("dilations", [1])) != {1}:
        raise ValueError("dilation")
    rounds_up, counts_padding = bool(given.get("ceil_mode")), bool(given.get("count_include_pad"))
    return functional.avg_pool2d(x, kernel_shape, strides, _even_padding(given), rounds_up, counts_padding)


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, **given: Any) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, given.get("epsilon", 1e-5))


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **given: Any) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=given.get("epsilon", 1e-5))


def _pad(x: Tensor, pads: Sizes, value: float | None = None, *, mode: bytes = b"constant") -> Tensor:
    if mode != b"constant":
        raise ValueError(f"{mode.decode()} padding")
    return functional.pad(x, [pads[axis + end] for axis in reversed(range(x.ndim)) for end in (0, x.ndim)], value=value)


def _split(x: Tensor, sizes: Sizes | None = None, *, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.split_with_sizes(sizes, axis) if sizes else x.chunk(num_outputs, axis)


def _unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _gather(x: Tensor, index: Tensor | int, *, axis: int = 0) -> Tensor:
    return x.select(axis, index) if isinstance(index, int) else x[(slice(None),) * (axis % x.ndim) + (index,)]


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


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


TAKE_NUMBERS = {
    *("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Unsqueeze"),
    *("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
}
"""Their inputs after the first are Python numbers or lists, so that running them never waits for a GPU."""

OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": operator.add,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to, **_: x.to(_TYPES[to]),
    "Clip": lambda x, lowest=None, highest=None: x.clamp(lowest, highest),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "DepthToSpace": _depth_to_space,
    "Div": _divide,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis=1: x.flatten(axis).flatten(0, axis - 1),
    "Floor": torch.floor,
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": operator.matmul,
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Pad": _pad,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": lambda x, axes, keepdims=1, **_: torch.linalg.vector_norm(x, dim=axes, keepdim=bool(keepdims)),
    "ReduceMax": lambda x, axes, keepdims=1, **_: x.amax(axes, bool(keepdims)),
    "ReduceMin": lambda x, axes, keepdims=1, **_: x.amin(axes, bool(keepdims)),
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims=1, **_: x.sum(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes),
    "Sub": operator.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}
