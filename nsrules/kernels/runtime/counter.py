"""The shared counter from which threads claim their queries."""

from typing import Any

import numpy as np

from nsrules.kernels.runtime.compiling import before_compiling


def claim(counter: np.ndarray) -> int:
    """Return the next unclaimed index, `counter[0]`, and increment it. In compiled code this is atomic."""
    counter[0] += 1
    return int(counter[0]) - 1


def _compile_claim_as_an_atomic_addition() -> None:
    from numba import types
    from numba.extending import lower_builtin, type_callable

    from nsrules.kernels.runtime.intrinsics import data_pointer

    @type_callable(claim)
    def result_type(typing: Any) -> Any:
        return lambda counter: types.int64

    @lower_builtin(claim, types.Array)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = data_pointer(context, builder, signature.args[0], arguments[0])
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")


before_compiling(_compile_claim_as_an_atomic_addition)
