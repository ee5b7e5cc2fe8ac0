"""Handing functions to Numba."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import njit
from numba.extending import register_jitable

from nsrules.util.compile_progress import show_compiling

AnyFunction = Callable[..., object]

_OPTIONS = {
    "error_model": "numpy",  # no test for a division by zero
    "forceinline": False,  # if it were not given, a function would take it over from an inlined caller
    "no_cfunc_wrapper": True,  # C never calls these, so that entry need not be compiled
}

_QUICK_CACHE_RELEASE = "0.68."  # of Numba, which `quick_cache.py` is tested with; any other uses its own cache

show_compiling()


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
    if numba.__version__.startswith(_QUICK_CACHE_RELEASE):
        from nsrules.kernels.runtime.quick_cache import QuickCache

        dispatcher._cache = QuickCache(function)
    return dispatcher


def register_helper(function: AnyFunction, inline: bool) -> None:
    """Let compiled code call a function that counts no references."""
    register_jitable(_nrt=False, **_OPTIONS | {"forceinline": inline})(function)


def register_builder(function: AnyFunction) -> None:
    """Let compiled code call a function that counts references if its caller does."""
    register_jitable(**_OPTIONS)(function)
