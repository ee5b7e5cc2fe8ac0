"""An attributes table: a header, the entity in the first column, and an attribute in each other."""

import csv
from datetime import date
from pathlib import Path

import numpy as np

from nsrules.data.dataset import Dataset
from nsrules.data.source import lines
from nsrules.graph.attributes import Attribute


def with_table(dataset: Dataset, path: Path) -> Dataset:
    """Return the data with the attributes of a CSV file."""
    header, *rows = csv.reader(lines(path))
    dataset = dataset.with_entities(row[0] for row in rows)
    attributes = {}
    for column, name in enumerate(header[1:], start=1):
        entities = dataset.entities.encode(row[0] for row in rows if row[column])
        attributes[name] = _typed(entities, [row[column] for row in rows if row[column]])
    return dataset.with_attributes(attributes)


def _typed(entities: np.ndarray, cells: list[str]) -> Attribute:
    try:
        return Attribute.from_values("number", entities, np.array(cells, float))
    except ValueError:
        pass
    try:
        return Attribute.from_values("date", entities, np.array([date.fromisoformat(c).toordinal() for c in cells]))
    except ValueError:
        categories, places = np.unique(cells, return_inverse=True)
        return Attribute.from_values("category", entities, places, categories.tolist())
