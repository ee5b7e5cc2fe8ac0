"""Texts read as numbers or as dates, in each of the two ways that people write those."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc


class Readings(NamedTuple):
    """How D texts read as one type."""

    by_way: dict[str, np.ndarray]  # two arrays [D] of values, with NaN where a text cannot be read that way
    resembles: np.ndarray  # [D] the text is evidently meant as this type, even if it cannot be read

    @property
    def differ(self) -> np.ndarray:
        """[D] whether a text can be read both ways, with different results."""
        first, second = self.by_way.values()
        return (first != second) & ~np.isnan(first) & ~np.isnan(second)

    def only(self, way: str) -> np.ndarray:
        """[D] whether a text can be read this way and not the other."""
        first, second = self.by_way.values()
        return (np.isnan(first) != np.isnan(second)) & ~np.isnan(self.by_way[way])


def mask(booleans: Any) -> np.ndarray:
    """Turn an Arrow array of booleans into NumPy's."""
    return booleans.to_numpy(zero_copy_only=False, writable=True)


def matches(texts: Any, pattern: str) -> np.ndarray:
    """[D] whether each text matches the whole pattern, which is in the syntax of RE2."""
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))
