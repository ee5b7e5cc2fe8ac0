"""Write a folder of splits. Each file is written in the simplest format that reads back unchanged."""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nsrules.data.attributes.declared_types import POINT
from nsrules.data.attributes.loading import with_cells
from nsrules.data.attributes.table import collect_table
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.loading import from_folder
from nsrules.data.reader import Reader
from nsrules.data.tables.triples import PARTS
from nsrules.errors import InputError
from nsrules.graph import Triple
from nsrules.graph.attributes import Attributes, attribute_rows
from nsrules.graph.names import Names

_NOT_TSV_SAFE = re.compile(r'[\t\n\r\0]|^[\s\ufeff]|\s$|^".*"$')  # names that tab-separated text cannot represent
_FORMULA_SIGNS = ("=", "+", "-", "@")  # a spreadsheet runs a CSV cell that starts with one as a formula

Parts = dict[str, list[Triple]]  # the triples of each file, keyed by its name without the suffix
_TYPE_IN_HEADER = {"number": POINT, "date": "date", "category": "category"}


def _write_text(path: Path, rows: Sequence[Sequence[str]]) -> None:
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")


def _write_parquet(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    import pyarrow.parquet

    columns = {name: pyarrow.array([row[i] for row in rows], pyarrow.string()) for i, name in enumerate(header)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _write_labels(folder: Path, labels: Mapping[str, str]) -> None:
    rows = [(name, " ".join(label.split())) for name, label in labels.items()]
    if any(_NOT_TSV_SAFE.search(cell) for row in rows for cell in row):
        _write_parquet(folder / "names.parquet", ("name", "label"), rows)
    elif rows:
        _write_text(folder / "names.tsv", rows)


def _same_facts(dataset: Dataset, split: str, triples: list[Triple]) -> bool:
    """Whether a split holds exactly these triples. Its facts are sorted by id, which is also the order of names."""
    heads, relations, tails = getattr(dataset, split).T.tolist()
    entity = dataset.entities.names.__getitem__
    relation = dataset.relations.names.__getitem__
    return list(zip(map(entity, heads), map(relation, relations), map(entity, tails), strict=True)) == sorted(triples)


def _reads_back(folder: Path, parts: Parts) -> bool:
    """Whether the folder reads back as `parts`.

    A text file may be refused as ambiguous, or lose a name that looks like a comment, a header or a closing dot.
    """
    try:
        dataset = from_folder(folder, Reader())
    except InputError:
        return False
    if any(triples != parts[split] for split, triples in dataset.false_triples.items()):
        return False
    return all(_same_facts(dataset, split, parts[split]) for split in SPLITS)


def write_splits(folder: Path, parts: Parts, labels: Mapping[str, str]) -> dict[Path, int]:
    """Write the splits as TSV, falling back to TSV with a header and then to Parquet. Return the row counts."""
    folder.mkdir(exist_ok=True)
    names = {name for triples in parts.values() for triple in triples for name in triple}
    paths = {part: folder / f"{part}.txt" for part in parts}
    fits_in_text = False
    if not any(map(_NOT_TSV_SAFE.search, names)):
        for header in ([], [PARTS]):
            for part, path in paths.items():
                _write_text(path, [*header, *parts[part]])
            fits_in_text = _reads_back(folder, parts)
            if fits_in_text:
                break
    if not fits_in_text:
        for part, text_path in paths.items():
            text_path.unlink(missing_ok=True)
            paths[part] = text_path.with_suffix(".parquet")
            _write_parquet(paths[part], PARTS, parts[part])
    _write_labels(folder, labels)
    return {path: len(parts[part]) for part, path in paths.items()}


def _attribute_columns(attributes: Attributes, entities: Names, listed: np.ndarray) -> list[list[str]]:
    """Return a column of entities and one per attribute. An entity with several values takes several rows.

    The entities of the mask `listed` [N] get a row even if they have no value.
    """
    row_counts = listed.astype(np.int64)
    for attribute in attributes.values():
        row_counts = np.maximum(row_counts, np.bincount(attribute.entities, minlength=len(entities)))
    first_rows = np.cumsum(row_counts) - row_counts
    columns = [np.array(entities.names, object).repeat(row_counts).tolist()]
    for attribute in attributes.values():
        nth_value = np.arange(len(attribute.entities)) - attribute.entities.searchsorted(attribute.entities)
        column = np.full(row_counts.sum(), "", object)
        column[first_rows[attribute.entities] + nth_value] = attribute.texts()
        columns.append(column.tolist())
    return columns


def _attribute_header(attributes: Attributes, with_types: bool) -> list[str]:
    """Return the header of `_attribute_columns`."""
    if not with_types:
        return ["entity", *attributes]
    return ["entity", *(f"{name}:{_TYPE_IN_HEADER[attribute.kind]}" for name, attribute in attributes.items())]


def _write_csv(path: Path, header: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], zip(*columns, strict=True)))


def _values_read_back(path: Path, dataset: Dataset, attributes: Attributes) -> bool:
    """Whether the file reads back as `attributes`. In text, a value may look missing or a column may change type."""
    try:
        collected = collect_table(path, dataset.entities, Reader()).finish({})
        read = with_cells(replace(dataset, attributes={}), collected, known={})
    except InputError:
        return False
    if [attribute.kind for attribute in read.attributes.values()] != [kept.kind for kept in attributes.values()]:
        return False
    return list(attribute_rows(read.attributes, read.entities)) == list(attribute_rows(attributes, dataset.entities))


def write_attributes(folder: Path, dataset: Dataset, listed: np.ndarray) -> dict[Path, int]:
    """Write the values of the `listed` entities [N] as CSV, falling back to a typed header and then to Parquet.

    Return the file's path with its row count, or `{}` if there are no values.
    """
    ids = np.where(listed, np.arange(len(listed)), -1)
    attributes = {name: attribute.renumbered(ids) for name, attribute in dataset.attributes.items()}
    attributes = {name: attribute for name, attribute in attributes.items() if len(attribute.values)}
    if not attributes:
        return {}
    has_no_fact = np.diff(dataset.known.starts) == 0
    columns = _attribute_columns(attributes, dataset.entities, listed & has_no_fact)
    path = folder / "attributes.csv"
    texts = [*attributes, *columns[0], *(text for attribute in attributes.values() for text in attribute.categories)]
    if not any(text.startswith(_FORMULA_SIGNS) for text in texts):
        for with_types in (False, True):
            _write_csv(path, _attribute_header(attributes, with_types), columns)
            if _values_read_back(path, dataset, attributes):
                return {path: len(columns[0])}
        path.unlink()
    path = path.with_suffix(".parquet")
    _write_parquet(path, _attribute_header(attributes, with_types=True), list(zip(*columns, strict=True)))
    return {path: len(columns[0])}
