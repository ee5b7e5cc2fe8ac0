"""Loading kernels from disk without Numba's slow imports. This relies on the private classes of one release."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _ContextForLoading:
    """Stands for Numba's target context, but does not import all that a compilation might need."""

    def __init__(self, context: Any) -> None:
        self.context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def refresh(self) -> None:
        rtsys.initialize(self.context)  # the runtime that counts references is all that compiled code needs


class QuickCache(FunctionCache):
    """Loads machine code from disk. Numba's own cache first spends half a second on imports, SciPy among them."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, _ContextForLoading(context))
