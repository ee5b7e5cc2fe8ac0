"""Row operations on a table: a NamedTuple whose fields are arrays with the same number of rows."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

_Table = TypeVar("_Table", bound=tuple[np.ndarray, ...])


def take_rows(table: _Table, rows: slice | np.ndarray) -> _Table:
    """Select the same rows of every column, by a slice, an array of indexes or a boolean mask."""
    return type(table)(*(column[rows] for column in table))


def concatenate_rows(tables: Sequence[_Table]) -> _Table:
    """Concatenate one or more tables of the same type, column by column."""
    return type(tables[0])(*(np.concatenate(columns) for columns in zip(*tables, strict=True)))
