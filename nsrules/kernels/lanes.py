"""A Numba value that holds one number for each chain in SIMD registers.

Left to itself, LLVM does not vectorise a loop over a handful of chains. Here the count is part of the type, and
kernels read arrays as rows of LANES numbers. With one count for all ranks, each kernel compiles once.
Numba's cache does not notice edits to this file: delete the `__pycache__` folders after one.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    first = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    vector, index = context.get_value_type(lanes), ir.IntType(32)
    first = builder.insert_element(vector(ir.Undefined), context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes.width)(None))


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous array, counted over all its leading axes."""
    lanes = Lanes(array.dtype, LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, lanes)
        return builder.load(pointer, align=lanes.dtype.bitwidth // 8)

    return (lanes(array, row), generate) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _row_pointer(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], pointer, align=lanes.dtype.bitwidth // 8)

    return (types.void(array, row, lanes), generate) if array.layout == "C" and array.dtype == lanes.dtype else None


@intrinsic
def zeros(typing: Any, array: Any) -> Any:
    lanes = Lanes(array.dtype, LANES)
    return lanes(array), lambda context, *_: context.get_value_type(lanes)(None)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _folding(combine: Any) -> Any:
    """Lanes to one number, halving them again and again."""

    def fold(typing: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (rest,), index = arguments, ir.IntType(32)
            while rest.type.count > 1:
                half = rest.type.count // 2
                masks = (ir.VectorType(index, half)(list(range(first, first + half))) for first in (0, half))
                rest = combine(builder, *(builder.shuffle_vector(rest, rest, mask) for mask in masks))
            return builder.extract_element(rest, index(0))

        return lanes.dtype(lanes), generate

    return intrinsic(fold)


lane_sum, lane_max = _folding(ir.IRBuilder.fadd), _folding(_larger)


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, arguments: _larger(builder, *arguments)


_FUSE = ("contract",)  # lets a product and a sum become one instruction


class _Arithmetic:
    """Constants and polynomials for one type of lanes."""

    def __init__(self, builder: Any, reals: Any, bits: int) -> None:
        self.builder, self.reals, self.integers = builder, reals, ir.VectorType(ir.IntType(bits), reals.count)
        self.single = bits == 32
        self.mantissa_bits = 23 if self.single else 52
        self.numpy_types = f"f{bits // 8}", f"i{bits // 8}"

    def real(self, value: float) -> Any:
        return self.reals([value] * self.reals.count)

    def whole(self, value: int) -> Any:
        return self.integers([value] * self.reals.count)

    def bits_of(self, value: float) -> Any:
        return self.whole(int(np.array(value, self.numpy_types[0]).view(self.numpy_types[1])))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        result = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.builder.fadd(self.builder.fmul(result, x, flags=_FUSE), self.real(coefficient), flags=_FUSE)
        return result


@intrinsic
def log1p(typing: Any, lanes: Any) -> Any:
    """log(1 + x) for x ≥ 0, to rounding: 1 + x = 2^e · m with m near 1, and log m = 2 atanh((m − 1)/(m + 1))."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        a = _Arithmetic(builder, x.type, lanes.dtype.bitwidth)
        raw = builder.bitcast(builder.fadd(x, a.real(1.0)), a.integers)
        e = builder.lshr(builder.sub(raw, a.bits_of(math.sqrt(0.5))), a.whole(a.mantissa_bits))
        m = builder.bitcast(builder.sub(raw, builder.shl(e, a.whole(a.mantissa_bits))), x.type)
        excess = builder.select(builder.icmp_signed("==", e, a.whole(0)), x, builder.fsub(m, a.real(1.0)))
        s = builder.fdiv(excess, builder.fadd(excess, a.real(2.0)))
        series = a.polynomial(builder.fmul(s, s), [2 / (2 * n + 1) for n in range(5 if a.single else 11)])
        if not a.single:  # AVX2 converts only 32-bit integers
            e = builder.trunc(e, ir.VectorType(ir.IntType(32), lanes.width))
        result = builder.fadd(builder.fmul(builder.sitofp(e, x.type), a.real(math.log(2))), builder.fmul(s, series))
        # x − x is 0, or NaN where x has overflowed: that must not pass as a number.
        return builder.fadd(result, builder.fsub(x, x))

    return lanes(lanes), generate


@intrinsic
def exp(typing: Any, lanes: Any) -> Any:
    """exp(x), as 2^n · exp(x − n log 2). It is 0 below −50, which cannot matter beside exp(0), and ∞ above 80."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        a = _Arithmetic(builder, x.type, lanes.dtype.bitwidth)
        rounder = a.real(1.5 * 2**a.mantissa_bits)  # adding it leaves the nearest integer in the low bits
        shifted = builder.fadd(builder.fmul(x, a.real(1 / math.log(2))), rounder)
        rest = builder.fsub(x, builder.fmul(builder.fsub(shifted, rounder), a.real(math.log(2))))
        series = a.polynomial(rest, [1 / math.factorial(n) for n in range(7 if a.single else 14)])
        power = builder.add(builder.shl(builder.bitcast(shifted, a.integers), a.whole(a.mantissa_bits)), a.bits_of(1.0))
        result = builder.fmul(series, builder.bitcast(power, x.type))
        result = builder.select(builder.fcmp_ordered(">", x, a.real(80.0)), a.real(math.inf), result)
        return builder.select(builder.fcmp_ordered("<", x, a.real(-50.0)), a.real(0.0), result)

    return lanes(lanes), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] to be brought into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # to read, to keep, data

    return types.void(array, index), generate


@intrinsic
def claim(typing: Any, ticket: Any) -> Any:
    """The next query that no thread has taken: ticket[0], which is raised by one atomically."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(ticket)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(ticket), generate


def _define(operation: Any, instruction: str) -> None:
    """`lanes <operation> lanes`, where the right side may be a plain number."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            other = _as_lanes(context, builder, arguments[1], right, left)
            return getattr(builder, instruction)(arguments[0], other, flags=_FUSE)

        return left(left, right), generate

    @overload(operation, strict=False)
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)):
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
