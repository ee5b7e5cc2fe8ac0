"""The four kinds of compiled function, and their cache on disk.

Python calls only a `kernel`. Numba counts references to arrays with atomic updates, over which threads would fight,
so loops over edges belong in a `helper` or an `inlined` function, which count none. Those two must never return an
array or a tuple that holds one: the caller would release a reference that nobody took. A `builder` does that instead.
"""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from numba import njit
from numba.extending import register_jitable

from nsrules.graph.profiles import Profiles, SampledGroups
from nsrules.graph.queries import NONE
from nsrules.graph.rivals import Rivals

Function = TypeVar("Function", bound=Callable[..., object])

# An unsigned index spares a test for a negative one. Both casts are free in compiled code, where all are machine words.
unsigned = cast(Callable[[int], int], np.uint64)
signed = cast(Callable[[int], int], np.int64)
ONE = unsigned(1)  # an unsigned number plus a plain 1 would not be unsigned

_FOLDER = Path(__file__).parent
# What compiled code takes from outside that folder.
_BORROWED = (Profiles._fields, SampledGroups._fields, Rivals._fields, NONE)
_OPTIONS = {
    "error_model": "numpy",  # no test for a division by zero
    "forceinline": False,  # if it were not given, a function would take it over from an inlined caller
    "no_cfunc_wrapper": True,  # C never calls these, so that entry need not be compiled
}


@cache
def _source_digest() -> str:
    """Return a hash of all the source that a kernel can depend on."""
    digest = hashlib.sha256(repr(_BORROWED).encode())
    for path in sorted(_FOLDER.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@cache
def _say_that_nothing_is_cached() -> None:
    logging.getLogger("nsrules").warning(
        "The compiled kernels cannot be kept, because neither the installation nor the home folder is writable, so "
        "each run compiles them again. To keep them, set NUMBA_CACHE_DIR to a folder of your own."
    )


def kernel(function: Function) -> Function:
    """Compile a function on its first call from Python, and keep it on disk. It runs without the GIL."""
    # Numba notices edits only to a function's own file, but it names the cache's files after the function. With the
    # digest in that name, an edit to any callee makes a new entry, and the entries of other versions are never opened.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba has found no folder that it can write to
        _say_that_nothing_is_cached()
        return njit(nogil=True, **_OPTIONS)(function)


def helper(function: Function) -> Function:
    """Let compiled code call a function that neither allocates nor returns arrays."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Make a `helper` that is copied into each caller, for the small functions of inner loops."""
    return register_jitable(_nrt=False, **_OPTIONS | {"forceinline": True})(function)


def builder(function: Function) -> Function:
    """Let compiled code call a function that allocates or returns arrays. It counts references if its caller does."""
    return register_jitable(**_OPTIONS)(function)
