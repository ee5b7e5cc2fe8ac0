"""Read Parquet files and Python objects: rows of triples, and pandas, Polars or Arrow tables."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nsrules.data.formats.text import MAX_LINES, SAMPLE_ROWS, check_size, suffix
from nsrules.data.reader import Reader
from nsrules.data.tables.name_encoder import batched
from nsrules.data.tables.raw_table import MAX_NAME_LENGTH, RawTable, RowBatch, are_names
from nsrules.data.tables.triples import PARTS, TripleTable, read_table
from nsrules.errors import InputError
from nsrules.graph import Triple
from nsrules.util.display import Result
from nsrules.util.progress import Progress

_BATCH_ROWS = 2**16  # rows converted to Python strings per batch
_PLACE = "The data"

Slicer = Callable[[int, int, int], list[Any]]  # maps (column index, first row, row count) to the values


def typed_batch(place: str, unit: str, row_numbers: Sequence[int], values_of: Callable[[int], list[Any]]) -> RowBatch:
    """Build a batch from typed values, of which only strings and integers are valid names."""

    def cells(index: int) -> list[str]:
        return ["" if value is None else str(value) for value in values_of(index)]

    def names(index: int) -> list[str]:
        values = values_of(index)
        if set(map(type, values)) <= {str, int}:
            return list(map(str, values))
        for number, value in zip(row_numbers, values, strict=True):
            if value is not None and not isinstance(value, str | numbers.Integral):
                raise InputError(
                    f"{place}, {unit} {number}: expected a name, as text or an integer; got {value!r:.200}."
                )
        return cells(index)

    return RowBatch(row_numbers, cells, names, {}, values_of)


def _from_slicer(place: str, names: Iterable[Any], length: int, slicer: Slicer) -> RawTable:
    def batch(first: int, count: int) -> RowBatch:
        row_numbers = range(first + 1, min(first + count, length) + 1)
        return typed_batch(place, "row", row_numbers, lambda index: slicer(index, first, count))

    def all_batches() -> Iterator[RowBatch]:
        progress = Progress("Reading rows", length)
        for first in range(0, length, _BATCH_ROWS):
            yield batch(first, _BATCH_ROWS)
            progress.advance(_BATCH_ROWS)

    header = list(map(str, names))
    sample_columns = map(batch(0, SAMPLE_ROWS).cells, range(len(header)))
    sample = [list(cells) for cells in zip(*sample_columns, strict=True)]
    is_unnamed = len(header) == 3 and all(name.removeprefix("column_").isdecimal() for name in header)
    return RawTable(place, None if is_unnamed else header, len(header), sample, all_batches(), unit="row")


def _from_arrow(place: str, table: Any) -> RawTable:
    def slicer(index: int, first: int, count: int) -> list[Any]:
        return table.column(index).slice(first, count).to_pylist()

    return _from_slicer(place, table.column_names, len(table), slicer)


def open_frame(data: Any, place: str = _PLACE) -> RawTable | None:
    """Wrap a pandas, Polars or Arrow table. Return None for any other object."""

    def pandas_slicer(index: int, first: int, count: int) -> list[Any]:
        return data.iloc[first : first + count, index].tolist()

    def polars_slicer(index: int, first: int, count: int) -> list[Any]:
        return data.to_series(index).slice(first, count).to_list()

    if hasattr(data, "itertuples"):
        return _from_slicer(place, data.columns, len(data), pandas_slicer)
    if hasattr(data, "iter_rows"):
        return _from_slicer(place, data.columns, len(data), polars_slicer)
    if hasattr(data, "column_names"):
        return _from_arrow(place, data)
    return None


def is_parquet(path: Path) -> bool:
    """Whether a table is read as Parquet: a `.parquet` file, or a folder of them."""
    return path.is_dir() or suffix(path) == ".parquet"


def parquet_files(folder: Path) -> list[Path]:
    """List the Parquet files of one table: those in the folder, and in partitions such as `relation=knows/`."""
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")):
            continue
        if path.is_dir() and "=" in path.name:
            files += parquet_files(path)
        elif path.is_file() and path.suffix.lower() == ".parquet":
            files.append(path)
    return files


def _check_parquet_size(path: Path) -> None:
    """Check the size limits from the files' metadata, before anything is decompressed."""
    import pyarrow.parquet

    files = map(pyarrow.parquet.read_metadata, parquet_files(path) if path.is_dir() else [path])
    groups = [file.row_group(index) for file in files for index in range(file.num_row_groups)]
    check_size(path, sum(group.total_byte_size for group in groups))
    if sum(group.num_rows for group in groups) > MAX_LINES:
        raise InputError(f"{path} has over {MAX_LINES:,} rows, the most that nsrules reads.")


