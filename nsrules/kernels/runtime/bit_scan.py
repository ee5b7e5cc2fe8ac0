"""Finding the nonzero bytes of a sparse byte array, with SIMD instructions that Numba does not expose."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nsrules.kernels.runtime.intrinsics import BaseContext, Context, Definition, Signature, Values, data_pointer

SCAN_WIDTH = 32  # bytes


@intrinsic
def take_marks(typing: Context, marks: types.Array, first: types.Integer) -> Definition:
    """Return a bit mask of the nonzero bytes in `marks[first : first + SCAN_WIDTH]`, and clear those bytes."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        array, index = arguments
        vector = ir.VectorType(ir.IntType(8), SCAN_WIDTH)
        address = builder.gep(data_pointer(context, builder, marks, array), [index])
        address = builder.bitcast(address, vector.as_pointer())
        are_set = builder.icmp_unsigned("!=", builder.load(address, align=1), vector(None))
        builder.store(vector(None), address, align=1)
        return builder.zext(builder.bitcast(are_set, ir.IntType(SCAN_WIDTH)), ir.IntType(64))

    return types.int64(marks, types.int64), emit


@intrinsic
def lowest_bit(typing: Context, bits: types.Integer) -> Definition:
    """Return the index of the lowest set bit. `bits` must not be 0."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        is_never_zero = ir.IntType(1)(1)
        return builder.cttz(arguments[0], is_never_zero)

    return types.int64(types.int64), emit
