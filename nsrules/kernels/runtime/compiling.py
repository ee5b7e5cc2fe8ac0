"""The four decorators for compiled functions, and the key of their cache on disk.

Only a `kernel` can be called from Python. Numba updates the reference counts of arrays atomically, which causes
contention between threads. Loops over edges therefore belong in a `helper` or an `inlined` function, which are
compiled without reference counting. These two must never return an array, or a tuple that contains one, because the
caller would release a reference that was never acquired. Use a `builder` for that.

Importing Numba takes longer than some commands take to run, so it is deferred until the first call of a kernel.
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

# An unsigned index saves Numba's check for a negative index. Both casts are free in compiled code.
unsigned = cast(Callable[[int], int], np.uint64)
signed = cast(Callable[[int], int], np.int64)
ONE = unsigned(1)  # adding a plain 1 to an unsigned integer would change its type

_FOLDER = Path(__file__).parents[1]
# The definitions outside that folder on which compiled code depends.
_EXTERNAL_DEPENDENCIES = (Profiles._fields, SampledGroups._fields, NegativeSamples._fields, NONE)

_pending_registrations: list[Callable[[], object]] = []  # to run before Numba compiles or loads another kernel
_registration_lock = threading.RLock()


@cache
def _source_digest() -> str:
    """Return a hash of all the source that a kernel can depend on."""
    digest = hashlib.sha256(repr(_EXTERNAL_DEPENDENCIES).encode())
    for path in sorted(_FOLDER.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def before_compiling(register: Callable[[], object]) -> None:
    """Defer `register`, which extends Numba, until just before the next first call of a kernel."""
    _pending_registrations.append(register)


def _dispatcher_of(function: Callable[..., object]) -> Any:
    """Run the pending registrations, and return Numba's dispatcher for a kernel's function."""
    from nsrules.kernels.runtime.dispatching import kernel_dispatcher

    while _pending_registrations:
        _pending_registrations.pop(0)()
    # Numba detects edits only in a function's own file, but names its cache files after the function. With the
    # digest in the name, an edit to any callee creates a new entry, and entries of other versions are never opened.
    function.__qualname__ = f"{function.__name__}_{_source_digest()}"
    return kernel_dispatcher(function)


class _Kernel:
    """A lazy wrapper that passes its function to Numba on the first call."""

    def __init__(self, function: Callable[..., object]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.dispatcher: Any = None

    def __call__(self, *arguments: object) -> object:
        if self.dispatcher is None:
            with _registration_lock:
                if self.dispatcher is None:  # another thread may have created it in the meantime
                    self.dispatcher = _dispatcher_of(self.function)
        return self.dispatcher(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function on its first call from Python, and cache it on disk. It runs without the GIL."""
    return cast(Function, _Kernel(function))


def _register_helper(function: Callable[..., object], inline: bool) -> None:
    from nsrules.kernels.runtime.dispatching import register_helper

    register_helper(function, inline)


def _register_builder(function: Callable[..., object]) -> None:
    from nsrules.kernels.runtime.dispatching import register_builder

    register_builder(function)


def helper(function: Function) -> Function:
    """Make a function callable from compiled code. It must neither allocate nor return arrays."""
    before_compiling(partial(_register_helper, function, inline=False))
    return function


def inlined(function: Function) -> Function:
    """Like `helper`, but inline the function into each caller. Use it for the small functions of inner loops."""
    before_compiling(partial(_register_helper, function, inline=True))
    return function


def builder(function: Function) -> Function:
    """Like `helper`, but for a function that allocates or returns arrays. It counts references if its caller does."""
    before_compiling(partial(_register_builder, function))
    return function
