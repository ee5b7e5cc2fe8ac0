"""The stream of training queries. Each hides the facts that a held-out query would not find in the graph.

A *link* of a fact is any edge between its two entities. A *mirror* is a link that most training facts of a relation
have, such as the reverse fact of a symmetric relation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.data.splits.holdout import link_shares
from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries, link_codes

_MIN_MIRROR_RATE = 0.5  # a link is a mirror if at least this fraction of a relation's training facts have it
_ABSENCE_RATIO = 0.1  # held-out facts lack a link if its rate among them is below this × the training rate
_MIN_EXPECTED_MIRRORS = 2  # a mirror's absence is significant only if this many held-out facts should have it
_MIN_EXPECTED_LINKS = 10  # the same, for links of any kind
_VISIBLE_MIRROR_RATE = 0.125  # the fraction of queries that still see their mirror, so that its rule is learned too
_MAX_SAMPLED_FACTS = 200_000
_BATCHES_PER_BLOCK = 64  # hiding is cheaper for many batches together
_DROPOUT_FACTS_PER_BATCH = 500  # redraw edge dropout every (facts / this) batches, for a constant cost per step


class TrainingBatch(NamedTuple):
    """The queries of one step, and the graph that they walk."""

    graph: Graph
    queries: Queries


@dataclass(frozen=True)
class Hiding:
    """Which facts a training query hides, in addition to its own."""

    every_link: bool  # all facts between its two entities
    mirrors: np.ndarray  # otherwise only these links, as `link_codes`

    @classmethod
    def like(cls, graph: Graph, valid: np.ndarray, held_together: list[tuple[int, int]]) -> "Hiding":
        """Choose to hide the links that the `graph`'s facts have and the `valid` facts lack.

        `held_together` lists the pairs of mutually inverse relations whose facts were held out together.
        """
        stated = graph.stated.facts
        comparable = np.flatnonzero(np.isin(stated[:, 1], valid[:, 1]))
        train = stated[fixed_sample(comparable, _MAX_SAMPLED_FACTS)]
        valid = fixed_sample(valid, _MAX_SAMPLED_FACTS)

        links = _links_that_valid_lacks(graph, train, valid)
        for relation, mirror in held_together:
            links.append((relation, graph.inverse(mirror)))
            links.append((mirror, graph.inverse(relation)))
        for_tails = np.array(links, np.int64).reshape(-1, 2)
        relations, operators = np.concatenate([for_tails, graph.inverse(for_tails)]).T
        mirrors = np.unique(link_codes(graph, relations, operators))

        in_train = _share_with_other_links(graph, train, mirrors)
        in_valid = _share_with_other_links(graph, valid, mirrors)
        every_link = in_train * len(valid) >= _MIN_EXPECTED_LINKS and in_valid < _ABSENCE_RATIO * in_train
        return cls(every_link, mirrors)

    def __str__(self) -> str:
        if self.every_link:
            return "every fact between the asked pair"
        if len(self.mirrors):
            return "the asked fact and its mirror"
        return "the asked fact"

    def max_hidden(self, graph: Graph) -> int:
        """Return an upper bound on the number of facts that one query hides."""
        if self.every_link:
            _, links_by_pair = np.unique(graph.pair_keys // graph.stay, return_counts=True)
            return int(links_by_pair.max(initial=0))
        mirrors_by_relation = np.bincount(self.mirrors // graph.stay)
        return 1 + int(mirrors_by_relation.max(initial=0))

    def apply(self, graph: Graph, queries: Queries, rng: np.random.Generator) -> Queries:
        """Return the `queries` with their facts hidden in the `graph`. `rng` picks those that see their mirror."""
        queries = queries.hiding(graph, self.mirrors, self.every_link)
        if self.every_link or not len(self.mirrors):
            return queries
        is_picked = rng.random(len(queries)) < _VISIBLE_MIRROR_RATE
        is_loop = queries.sources == queries.answers
        hides_own_fact = (queries.hidden == queries.relations[:, None]).any(axis=1)
        rows = np.flatnonzero(is_picked & hides_own_fact & ~is_loop)
        queries.hidden[rows] = NONE
        queries.hidden[rows, :1] = queries.relations[rows, None]
        return queries


def _links_that_valid_lacks(graph: Graph, train: np.ndarray, valid: np.ndarray) -> list[tuple[int, int]]:
    """List each (relation, operator) that is a link of most training facts, but of almost no validation fact."""
    valid_shares = link_shares(graph, valid)
    valid_counts = np.bincount(valid[:, 1], minlength=len(graph.relations))
    links = []
    for code, share in link_shares(graph, train).items():
        relation, operator = divmod(code, graph.stay)
        is_expected = share >= _MIN_MIRROR_RATE and share * valid_counts[relation] >= _MIN_EXPECTED_MIRRORS
        if is_expected and valid_shares.get(code, 0) < _ABSENCE_RATIO * share:
            links.append((relation, operator))
    return links


def _share_with_other_links(graph: Graph, facts: np.ndarray, mirrors: np.ndarray) -> float:
    """Return the fraction of the facts that have a link other than themselves and the `mirrors`."""
    heads, relations, tails = facts.T
    rows, operators = graph.links(heads, tails)  # for each link, its fact and its operator
    is_own_fact = operators == relations[rows]
    is_loop = heads[rows] == tails[rows]
    is_mirror = np.isin(link_codes(graph, relations[rows], operators), mirrors)
    linked_facts = np.unique(rows[~(is_own_fact | is_loop | is_mirror)])
    return len(linked_facts) / max(len(facts), 1)


@dataclass(frozen=True)
class TrainingQueries:
    """Two queries per fact, in the order of `Queries.from_facts`. They are built lazily, on indexing."""

    graph: Graph
    facts: np.ndarray

    def __len__(self) -> int:
        return 2 * len(self.facts)

    def __getitem__(self, rows: np.ndarray) -> Queries:
        asks_head = rows >= len(self.facts)
        heads, relations, tails = self.facts[rows % len(self.facts)].T
        return Queries.ask(
            sources=np.where(asks_head, tails, heads),
            relations=np.where(asks_head, self.graph.inverse(relations), relations),
            answers=np.where(asks_head, heads, tails),
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """[2R] The number of queries of each query relation."""
        fact_counts = np.bincount(self.facts[:, 1], minlength=len(self.graph.relations))
        return np.tile(fact_counts, 2)


def batches(
    graph: Graph,
    queries: TrainingQueries,
    hiding: Hiding,
    size: int,
    seed: int,
    dropout: float = 0.0,
    skip_isolated: bool = False,
) -> Iterator[TrainingBatch]:
    """Yield shuffled batches of at most `size` queries, in an endless sequence of epochs.

    With `dropout`, that fraction of the facts is dropped from a batch's graph, and resampled every few batches. With
    `skip_isolated`, a query is skipped if hiding leaves one of its entities without any fact.
    """
    rng = np.random.default_rng(seed)
    batches_per_block = math.ceil(graph.fact_count / _DROPOUT_FACTS_PER_BATCH) if dropout else _BATCHES_PER_BLOCK
    block_size = size * batches_per_block
    while True:
        order = rng.permutation(np.arange(len(queries), dtype=np.int32))
        for start in range(0, len(order), block_size):
            walked = with_edge_dropout(graph, dropout, rng) if dropout else graph
            block = hiding.apply(walked, queries[order[start : start + block_size]], rng)
            is_asked = is_worth_asking(walked, block) if skip_isolated else np.ones(len(block), bool)
            for first in range(0, len(block), size):
                rows = first + np.flatnonzero(is_asked[first : first + size])
                if len(rows):
                    yield TrainingBatch(walked, block[rows])


def with_edge_dropout(graph: Graph, dropout: float, rng: np.random.Generator) -> Graph:
    """Apply edge dropout: return the graph with each fact removed with probability `dropout`."""
    is_kept = rng.random(graph.fact_count) >= dropout
    return Graph(graph.entities, graph.relations, graph.facts[is_kept], graph.attributes)


def is_worth_asking(graph: Graph, queries: Queries) -> np.ndarray:
    """[B] Mark the queries to train on: all except those in which hiding isolates the source or the answer.

    Real queries do not involve isolated entities, and such a query would teach a prior that an entity without facts is
    the answer. If all queries of a relation are isolated, they are kept. An entity with attribute values is never
    isolated, since its values remain visible.
    """
    ends = np.stack([queries.sources, queries.answers])  # [2, B]
    degrees = graph.starts[ends + 1] - graph.starts[ends]
    hidden_facts = (queries.hidden != NONE).sum(axis=1)
    is_loop = queries.sources == queries.answers
    hidden_edges = np.where(is_loop, 2 * hidden_facts, hidden_facts)  # both edges of a loop are at the same entity
    is_linked = ((degrees > hidden_edges) | graph.has_values[ends]).all(axis=0)
    relation_has_linked = np.isin(queries.relations, queries.relations[is_linked])
    return is_linked | ~relation_has_linked
