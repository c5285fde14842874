"""A vector of float32 values for Numba, which LLVM maps onto AVX-512, AVX2 or NEON registers.

Rows of small frames are too short for the auto-vectoriser: its overlap checks and scalar tails cost more than the work.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Numba keys its cache by these same features. Vectors much wider than the registers would spill.
_CHOSEN_FEATURES = getattr(config, "CPU_FEATURES", None)
_CPU_FEATURES = codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
LANES = 16 if "+avx512f" in _CPU_FEATURES.split(",") else 8
CACHE_LINE_BYTES = 64

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_LANE_INDEX = ir.IntType(32)

_intrinsic: Any = intrinsic  # Numba's annotations would have callers pass the typing context


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: _lanes if left == right == _lanes else None

    @lower_builtin(function, _Lanes, _Lanes)
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        # Fused multiply-add is allowed. Reordering is not: it would bring back the cancellation that SSIM avoids.
        return getattr(builder, instruction)(*operands, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _address(builder: Any, pointer: Any, index: Any, vector_type: ir.VectorType) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE_INDEX, len(order))(order))


@_intrinsic(prefer_literal=True)
def stack_floats(typing_context: Any, count: Any) -> Any:
    """A pointer to `count` uninitialised floats, aligned to a cache line, that live until the caller returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.FloatType(), size=count.literal_value)
        pointer.align = CACHE_LINE_BYTES
        return pointer

    return types.CPointer(types.float32)(count), emit


@_intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """The same value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle(builder, builder.insert_element(_FLOATS(None), arguments[0], _LANE_INDEX(0)), [0] * LANES)

    return _lanes(types.float32), emit


@_intrinsic
def load(typing_context: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(builder, arguments[0], arguments[1], _FLOATS), align=4)

    return _lanes(pointer, types.intp), emit


@_intrinsic
def load_pixels(typing_context: Any, pixels: Any, index: Any) -> Any:
    """Consecutive values of a flat uint8 array, as floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(pixels)(context, builder, arguments[0]).data
        return builder.uitofp(builder.load(_address(builder, pointer, arguments[1], _BYTES), align=1), _FLOATS)

    return _lanes(pixels, types.intp), emit


@_intrinsic
def prefetch(typing_context: Any, pixels: Any, index: Any) -> Any:
    """Start bringing a line of a flat uint8 array into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(pixels)(context, builder, arguments[0]).data, [arguments[1]])
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # for reading, into every cache level, as data
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch"), [address, *hints])

    return types.void(pixels, types.intp), emit


@_intrinsic
def store(typing_context: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(builder, arguments[0], arguments[1], _FLOATS), align=4)

    return types.void(pointer, types.intp, _lanes), emit


@_intrinsic
def keep_first(typing_context: Any, vector: Any, count: Any) -> Any:
    """The vector with zero in every lane from `count` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = ir.VectorType(_LANE_INDEX, LANES)
        limit = _shuffle(builder, builder.insert_element(indices(None), arguments[1], _LANE_INDEX(0)), [0] * LANES)
        return builder.select(builder.icmp_signed("<", indices(list(range(LANES))), limit), arguments[0], _FLOATS(None))

    return _lanes(_lanes, types.int32), emit


@_intrinsic
def add_lanes(typing_context: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        while (count := sums.type.count) > 1:
            order = list(range(count))
            low, high = _shuffle(builder, sums, order[: count // 2]), _shuffle(builder, sums, order[count // 2 :])
            sums = builder.fadd(low, high)
        return builder.extract_element(sums, _LANE_INDEX(0))

    return types.float32(_lanes), emit
