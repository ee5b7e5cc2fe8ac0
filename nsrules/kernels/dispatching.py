"""Handing functions to Numba, with two detours round work that it would do for nothing."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.typing.templates import infer_global
from numba.extending import models, register_jitable, register_model

from nsrules.util.compile_progress import show_compiling

AnyFunction = Callable[..., object]

_OPTIONS = {
    "error_model": "numpy",  # no test for a division by zero
    "forceinline": False,  # if it were not given, a function would take it over from an inlined caller
    "no_cfunc_wrapper": True,  # C never calls these, so that entry need not be compiled
}

show_compiling()


class _ContextForLoading:
    """Stands for Numba's target context, but does not import all that a compilation might need."""

    def __init__(self, context: Any) -> None:
        self.context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def refresh(self) -> None:
        rtsys.initialize(self.context)  # the runtime that counts references is all that compiled code needs


class _QuickCache(FunctionCache):
    """Loads machine code from disk. Numba's own cache first spends half a second on imports, SciPy among them."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, _ContextForLoading(context))


@cache
def say_that_nothing_is_cached() -> None:
    """Warn, once in a process, that kernels cannot be kept on disk."""
    logging.getLogger("nsrules").warning(
        "The compiled kernels cannot be kept, because neither the installation nor the home folder is writable, so "
        "each run compiles them again. To keep them, set NUMBA_CACHE_DIR to a folder of your own."
    )


def kernel_dispatcher(function: AnyFunction) -> Any:
    """Return what compiles a kernel for its arguments' types, or loads it from disk, and calls it."""
    try:
        dispatcher = njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba has found no folder that it can write to
        say_that_nothing_is_cached()
        return njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _QuickCache(function)
    return dispatcher


class _HelperType(types.Dispatcher):
    """The type of a helper. It is compiled for `int64`, say, and not anew for each constant that it is given."""

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return super().get_call_type(context, tuple(map(types.unliteral, arguments)), keywords)


register_model(_HelperType)(models.OpaqueModel)
_helpers: list[object] = []  # a type holds only a weak reference to its dispatcher


def register_helper(function: AnyFunction, inline: bool) -> None:
    """Let compiled code call a function that counts no references.

    `register_jitable` would do, but it compiles a function again for each kind of caller.
    """
    dispatcher = njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS | {"forceinline": inline})(function)
    _helpers.append(dispatcher)
    infer_global(function, _HelperType(dispatcher))


def register_builder(function: AnyFunction) -> None:
    """Let compiled code call a function that counts references if its caller does."""
    register_jitable(**_OPTIONS)(function)
