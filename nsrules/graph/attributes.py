"""The values that entities have: numbers, dates and categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np

Kind = Literal["number", "date", "category"]


@dataclass(frozen=True, eq=False)
class Attribute:
    """The V values of one attribute, sorted by entity and then by value. An entity may have none, or several.

    Every value is held as a number: a date as its `date.toordinal()`, and a category as its place in `categories`.
    """

    kind: Kind
    entities: np.ndarray  # [V] int64
    values: np.ndarray  # [V] float64, all finite
    categories: tuple[str, ...] = ()  # sorted

    def text(self, value: float) -> str:
        """Write a value so that reading it gives the same one."""
        if self.kind == "category":
            return self.categories[int(value)]
        if self.kind == "date":
            return date.fromordinal(int(value)).isoformat()
        return np.format_float_positional(value, trim="-")

    def of(self, entity: int) -> np.ndarray:
        """Return one entity's values."""
        first, last = self.entities.searchsorted([entity, entity + 1])
        return self.values[first:last]


Attributes = Mapping[str, Attribute]  # by name