def _read_parquet_folder(folder: Path) -> Any:
    import pyarrow.dataset
    import pyarrow.parquet

    files = parquet_files(folder)
    if not files:
        raise InputError(f"{folder} holds no Parquet files.")
    # By default Arrow would read the partition `head=007` as a number, and take only the first file's columns.
    keys = [part.partition("=")[0] for part in files[0].relative_to(folder).parent.parts]
    partitions = pyarrow.schema(dict.fromkeys(keys, pyarrow.string()))
    schema = pyarrow.unify_schemas([*map(pyarrow.parquet.read_schema, files), partitions], promote_options="permissive")
    partitioning = pyarrow.dataset.partitioning(partitions, flavor="hive")
    return pyarrow.dataset.dataset(list(map(str, files)), schema, "parquet", partitioning=partitioning).to_table()


def open_parquet(path: Path, index_first: bool = False) -> RawTable:
    """Open a Parquet file, or a folder of them as Spark writes. `index_first` moves a pandas index to the front."""
    import pyarrow.parquet

    try:
        _check_parquet_size(path)
        table = _read_parquet_folder(path) if path.is_dir() else pyarrow.parquet.ParquetFile(path).read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    if index_first:
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        table = table.select(
            sorted(range(table.num_columns), key=lambda column: not _is_key(table.field(column), index))
        )
    return _from_arrow(str(path), table)


def _is_key(field: Any, index: Sequence[Any]) -> bool:
    """Whether a column is a meaningful pandas index, rather than the row numbers left by a filter."""
    is_row_numbers = field.name.startswith("__index_level_") and str(field.type).startswith("int")
    return field.name in index and not is_row_numbers


def _triple(row: Any, number: int) -> Triple:
    if isinstance(row, Result) and all(hasattr(row, part) for part in PARTS):  # such as a row of `complete`
        row = [getattr(row, part) for part in PARTS]
    is_sequence = hasattr(row, "__iter__") and not isinstance(row, str | dict | set)
    cells = list(row) if is_sequence else []
    names = [str(cell) for cell in cells if isinstance(cell, str | numbers.Integral)]
    if len(cells) != 3 or len(names) != 3 or not are_names(names):
        raise InputError(
            f"{_PLACE}, row {number}: expected a head, a relation and a tail, as integers or as text of up to "
            f"{MAX_NAME_LENGTH:,} characters; got {row!r:.200}."
        )
    head, relation, tail = names
    return head, relation, tail


def _plain_triples(rows: list[Any]) -> Iterator[Triple] | None:
    """Convert a batch of rows quickly. Return None unless each is a tuple or list of three valid names."""
    if not set(map(type, rows)) <= {tuple, list} or set(map(len, rows)) != {3}:
        return None
    cells = list(itertools.chain.from_iterable(rows))
    if not set(map(type, cells)) <= {str, int}:
        return None
    names = list(map(str, cells))
    if not are_names(names):
        return None
    return zip(names[0::3], names[1::3], names[2::3], strict=True)


def _checked_triples(rows: Iterable[Any]) -> Iterator[Triple]:
    done = 0
    for batch in batched(rows):
        triples = _plain_triples(batch)
        if triples is None:
            triples = (_triple(row, number) for number, row in enumerate(batch, start=done + 1))
        yield from triples
        done += len(batch)


def read_object(data: Any, reader: Reader) -> TripleTable:
    """Read the triples of a pandas, Polars or Arrow table, or of any iterable of rows."""
    raw_table = open_frame(data)
    if raw_table is not None:
        return read_table(raw_table, reader, relation=None)
    if not hasattr(data, "__iter__"):
        raise InputError(f"Expected a path, a name, triples or a table, got {type(data).__name__}.")
    if reader.wanted:
        raise InputError("columns is for files and tables. Rows are always head, relation, tail.")
    return TripleTable.of_triples(_PLACE, _checked_triples(data), reader, unit="row")
