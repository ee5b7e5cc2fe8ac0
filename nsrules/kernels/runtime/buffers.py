"""Arrays that grow inside a kernel."""

import numpy as np

from nsrules.kernels.runtime.compiling import builder


@builder
def grown(buffer: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of a flat array that holds `size` elements several times over, so that it seldom grows again."""
    longer = np.empty(4 * size, buffer.dtype)
    for i in range(len(buffer)):  # a loop compiles much sooner than an assignment to a slice
        longer[i] = buffer[i]
    return longer
