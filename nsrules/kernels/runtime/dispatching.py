"""Passing functions to Numba. Importing this module imports Numba, so `compiling` does so lazily."""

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
    "error_model": "numpy",  # skips the check for division by zero
    "forceinline": False,  # must be explicit, or a function would inherit it from an inlined caller
    "no_cfunc_wrapper": True,  # nothing calls these functions from C, so that wrapper need not be compiled
}

_QUICK_CACHE_RELEASE = "0.68."  # the Numba release that `quick_cache.py` is tested with; others use Numba's cache

show_compiling()


@cache
def warn_that_nothing_is_cached() -> None:
    """Warn, once per process, that kernels cannot be cached on disk."""
    logging.getLogger("nsrules").warning(
        "The compiled kernels cannot be cached, because neither the installation nor the home folder is writable, so "
        "each run compiles them again. To cache them, set NUMBA_CACHE_DIR to a writable folder."
    )


def kernel_dispatcher(function: AnyFunction) -> Any:
    """Return a dispatcher, which compiles the kernel for its argument types, or loads it from disk, and calls it."""
    try:
        dispatcher = njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba has found no folder that it can write to
        warn_that_nothing_is_cached()
        return njit(nogil=True, **_OPTIONS)(function)
    if numba.__version__.startswith(_QUICK_CACHE_RELEASE):
        from nsrules.kernels.runtime.quick_cache import QuickCache

        dispatcher._cache = QuickCache(function)
    return dispatcher


def register_helper(function: AnyFunction, inline: bool) -> None:
    """Make a function callable from compiled code, without reference counting."""
    register_jitable(_nrt=False, **_OPTIONS | {"forceinline": inline})(function)


def register_builder(function: AnyFunction) -> None:
    """Make a function callable from compiled code, with reference counting if its caller has it."""
    register_jitable(**_OPTIONS)(function)
