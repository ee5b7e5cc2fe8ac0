"""The stream of training queries, each with the facts hidden that make it look like a held-out one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsrules.data.holdout import link_shares
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries, link_codes

# Held-out facts lack a link when they have it under a tenth as often as training facts, which would predict many.
_LACKING, _CLEAR_COUNT = 0.1, 10
# A hidden mirror stays in view for a few queries, so that the mirror rule itself is learned too.
_MIRROR_IN_VIEW = 0.125
_FACTS_THINNED_A_BATCH = 500
_SAMPLE = 200_000  # facts


@dataclass(frozen=True)
class Hiding:
    """What is hidden besides the asked fact."""

    every_link: bool
    mirrors: np.ndarray  # link_codes

    @classmethod
    def like(cls, graph: Graph, valid: np.ndarray, held_together: list[tuple[int, int]]) -> "Hiding":
        """Hide the links between a fact's two entities that training facts have and validation facts lack.

        `held_together` lists the mirrored relations whose facts are known to have been held out as pairs.
        """
        train = graph.facts[sample_of(np.flatnonzero(np.isin(graph.facts[:, 1], valid[:, 1])), _SAMPLE)]
        valid = sample_of(valid, _SAMPLE)
        links = [(r, graph.inverse(s)) for pair in held_together for r, s in (pair, pair[::-1])]
        in_valid, counts = link_shares(graph, valid), np.bincount(valid[:, 1], minlength=len(graph.relations))
        for code, share in link_shares(graph, train).items():
            relation, operator = divmod(code, graph.stay)
            if share >= 0.5 and share * counts[relation] >= 2 and in_valid.get(code, 0) < _LACKING * share:
                links.append((relation, operator))
        pairs = np.array(links, np.int64).reshape(-1, 2)
        mirrors = np.unique(link_codes(graph, *np.r_[pairs, graph.inverse(pairs)].T))

        def linked(facts: np.ndarray) -> float:
            """The share of facts whose pair has a further link that is no such mirror."""
            owners, operators = graph.links(facts[:, 0], facts[:, 2])
            further = (operators != facts[owners, 1]) & (facts[owners, 0] != facts[owners, 2])
            further &= ~np.isin(link_codes(graph, facts[owners, 1], operators), mirrors)
            return len(np.unique(owners[further])) / max(len(facts), 1)

        expected = linked(train)
        every_link = expected * len(valid) >= _CLEAR_COUNT and linked(valid) < _LACKING * expected
        return cls(bool(every_link), mirrors)

    def __str__(self) -> str:
        if self.every_link:
            return "every fact between the asked pair"
        return "the asked fact and its mirror" if len(self.mirrors) else "the asked fact"

    def apply(self, graph: Graph, queries: Queries, rng: np.random.Generator) -> Queries:
        queries = queries.hiding(graph, self.mirrors, self.every_link)
        if len(self.mirrors) and not self.every_link:
            in_view = (rng.random(len(queries)) < _MIRROR_IN_VIEW) & (queries.sources != queries.answers)
            rows = np.flatnonzero(in_view & (queries.hidden == queries.relations[:, None]).any(axis=1))
            queries.hidden[rows] = NONE
            queries.hidden[rows, :1] = queries.relations[rows, None]
        return queries


@dataclass(frozen=True)
class Examples:
    """Two queries for each fact, as `Queries.from_facts` orders them, made only when they are taken."""

    graph: Graph
    facts: np.ndarray

    def __len__(self) -> int:
        return 2 * len(self.facts)

    def __getitem__(self, rows: np.ndarray) -> Queries:
        backwards, rows = np.divmod(rows, len(self.facts))
        heads, relations, tails = self.facts[rows].T
        relations = relations + backwards * len(self.graph.relations)
        return Queries.ask(np.where(backwards, tails, heads), relations, np.where(backwards, heads, tails))

    @cached_property
    def counts(self) -> np.ndarray:
        """[2R] of each query relation."""
        return np.tile(np.bincount(self.facts[:, 1], minlength=len(self.graph.relations)), 2)


def _worth_asking(graph: Graph, queries: Queries) -> np.ndarray:
    """[B] False where hiding leaves an end without any fact, unless that is so in all queries of the relation.

    Nobody asks about such an entity, and it would teach a prior that having no facts marks the answer.
    """
    ends = np.stack([queries.sources, queries.answers])
    lost = (queries.hidden != NONE).sum(axis=1) * np.where(queries.sources == queries.answers, 2, 1)  # edges
    linked = (graph.starts[ends + 1] - graph.starts[ends] > lost).all(axis=0)
    return linked | ~np.isin(queries.relations, queries.relations[linked])


def batches(
    graph: Graph,
    queries: Examples,
    hiding: Hiding,
    size: int,
    seed: int,
    dropout: float = 0.0,
    skip_stranded: bool = False,
) -> Iterator[tuple[Graph, Queries]]:
    """Epoch after epoch of shuffled batches of up to `size` queries, each with the graph to walk.

    With `dropout`, that graph lacks a random share of the facts, drawn anew every few batches.
    """
    rng, walked = np.random.default_rng(seed), graph
    # Hiding costs less in bulk. A larger graph is thinned less often, so that a step's share of that stays the same.
    block_size = size * (math.ceil(graph.fact_count / _FACTS_THINNED_A_BATCH) if dropout else 64)
    while True:
        order = rng.permutation(np.arange(len(queries), dtype=np.int32))
        for start in range(0, len(order), block_size):
            if dropout:
                walked = Graph(graph.entities, graph.relations, graph.facts[rng.random(graph.fact_count) >= dropout])
            block = hiding.apply(walked, queries[order[start : start + block_size]], rng)
            asked = _worth_asking(walked, block) if skip_stranded else np.ones(len(block), bool)
            for first in range(0, len(block), size):
                if len(rows := first + np.flatnonzero(asked[first : first + size])):
                    yield walked, block[rows]
