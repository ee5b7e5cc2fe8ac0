"""Shared definitions for Numba intrinsics, and a prefetch instruction, which Numba does not expose.

An intrinsic is called with the types of its arguments. It returns its signature, and a function that emits its code.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

# The types of an intrinsic's arguments. Numba does not export these classes.
Context: TypeAlias = Any  # for typing
BaseContext: TypeAlias = Any  # for emitting code
Signature: TypeAlias = Any

Values = Sequence[ir.Value]
Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]]

INT32 = ir.IntType(32)


def data_pointer(context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> ir.Value:
    """Emit the address of an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


@intrinsic
def prefetch(typing: Context, array: types.Array, index: types.Integer) -> Definition:
    """Prefetch `array[index]` into the CPU cache. An index that is out of bounds is harmless."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        array_value, index_value = arguments
        element = builder.gep(data_pointer(context, builder, array, array_value), [index_value])
        address = builder.bitcast(element, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        for_reading, into_all_levels, as_data = INT32(0), INT32(3), INT32(1)
        builder.call(function, [address, for_reading, into_all_levels, as_data])

    return types.void(array, index), emit
