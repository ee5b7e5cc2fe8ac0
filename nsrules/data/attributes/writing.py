"""Attributes as a table that reads back exactly."""

import csv
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nsrules.data.attributes.declared import POINT
from nsrules.graph.attributes import Attributes
from nsrules.graph.names import Names

_TYPE_IN_HEADER = {"number": POINT, "date": "date", "category": "category"}


def attribute_columns(attributes: Attributes, entities: Names, listed: np.ndarray) -> list[list[str]]:
    """Return a column of entities, and one for each attribute. An entity has as many rows as it has values of one.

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


def attribute_header(attributes: Attributes, with_types: bool) -> list[str]:
    """Return the header of `attribute_columns`."""
    if not with_types:
        return ["entity", *attributes]
    return ["entity", *(f"{name}:{_TYPE_IN_HEADER[attribute.kind]}" for name, attribute in attributes.items())]


def write_csv(path: Path, header: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(itertools.chain([header], zip(*columns, strict=True)))
