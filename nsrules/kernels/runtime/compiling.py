"""The four kinds of compiled function, and their cache on disk.

Python calls only a `kernel`. Numba counts references to arrays with atomic updates, over which threads would fight,
so loops over edges belong in a `helper` or an `inlined` function, which count none. Those two must never return an
array or a tuple that holds one: the caller would release a reference that nobody took. A `builder` does that instead.

Numba takes longer to import than some commands take to run, so it is imported only when a kernel is first called.
"""

import hashlib
import threading
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.profiles import Profiles, SampledGroups
from nsrules.graph.queries import NONE

Function = TypeVar("Function", bound=Callable[..., object])

# An unsigned index spares a test for a negative one. Both casts are free in compiled code, where all are machine words.
unsigned = cast(Callable[[int], int], np.uint64)
signed = cast(Callable[[int], int], np.int64)
ONE = unsigned(1)  # an unsigned number plus a plain 1 would not be unsigned

_FOLDER = Path(__file__).parents[1]
# What compiled code takes from outside that folder.
_BORROWED = (Profiles._fields, SampledGroups._fields, NegativeSamples._fields, NONE)

_untold: list[Callable[[], object]] = []  # what Numba must be told before it compiles or loads another kernel
_telling = threading.RLock()


@cache
def _source_digest() -> str:
    """Return a hash of all the source that a kernel can depend on."""
    digest = hashlib.sha256(repr(_BORROWED).encode())
    for path in sorted(_FOLDER.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def before_compiling(tell: Callable[[], object]) -> None:
    """Have `tell`, which teaches Numba something, called before the next kernel's first call."""
    _untold.append(tell)


def _dispatcher_of(function: Callable[..., object]) -> Any:
    """Hand a kernel's function to Numba."""
    from nsrules.kernels.runtime.dispatching import kernel_dispatcher

    while _untold:
        _untold.pop(0)()
    # Numba notices edits only to a function's own file, but it names the cache's files after the function. With the
    # digest in that name, an edit to any callee makes a new entry, and the entries of other versions are never opened.
    function.__qualname__ = f"{function.__name__}_{_source_digest()}"
    return kernel_dispatcher(function)


class _Kernel:
    """A function that is handed to Numba when it is first called."""

    def __init__(self, function: Callable[..., object]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.dispatcher: Any = None

    def __call__(self, *arguments: object) -> object:
        if self.dispatcher is None:
            with _telling:
                if self.dispatcher is None:  # another thread may have come first
                    self.dispatcher = _dispatcher_of(self.function)
        return self.dispatcher(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function on its first call from Python, and keep it on disk. It runs without the GIL."""
    return cast(Function, _Kernel(function))


def _register_helper(function: Callable[..., object], inline: bool) -> None:
    from nsrules.kernels.runtime.dispatching import register_helper

    register_helper(function, inline)


def _register_builder(function: Callable[..., object]) -> None:
    from nsrules.kernels.runtime.dispatching import register_builder

    register_builder(function)


def helper(function: Function) -> Function:
    """Let compiled code call a function that neither allocates nor returns arrays."""
    before_compiling(partial(_register_helper, function, inline=False))
    return function


def inlined(function: Function) -> Function:
    """Make a `helper` that is copied into each caller, for the small functions of inner loops."""
    before_compiling(partial(_register_helper, function, inline=True))
    return function


def builder(function: Function) -> Function:
    """Let compiled code call a function that allocates or returns arrays. It counts references if its caller does."""
    before_compiling(partial(_register_builder, function))
    return function
