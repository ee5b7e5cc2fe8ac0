"""Argument checks for launchers. Without them, a kernel could read or write outside its arrays."""

import numpy as np


def require_shape(what: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the array has this shape."""
    if array.shape != shape:
        raise ValueError(f"Expected {what} of shape {shape}, got shape {array.shape}.")


def require_ids(what: str, ids: np.ndarray, lowest: int, count: int) -> None:
    """Raise ValueError unless `lowest <= ids < count`."""
    if ids.size and (ids.min() < lowest or ids.max() >= count):
        raise ValueError(f"Expected {what} from {lowest} to {count - 1}, got some from {ids.min()} to {ids.max()}.")
