"""The label columns of tables, which have the same names in every DataFrame and file."""

from collections.abc import Sequence
from typing import Any

from nsrules.graph import Graph, Triple
from nsrules.graph.core import Fact

LABEL_COLUMNS = ("head_label", "relation_label", "tail_label")


def labels_of(graph: Graph, fact: Fact) -> Triple:
    """Return the labels of a fact's three ids. A name without a label is its own."""
    head, relation, tail = fact
    return graph.entities.shown(head), graph.relations.shown(relation), graph.entities.shown(tail)


def with_labels(row: dict[str, Any], labels: Sequence[str | None]) -> dict[str, Any]:
    """Return the `row` with its head, relation and tail first, then their `labels`, and then its other columns."""
    names = {part: row[part] for part in ("head", "relation", "tail")}
    return names | dict(zip(LABEL_COLUMNS, labels, strict=True)) | row
