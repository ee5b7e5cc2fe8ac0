"""SIMD versions of log1p and exp, by range reduction and a short series. LLVM provides only scalar ones."""

import math

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from nsrules.kernels.runtime.intrinsics import INT32, BaseContext, Context, Definition, Signature, Values
from nsrules.kernels.runtime.lanes import FUSE, LANES, Lanes

_MIN_EXPONENT = -50.0  # below this, exp(x) is negligible next to exp(0)
_MAX_EXPONENT = 80.0  # above this, exp(x) is close to overflowing single precision


class _Precision:
    """Builds LLVM vector constants in single or double precision, and integer vectors of the same width."""

    def __init__(self, lanes: Lanes) -> None:
        self.bits = lanes.dtype.bitwidth
        self.is_single = self.bits == 32
        self.mantissa_bits = 23 if self.is_single else 52
        self.reals = ir.VectorType(ir.FloatType() if self.is_single else ir.DoubleType(), LANES)
        self.integers = ir.VectorType(ir.IntType(self.bits), LANES)

    def real(self, value: float) -> ir.Value:
        return self.reals([value] * LANES)

    def integer(self, value: int) -> ir.Value:
        return self.integers([value] * LANES)

    def bits_of(self, value: float) -> ir.Value:
        return self.integer(int(np.array(value, f"float{self.bits}").view(f"int{self.bits}")))

    def polynomial(self, builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
        """Emit Σ coefficients[n] · xⁿ by Horner's rule."""
        result = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = builder.fmul(result, x, flags=FUSE)
            result = builder.fadd(result, self.real(coefficient), flags=FUSE)
        return result


@intrinsic
def log1p(typing: Context, lanes: Lanes) -> Definition:
    """Return log(1 + x) for x ≥ 0, accurate up to rounding error."""
    precision = _Precision(lanes)
    terms = 5 if precision.is_single else 11

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        (x,) = arguments
        one = precision.real(1.0)
        mantissa_bits = precision.integer(precision.mantissa_bits)

        # 1 + x = 2^e · m, with m between √½ and √2.
        bits = builder.bitcast(builder.fadd(x, one), precision.integers)
        e = builder.lshr(builder.sub(bits, precision.bits_of(math.sqrt(0.5))), mantissa_bits)
        m = builder.bitcast(builder.sub(bits, builder.shl(e, mantissa_bits)), precision.reals)

        # log m = 2 atanh(s), with s = (m − 1)/(m + 1). Where e is 0, x is m − 1 without the rounding of 1 + x.
        is_small = builder.icmp_signed("==", e, precision.integer(0))
        excess = builder.select(is_small, x, builder.fsub(m, one))
        s = builder.fdiv(excess, builder.fadd(excess, precision.real(2.0)))
        series = precision.polynomial(builder, builder.fmul(s, s), [2 / (2 * n + 1) for n in range(terms)])
        log_m = builder.fmul(s, series)

        if not precision.is_single:  # AVX2 converts only 32-bit integers
            e = builder.trunc(e, ir.VectorType(INT32, LANES))
        log_power = builder.fmul(builder.sitofp(e, precision.reals), precision.real(math.log(2)))
        # x − x is 0 for finite x and NaN otherwise, so an overflow in x cannot yield a finite result.
        return builder.fadd(builder.fadd(log_power, log_m), builder.fsub(x, x))

    return lanes(lanes), emit


@intrinsic
def exp(typing: Context, lanes: Lanes) -> Definition:
    """Return exp(x), which is taken to be 0 below −50 and ∞ above 80."""
    precision = _Precision(lanes)
    terms = 7 if precision.is_single else 14

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        (x,) = arguments

        # x = n log 2 + rest, for an integer n. Adding `rounder` leaves the nearest integer in the low bits.
        rounder = precision.real(1.5 * 2**precision.mantissa_bits)
        shifted = builder.fadd(builder.fmul(x, precision.real(1 / math.log(2))), rounder)
        n = builder.fsub(shifted, rounder)
        rest = builder.fsub(x, builder.fmul(n, precision.real(math.log(2))))

        # exp(x) = exp(rest) · 2ⁿ, and 2ⁿ is 1 with n added to the bits of its exponent.
        series = precision.polynomial(builder, rest, [1 / math.factorial(k) for k in range(terms)])
        exponent = builder.shl(builder.bitcast(shifted, precision.integers), precision.integer(precision.mantissa_bits))
        power = builder.bitcast(builder.add(exponent, precision.bits_of(1.0)), precision.reals)
        result = builder.fmul(series, power)

        is_huge = builder.fcmp_ordered(">", x, precision.real(_MAX_EXPONENT))
        result = builder.select(is_huge, precision.real(math.inf), result)
        is_tiny = builder.fcmp_ordered("<", x, precision.real(_MIN_EXPONENT))
        return builder.select(is_tiny, precision.real(0.0), result)

    return lanes(lanes), emit
