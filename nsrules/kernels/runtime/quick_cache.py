"""Loading cached kernels without Numba's slow imports. This relies on private classes of one Numba release."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _ContextForLoading:
    """A proxy for Numba's target context, which skips the imports that only compilation needs."""

    def __init__(self, context: Any) -> None:
        self.context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def refresh(self) -> None:
        rtsys.initialize(self.context)  # loaded code needs only the reference-counting runtime


class QuickCache(FunctionCache):
    """Loads machine code from disk. Numba's own cache first spends half a second importing SciPy and other modules."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, _ContextForLoading(context))
