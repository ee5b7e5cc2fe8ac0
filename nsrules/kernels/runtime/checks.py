"""The checks that launchers make of their arguments. A kernel would read or write outside its arrays instead."""

import numpy as np


def require_shape(what: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse an array of any other shape."""
    if array.shape != shape:
        raise ValueError(f"Expected {what} of shape {shape}, got shape {array.shape}.")


def require_ids(what: str, ids: np.ndarray, lowest: int, count: int) -> None:
    """Refuse ids that are below `lowest`, or not below `count`."""
    if ids.size and (ids.min() < lowest or ids.max() >= count):
        raise ValueError(f"Expected {what} from {lowest} to {count - 1}, got some from {ids.min()} to {ids.max()}.")
