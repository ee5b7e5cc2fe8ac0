"""`inspect`: statistics of a graph and its attributes, and a report of how it was read."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.data.attributes.loading import relations_with_value_tails
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.loading import load_data
from nsrules.data.reader import usage_lines
from nsrules.data.splits.holdout import mirror_shares
from nsrules.graph import Graph
from nsrules.graph.attributes import attribute_names
from nsrules.util.display import Result, abridged, counted, printable, table

_MANY = 1.5  # facts per entity from which the other side of a relation counts as "many"
_MOSTLY = 0.5
_HUBS = 8
_EXAMPLES = 3
_CATEGORIES_SHOWN = 4  # categories in the printed table


@dataclass(frozen=True)
class AttributeStatistics:
    attribute: str
    label: str
    type: str  # number, date or category
    entities: int  # the number of entities with a value
    coverage: float  # that number as a fraction of all entities
    values: int
    distinct: int
    minimum: str | None  # of numbers and dates
    maximum: str | None
    categories: list[str]  # the most frequent first

    def cells(self) -> list[str]:
        """The attribute's row in the printed table."""
        values = (
            abridged(self.categories, _CATEGORIES_SHOWN) if self.categories else f"{self.minimum} to {self.maximum}"
        )
        coverage = f"{self.coverage:.0%}" if self.coverage >= 0.01 else "<1%"
        return [f"{self.entities:,}", coverage, f"{self.distinct:,}", self.type, self.label, values]


@dataclass(frozen=True)
class UnusedAttribute:
    attribute: str
    label: str
    reason: str
    values: int


def _attribute_statistics(dataset: Dataset) -> list[AttributeStatistics]:
    """Return the statistics of each attribute, in input order."""
    names = attribute_names(dataset.attributes)
    shapes = []
    for index, (name, attribute) in enumerate(dataset.attributes.items()):
        distinct, counts = np.unique(attribute.values, return_counts=True)
        entities = len(np.unique(attribute.entities))
        is_category = attribute.kind == "category"
        by_frequency = distinct[np.argsort(-counts, kind="stable")]
        shapes.append(
            AttributeStatistics(
                attribute=name,
                label=names.shown(index),
                type=attribute.kind,
                entities=entities,
                coverage=entities / len(dataset.entities),
                values=len(attribute.values),
                distinct=len(distinct),
                minimum=None if is_category else attribute.text(distinct[0]),
                maximum=None if is_category else attribute.text(distinct[-1]),
                categories=list(map(attribute.text, by_frequency)) if is_category else [],
            )
        )
    return shapes


def _unused_attributes(dataset: Dataset) -> list[UnusedAttribute]:
    """List the attributes that were dropped while reading."""
    return [
        UnusedAttribute(result.cells.attribute, result.cells.shown, result.reason, result.left_out)
        for result in dataset.attribute_results
        if result.reason is not None
    ]


def _attribute_tables(shapes: list[AttributeStatistics], unused: list[UnusedAttribute]) -> list[str]:
    """Format a table of the used attributes and one of the dropped attributes, omitting empty tables."""
    tables = []
    if shapes:
        header = ["entities", "coverage", "distinct", "type", "attribute", "values"]
        tables.append(table(header, [shape.cells() for shape in shapes], ">>><<<"))
    if unused:
        rows = [[f"{attribute.values:,}", attribute.label, attribute.reason] for attribute in unused]
        tables.append(table(["values", "attribute left out", "because it holds"], rows, "><<"))
    return tables


