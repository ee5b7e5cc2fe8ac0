"""The weights file, for the predictors that are saved as named arrays."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

WEIGHTS = "weights.safetensors"
UNKNOWN_ID = "a rule names an entity or a relation that the model lacks"


def weights_file(**arrays: np.ndarray | None) -> dict[str, bytes]:
    """Return {file name: content} for a file that holds these arrays. Arrays that are None are skipped."""
    present = {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}
    return {WEIGHTS: safetensors.numpy.save(present)}


def read_weights(files: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    """Return the arrays that `weights_file` was given."""
    return safetensors.numpy.load(files[WEIGHTS])
