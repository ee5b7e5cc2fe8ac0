"""Triples from Parquet files and Python objects: rows, and pandas, Polars or Arrow tables."""

import numbers
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from nsrules.data.coding import blocks
from nsrules.data.columns import ASK_FOR_COLUMNS, by_number, header_columns
from nsrules.data.source import LONGEST_NAME, Reader, plain_names
from nsrules.errors import InputError
from nsrules.graph import Triple

_ARROW_ROWS = 2**16  # turned into Python strings at a time


def _columns(names: list[Any], reader: Reader, where: str) -> list[int]:
    unnamed = len(names) == 3 and all(str(name).removeprefix("column_").isdecimal() for name in names)
    columns = (
        by_number(reader) or header_columns(names, reader) or ([0, 1, 2] if unnamed and not reader.wanted else None)
    )
    if columns is None or max(columns) >= len(names):
        raise InputError(f"{where} has the columns {', '.join(map(str, names))}. {ASK_FOR_COLUMNS}")
    return columns


def _triple(row: Any, place: str) -> Triple:
    cells = [] if isinstance(row, str | dict | set) or not hasattr(row, "__iter__") else list(row)
    names = [str(cell) for cell in cells if isinstance(cell, str | numbers.Integral)]
    if len(cells) != 3 or len(names) != 3 or not plain_names(names):
        raise InputError(
            f"{place}: expected a head, a relation and a tail, as integers or as text of up to "
            f"{LONGEST_NAME:,} characters; got {row!r:.200}."
        )
    return names[0], names[1], names[2]


def _checked(rows: Iterable[Any], where: str) -> Iterator[Triple]:
    done = 0
    for block in blocks(rows):
        regular = set(map(type, block)) <= {tuple, list} and set(map(len, block)) == {3}
        cells = list(chain.from_iterable(block)) if regular else [None]
        if set(map(type, cells)) <= {str, int} and plain_names(names := list(map(str, cells))):
            yield from zip(names[::3], names[1::3], names[2::3], strict=True)
        else:
            yield from (_triple(row, f"{where}, row {number}") for number, row in enumerate(block, start=done + 1))
        done += len(block)


def as_triples(rows: Any, reader: Reader, where: str = "The data") -> Iterator[Triple]:
    if hasattr(rows, "itertuples"):  # pandas
        rows = rows.iloc[:, _columns(list(rows.columns), reader, where)].itertuples(index=False, name=None)
    elif hasattr(rows, "iter_rows"):  # Polars
        rows = rows[:, _columns(rows.columns, reader, where)].iter_rows()
    elif hasattr(rows, "column_names"):  # Arrow
        chosen = rows.select(_columns(rows.column_names, reader, where))
        parts = (chosen.slice(first, _ARROW_ROWS).columns for first in range(0, len(chosen), _ARROW_ROWS))
        rows = chain.from_iterable(zip(*(column.to_pylist() for column in part), strict=True) for part in parts)
    elif not hasattr(rows, "__iter__"):
        raise InputError(f"Expected a path, a name, triples or a table, got {type(rows).__name__}.")
    elif reader.wanted:
        raise InputError("columns is for files and tables. Rows are always head, relation, tail.")
    return _checked(rows, where)


def read_parquet(path: Path, reader: Reader) -> Iterator[Triple]:
    import pyarrow.parquet

    try:
        return as_triples(pyarrow.parquet.ParquetFile(path).read(), reader, str(path))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
