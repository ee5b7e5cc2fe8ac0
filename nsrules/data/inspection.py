"""What a graph is like, and what reading it left out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.holdout import link_shares
from nsrules.data.loading import load_data
from nsrules.graph import Graph
from nsrules.util.display import Result, counted, table

_MANY = 1.5  # facts for each entity on one side, from which that side counts as "many"
_MOSTLY = 0.5
_HUBS = 8


@dataclass(frozen=True, repr=False)
class RelationShape:
    relation: str
    facts: int
    heads: int
    tails: int
    shape: str  # 1-1, 1-n, n-1 or n-n
    self_loops: int
    symmetry: float  # the share of its facts that it also holds the other way round
    inverse: str | None  # the other relation that holds most of its facts the other way round
    inverse_share: float
    shown: tuple[str, str] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    triples: int
    entities: int
    relations: int
    splits: dict[str, int]
    dropped: dict[str, int]
    sample: list[str]
    by_relation: list[RelationShape]
    hubs: list[dict[str, Any]]  # entity, label, facts
    leaks: dict[str, dict[str, int]]  # for valid and test

    def rows(self) -> list[dict[str, Any]]:
        return self.to_dict()["by_relation"]

    def __str__(self) -> str:
        def listed(counts: dict[str, int]) -> str:
            return ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()) or "nothing"

        def mirror(shape: RelationShape) -> str:
            symmetric = f"symmetric ({shape.symmetry:.0%})" * (shape.symmetry >= _MOSTLY)
            return "; ".join(
                filter(None, [symmetric, shape.inverse and f"inverse of {shape.shown[1]} ({shape.inverse_share:.0%})"])
            )

        sizes = ", ".join(
            [
                counted(self.triples, "fact"),
                counted(self.entities, "entity", "entities"),
                counted(self.relations, "relation"),
            ]
        )
        summary = [
            f"{sizes} ({listed(self.splits)})",
            f"Such as: {'; '.join(self.sample)}",
            f"Left out: {listed(self.dropped)}",
        ]
        summary += [f"Of the {split} facts, {listed(counts)}" for split, counts in self.leaks.items()]
        shapes = (
            [f"{s.facts:,}", f"{s.heads:,}", f"{s.tails:,}", s.shape, s.shown[0], mirror(s)] for s in self.by_relation
        )
        return "\n\n".join(
            [
                "\n".join(summary),
                table(["facts", "heads", "tails", "shape", "relation", ""], shapes, ">>><<<"),
                table(["facts", "hub"], ([f"{hub['facts']:,}", hub["label"]] for hub in self.hubs), "><"),
            ]
        )


def _shapes(graph: Graph) -> list[RelationShape]:
    count, loops = len(graph.relations), graph.facts[:, 0] == graph.facts[:, 2]
    sizes, self_loops = (
        np.bincount(relations, minlength=count) for relations in (graph.facts[:, 1], graph.facts[loops, 1])
    )
    owners = np.bincount(graph.fan_operators, minlength=graph.stay)
    reversed_by: list[dict[int, float]] = [{} for _ in range(count)]
    for code, share in link_shares(graph, graph.facts[~loops]).items():
        relation, operator = divmod(code, graph.stay)
        if operator >= count:
            reversed_by[relation][operator - count] = share
    shapes = []
    for r in np.argsort(-sizes, kind="stable").tolist():
        facts, heads, tails = int(sizes[r]), int(owners[r]), int(owners[count + r])
        symmetry = reversed_by[r].pop(r, 0.0)
        share, other = max(
            ((share, other) for other, share in reversed_by[r].items() if share >= _MOSTLY), default=(0.0, r)
        )
        shape = f"{'n' if facts >= _MANY * tails else '1'}-{'n' if facts >= _MANY * heads else '1'}"
        inverse = graph.relations[other] if share else None
        shown = graph.relations.shown(r), graph.relations.shown(other)
        shapes.append(
            RelationShape(
                graph.relations[r], facts, heads, tails, shape, int(self_loops[r]), symmetry, inverse, share, shown
            )
        )
    return shapes


def _leaks(data: Dataset, split: str) -> dict[str, int]:
    graph, facts = data.train_graph, getattr(data, split)
    owners, operators = graph.links(facts[:, 0], facts[:, 2])
    seen = np.diff(graph.starts) > 0
    other = Graph(data.entities, data.relations, data.test if split == "valid" else data.valid)
    return {
        "also_in_train": int(graph.holds(facts).sum()),
        f"also_in_{'test' if split == 'valid' else 'valid'}": int(other.holds(facts).sum()),
        "reversed_in_train": len(np.unique(owners[operators >= len(graph.relations)])),
        "pair_linked_in_train": len(np.unique(owners)),
        "with_an_unseen_entity": int((~seen[facts[:, ::2]]).any(axis=1).sum()),
        "with_an_unseen_relation": int(np.isin(facts[:, 1], graph.facts[:, 1], invert=True).sum()),
    }


def inspect(data: Any) -> Inspection:
    """Counts, each relation's shape, symmetric and inverse relations, hubs, and leaks between splits."""
    dataset = load_data(data)
    graph = dataset.known
    degrees = np.diff(graph.starts)
    return Inspection(
        triples=len(graph.facts),
        entities=len(graph.entities),
        relations=len(graph.relations),
        splits={split: len(getattr(dataset, split)) for split in SPLITS if len(getattr(dataset, split))},
        dropped=dict(dataset.dropped),
        sample=list(map(graph.shown, graph.facts[:: -(-len(graph.facts) // 3)])),
        by_relation=_shapes(graph),
        hubs=[
            {"entity": graph.entities[e], "label": graph.entities.shown(e), "facts": int(degrees[e])}
            for e in np.argsort(-degrees, kind="stable")[:_HUBS]
        ],
        leaks={split: _leaks(dataset, split) for split in SPLITS[1:] if len(getattr(dataset, split))},
    )