@dataclass(frozen=True, repr=False)
class RelationStatistics:
    relation: str
    facts: int
    heads: int
    tails: int
    shape: str  # 1-1, 1-n, n-1 or n-n
    self_loops: int
    symmetry: float  # the fraction of its facts r(x, y) for which r(y, x) is a fact too
    inverse: str | None  # another relation s such that s(y, x) holds for most facts r(x, y)
    inverse_share: float
    tails_are_values: bool  # all numbers or dates, which would serve better as an attribute
    shown: str = field(repr=False)
    shown_inverse: str = field(repr=False)

    def cells(self) -> list[str]:
        """The relation's row in the printed table."""
        remarks = []
        if self.symmetry >= _MOSTLY:
            remarks.append(f"symmetric ({self.symmetry:.0%})")
        if self.inverse is not None:
            remarks.append(f"inverse of {self.shown_inverse} ({self.inverse_share:.0%})")
        if self.tails_are_values:
            remarks.append("tails are numbers or dates: see --attributes")
        return [f"{self.facts:,}", f"{self.heads:,}", f"{self.tails:,}", self.shape, self.shown, "; ".join(remarks)]


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()) or "nothing"


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    triples: int
    entities: int
    relations: int
    splits: dict[str, int]
    files: dict[str, str | None]  # the role of each, or None if it was ignored
    columns: dict[str, str | None]
    dropped: dict[str, int]
    sample: list[str]
    by_relation: list[RelationStatistics]
    attributes: list[AttributeStatistics]
    attributes_left_out: list[UnusedAttribute]
    attribute_remarks: list[str]  # warnings about individual cells
    hubs: list[dict[str, Any]]  # entity, label, facts
    leaks: dict[str, dict[str, int]]  # for valid and test

    def rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["by_relation"]

    def _summary(self) -> str:
        facts = counted(self.triples, "fact")
        entities = counted(self.entities, "entity", "entities")
        relations = counted(self.relations, "relation")
        lines = [
            f"{facts}, {entities}, {relations} ({_listed(self.splits)})",
            f"Such as: {'; '.join(self.sample)}",
            *usage_lines(self.columns, self.files),
            f"Left out: {_listed(self.dropped)}",
        ]
        for split, counts in self.leaks.items():
            lines.append(f"Of the {split} facts, {_listed(counts)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        shape_rows = [shape.cells() for shape in self.by_relation]
        shapes = table(["facts", "heads", "tails", "shape", "relation", ""], shape_rows, ">>><<<")
        hubs = table(["facts", "hub"], [[f"{hub['facts']:,}", hub["label"]] for hub in self.hubs], "><")
        attributes = _attribute_tables(self.attributes, self.attributes_left_out)
        if self.attribute_remarks:
            attributes.append("\n".join(map(printable, self.attribute_remarks)))
        return "\n\n".join([self._summary(), shapes, *attributes, hubs])


def _cardinality(facts: int, heads: int, tails: int) -> str:
    head_side = "n" if facts >= _MANY * tails else "1"
    tail_side = "n" if facts >= _MANY * heads else "1"
    return f"{head_side}-{tail_side}"


def _relation_statistics(graph: Graph, of_values: list[int]) -> list[RelationStatistics]:
    """Return the statistics of each relation, from the most facts to the fewest."""
    count = len(graph.relations)
    heads, relations, tails = graph.facts.T
    sizes = np.bincount(relations, minlength=count)
    self_loops = np.bincount(relations[heads == tails], minlength=count)
    sources = np.bincount(graph.segment_operators, minlength=graph.stay)  # the number of sources per operator

    shares = mirror_shares(graph)
    # For each relation, the overlap with its best inverse, and that inverse's id.
    inverses: dict[int, tuple[float, int]] = {}
    for (relation, other), share in shares.items():
        if other != relation and share >= _MOSTLY:
            inverses[relation] = max((share, other), inverses.get(relation, (0.0, other)))

    shapes = []
    for relation in np.argsort(-sizes, kind="stable").tolist():
        facts = int(sizes[relation])
        head_count = int(sources[relation])
        tail_count = int(sources[count + relation])
        inverse_share, inverse = inverses.get(relation, (0.0, relation))
        shapes.append(
            RelationStatistics(
                relation=graph.relations[relation],
                facts=facts,
                heads=head_count,
                tails=tail_count,
                shape=_cardinality(facts, head_count, tail_count),
                self_loops=int(self_loops[relation]),
                symmetry=shares.get((relation, relation), 0.0),
                inverse=graph.relations[inverse] if relation in inverses else None,
                inverse_share=inverse_share,
                tails_are_values=relation in of_values,
                shown=graph.relations.shown(relation),
                shown_inverse=graph.relations.shown(inverse),
            )
        )
    return shapes


def _hubs(graph: Graph) -> list[dict[str, Any]]:
    degrees = np.diff(graph.starts)
    return [
        {"entity": graph.entities[entity], "label": graph.entities.shown(entity), "facts": int(degrees[entity])}
        for entity in np.argsort(-degrees, kind="stable")[:_HUBS]
        if degrees[entity]
    ]


def _leaks(data: Dataset, split: str) -> dict[str, int]:
    """Count the facts of a held-out split that leak from other splits, or whose names do not occur in training."""
    train = data.train_graph
    facts = getattr(data, split)
    other_split = "test" if split == "valid" else "valid"
    linked_rows, operators = train.links(facts[:, 0], facts[:, 2])
    is_inverse = operators >= len(train.relations)
    is_unseen = (np.diff(train.starts) == 0) & ~train.has_values
    return {
        "also_in_train": int(train.holds(facts).sum()),
        f"also_in_{other_split}": int(data.graph_of(other_split).holds(facts).sum()),
        "reversed_in_train": len(np.unique(linked_rows[is_inverse])),
        "pair_linked_in_train": len(np.unique(linked_rows)),
        "with_an_unseen_entity": int(is_unseen[facts[:, ::2]].any(axis=1).sum()),
        "with_an_unseen_relation": int(np.isin(facts[:, 1], train.facts[:, 1], invert=True).sum()),
    }


def inspect(data: Any, *, attributes: Any = None) -> Inspection:
    """Report how `data` was read, with statistics of its relations, attributes, hubs and leakage between splits.

    `data` and `attributes` are anything that `load_data` takes.
    """
    dataset = load_data(data, attributes=attributes)
    graph = dataset.known
    sizes = {split: len(getattr(dataset, split)) for split in SPLITS}
    example_step = math.ceil(len(graph.facts) / _EXAMPLES)
    return Inspection(
        triples=len(graph.facts),
        entities=len(graph.entities),
        relations=len(graph.relations),
        splits={split: size for split, size in sizes.items() if size},
        files=dict(dataset.files),
        columns=dict(dataset.columns),
        dropped=dict(dataset.dropped),
        sample=[graph.shown(fact) for fact in graph.facts[::example_step]],
        by_relation=_relation_statistics(graph, relations_with_value_tails(dataset)),
        attributes=_attribute_statistics(dataset),
        attributes_left_out=_unused_attributes(dataset),
        attribute_remarks=[warning for result in dataset.attribute_results for warning in result.warnings],
        hubs=_hubs(graph),
        leaks={split: _leaks(dataset, split) for split in ("valid", "test") if sizes[split]},
    )
