"""What `inspect` says of attributes."""

from dataclasses import dataclass

import numpy as np

from nsrules.data.dataset import Dataset
from nsrules.graph.attributes import attribute_names
from nsrules.util.display import abridged, table

_EXAMPLES = 4  # categories in the printed table


@dataclass(frozen=True)
class AttributeShape:
    attribute: str
    label: str
    type: str  # number, date or category
    entities: int  # that have a value
    coverage: float  # their share of all entities
    values: int
    distinct: int
    minimum: str | None  # of numbers and dates
    maximum: str | None
    categories: list[str]  # the commonest first

    def cells(self) -> list[str]:
        """The attribute's row in the printed table."""
        values = abridged(self.categories, _EXAMPLES) if self.categories else f"{self.minimum} to {self.maximum}"
        coverage = f"{self.coverage:.0%}" if self.coverage >= 0.01 else "<1%"
        return [f"{self.entities:,}", coverage, f"{self.distinct:,}", self.type, self.label, values]


@dataclass(frozen=True)
class UnusedAttribute:
    attribute: str
    label: str
    reason: str
    values: int


def attribute_shapes(dataset: Dataset) -> list[AttributeShape]:
    """Describe each attribute, in the order of the files."""
    names = attribute_names(dataset.attributes)
    shapes = []
    for index, (name, attribute) in enumerate(dataset.attributes.items()):
        distinct, counts = np.unique(attribute.values, return_counts=True)
        entities = len(np.unique(attribute.entities))
        is_category = attribute.kind == "category"
        commonest_first = distinct[np.argsort(-counts, kind="stable")]
        shapes.append(
            AttributeShape(
                attribute=name,
                label=names.shown(index),
                type=attribute.kind,
                entities=entities,
                coverage=entities / len(dataset.entities),
                values=len(attribute.values),
                distinct=len(distinct),
                minimum=None if is_category else attribute.text(distinct[0]),
                maximum=None if is_category else attribute.text(distinct[-1]),
                categories=list(map(attribute.text, commonest_first)) if is_category else [],
            )
        )
    return shapes


def unused_attributes(dataset: Dataset) -> list[UnusedAttribute]:
    """List the attributes that reading left out."""
    return [
        UnusedAttribute(outcome.cells.attribute, outcome.cells.shown, outcome.reason, outcome.left_out)
        for outcome in dataset.attribute_outcomes
        if outcome.reason is not None
    ]


def attribute_tables(shapes: list[AttributeShape], unused: list[UnusedAttribute]) -> list[str]:
    """Return the printed table of the attributes and that of the unused ones, where there are any."""
    tables = []
    if shapes:
        header = ["entities", "coverage", "distinct", "type", "attribute", "values"]
        tables.append(table(header, [shape.cells() for shape in shapes], ">>><<<"))
    if unused:
        rows = [[f"{attribute.values:,}", attribute.label, attribute.reason] for attribute in unused]
        tables.append(table(["values", "attribute left out", "because it holds"], rows, "><<"))
    return tables
