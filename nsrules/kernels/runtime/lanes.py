"""A Numba type for a SIMD vector of LANES numbers, with one *lane* per chain, query or family.

LLVM does not vectorise a loop over a handful of chains by itself. Here the vector width is part of the type, and
kernels read arrays as rows of LANES numbers. J chains are processed in C blocks of LANES, so one compiled kernel
serves every rank. Lanes support +, * and /, with other lanes or a scalar as the right operand.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from nsrules.kernels.runtime.compiling import inlined, unsigned
from nsrules.kernels.runtime.intrinsics import INT32, BaseContext, Context, Definition, Signature, Values, data_pointer

LANES = 8
FUSE = ("contract",)  # LLVM's flag that allows fused multiply-add instructions


def to_lanes(array: np.ndarray) -> np.ndarray:
    """Reshape [U, J, ...] to [U, C, ..., LANES], padding the J chains with zeros."""
    count, chains, *rest = array.shape
    if chains % LANES:
        padding = np.zeros((count, LANES - chains % LANES, *rest), array.dtype)
        array = np.concatenate([array, padding], axis=1)
    blocks = array.reshape(count, array.shape[1] // LANES, LANES, *rest)
    return np.ascontiguousarray(blocks.transpose(0, 1, *range(3, blocks.ndim), 2))


def from_lanes(array: np.ndarray, chains: int) -> np.ndarray:
    """Turn [U, C, ..., LANES] back into [U, J, ...]."""
    count, blocks, *rest, _ = array.shape
    chains_together = array.transpose(0, 1, -1, *range(2, array.ndim - 1))
    return chains_together.reshape(count, blocks * LANES, *rest)[:, :chains]


class Lanes(types.Type):
    """The type of LANES numbers of one precision."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, LANES))


def _row_pointer(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
    """Emit the address of a row. The first two arguments are the array and the row's index."""
    array_type, row_type = signature.args[:2]
    array, row = arguments[:2]
    row = context.cast(builder, row, row_type, types.intp)
    offset = builder.mul(row, row.type(LANES))
    first = builder.gep(data_pointer(context, builder, array_type, array), [offset])
    return builder.bitcast(first, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


@intrinsic
def load(typing: Context, array: types.Array, row: types.Integer) -> Definition | None:
    """Return a row of a C-contiguous array, viewed as [rows, LANES]."""
    if array.layout != "C":
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        pointer = _row_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return Lanes(array.dtype)(array, row), emit


@intrinsic
def store(typing: Context, array: types.Array, row: types.Integer, lanes: Lanes) -> Definition | None:
    """Overwrite a row of a C-contiguous array, viewed as [rows, LANES]."""
    if array.layout != "C" or array.dtype != lanes.dtype:
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        _, _, value = arguments
        pointer = _row_pointer(context, builder, signature, arguments)
        builder.store(value, pointer, align=array.dtype.bitwidth // 8)

    return types.void(array, row, lanes), emit


@intrinsic
def zeros(typing: Context, array: types.Array) -> Definition:
    """Return lanes of zeros in the precision of an array."""
    lanes = Lanes(array.dtype)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        return context.get_value_type(lanes)(None)

    return lanes(array), emit


@inlined
def fill_zeros(array: np.ndarray) -> None:
    """Set every row of a contiguous array to zero."""
    for row in range(unsigned(array.size // LANES)):
        store(array, row, zeros(array))


def _larger(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def maximum(typing: Context, left: Lanes, right: Lanes) -> Definition:
    """Return the elementwise maximum."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        return _larger(builder, *arguments)

    return left(left, left), emit


def _reduction(combine: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Callable[[Lanes], float]:
    """Make an intrinsic that reduces lanes to a scalar, by repeatedly combining their two halves."""

    def reduce(typing: Context, lanes: Lanes) -> Definition:
        def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
            (rest,) = arguments
            while rest.type.count > 1:
                half = rest.type.count // 2
                positions = ir.VectorType(INT32, half)
                lower = builder.shuffle_vector(rest, rest, positions(list(range(half))))
                upper = builder.shuffle_vector(rest, rest, positions(list(range(half, 2 * half))))
                rest = combine(builder, lower, upper)
            return builder.extract_element(rest, INT32(0))

        return lanes.dtype(lanes), emit

    return intrinsic(reduce)


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_larger)


def _broadcast(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """Emit a vector with the same scalar in every lane."""
    undefined = ir.VectorType(number.type, LANES)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, number, INT32(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, ir.VectorType(INT32, LANES)(None))


def _define_operator(operation: Callable[..., object], instruction: Callable[..., ir.Value]) -> None:
    """Overload `lanes <operation> lanes` and `lanes <operation> scalar` in Numba."""

    @intrinsic
    def apply(typing: Context, left: Lanes, right: Lanes | types.Number) -> Definition:
        def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
            left_value, right_value = arguments
            if not isinstance(right, Lanes):
                right_value = _broadcast(builder, context.cast(builder, right_value, right, left.dtype))
            return instruction(builder, left_value, right_value, flags=FUSE)

        return left(left, right), emit

    @overload(operation, strict=False)
    def choose(left: types.Type, right: types.Type) -> Callable[[Lanes, Lanes], Lanes] | None:
        if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)):
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
