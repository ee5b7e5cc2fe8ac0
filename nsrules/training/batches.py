"""The stream of training queries, each with the facts hidden that make it look like a held-out one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nsrules.data.splits.holdout import link_shares
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries, link_codes

_USUAL_LINK = 0.5  # the share of a relation's training facts that must have a link for it to count as their mirror
_LACKING = 0.1  # held-out facts lack a link if they have it less than this times as often as training facts do
_EXPECTED_MIRRORS = 2  # held-out facts that should have had a mirror, before its lack means anything
_EXPECTED_LINKS = 10  # the same, for links of any kind
_MIRROR_IN_VIEW = 0.125  # the share of queries that still see a hidden mirror, so that the mirror rule is learned too
_SAMPLED_FACTS = 200_000
_BATCHES_PER_BLOCK = 64  # hiding costs less in bulk
_FACTS_THINNED_PER_BATCH = 500  # a larger graph is thinned less often, so that a step's share of that stays the same


class Batch(NamedTuple):
    """The queries of one step, and the graph that they walk."""

    graph: Graph
    queries: Queries


@dataclass(frozen=True)
class Hiding:
    """What a training query must not see, besides its own fact."""

    every_link: bool  # all facts between its two entities
    mirrors: np.ndarray  # or just these, as `link_codes`

    @classmethod
    def like(cls, graph: Graph, valid: np.ndarray, held_together: list[tuple[int, int]]) -> "Hiding":
        """Hide the links between a fact's two entities that the `graph`'s facts have and the `valid` facts lack.

        `held_together` lists the mirrored relations whose facts are known to have been held out as pairs.
        """
        stated = graph.stated.facts
        comparable = np.flatnonzero(np.isin(stated[:, 1], valid[:, 1]))
        train = stated[sample_of(comparable, _SAMPLED_FACTS)]
        valid = sample_of(valid, _SAMPLED_FACTS)

        links = _links_that_valid_lacks(graph, train, valid)
        for relation, mirror in held_together:
            links.append((relation, graph.inverse(mirror)))
            links.append((mirror, graph.inverse(relation)))
        for_tails = np.array(links, np.int64).reshape(-1, 2)
        relations, operators = np.concatenate([for_tails, graph.inverse(for_tails)]).T
        mirrors = np.unique(link_codes(graph, relations, operators))

        in_train = _share_with_other_links(graph, train, mirrors)
        in_valid = _share_with_other_links(graph, valid, mirrors)
        every_link = in_train * len(valid) >= _EXPECTED_LINKS and in_valid < _LACKING * in_train
        return cls(every_link, mirrors)

    def __str__(self) -> str:
        if self.every_link:
            return "every fact between the asked pair"
        if len(self.mirrors):
            return "the asked fact and its mirror"
        return "the asked fact"

    def apply(self, graph: Graph, queries: Queries, rng: np.random.Generator) -> Queries:
        """Return the `queries` with their facts hidden in the `graph`. `rng` picks those that see their mirror."""
        queries = queries.hiding(graph, self.mirrors, self.every_link)
        if self.every_link or not len(self.mirrors):
            return queries
        is_picked = rng.random(len(queries)) < _MIRROR_IN_VIEW
        is_loop = queries.sources == queries.answers
        hides_own_fact = (queries.hidden == queries.relations[:, None]).any(axis=1)
        rows = np.flatnonzero(is_picked & hides_own_fact & ~is_loop)
        queries.hidden[rows] = NONE
        queries.hidden[rows, :1] = queries.relations[rows, None]
        return queries


def _links_that_valid_lacks(graph: Graph, train: np.ndarray, valid: np.ndarray) -> list[tuple[int, int]]:
    """List each (relation, operator) that links the pairs of most training facts, but of hardly any validation fact."""
    valid_shares = link_shares(graph, valid)
    valid_counts = np.bincount(valid[:, 1], minlength=len(graph.relations))
    links = []
    for code, share in link_shares(graph, train).items():
        relation, operator = divmod(code, graph.stay)
        is_expected = share >= _USUAL_LINK and share * valid_counts[relation] >= _EXPECTED_MIRRORS
        if is_expected and valid_shares.get(code, 0) < _LACKING * share:
            links.append((relation, operator))
    return links


def _share_with_other_links(graph: Graph, facts: np.ndarray, mirrors: np.ndarray) -> float:
    """Return the share of the facts whose pair has a further link that is none of the `mirrors`."""
    heads, relations, tails = facts.T
    owners, operators = graph.links(heads, tails)  # for each link, its fact and its operator
    is_own_fact = operators == relations[owners]
    is_loop = heads[owners] == tails[owners]
    is_mirror = np.isin(link_codes(graph, relations[owners], operators), mirrors)
    linked_facts = np.unique(owners[~(is_own_fact | is_loop | is_mirror)])
    return len(linked_facts) / max(len(facts), 1)


@dataclass(frozen=True)
class TrainingQueries:
    """Two queries for each fact, as `Queries.from_facts` orders them. They are made only when they are taken."""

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
    skip_stranded: bool = False,
) -> Iterator[Batch]:
    """Yield epoch after epoch of shuffled batches of up to `size` of the `queries`.

    With `dropout`, a batch's graph lacks that share of the facts, drawn anew every few batches. With `skip_stranded`,
    a query is left out if hiding leaves one of its entities without any fact.
    """
    rng = np.random.default_rng(seed)
    batches_per_block = math.ceil(graph.fact_count / _FACTS_THINNED_PER_BATCH) if dropout else _BATCHES_PER_BLOCK
    block_size = size * batches_per_block
    while True:
        order = rng.permutation(np.arange(len(queries), dtype=np.int32))
        for start in range(0, len(order), block_size):
            walked = thinned(graph, dropout, rng) if dropout else graph
            block = hiding.apply(walked, queries[order[start : start + block_size]], rng)
            is_asked = is_worth_asking(walked, block) if skip_stranded else np.ones(len(block), bool)
            for first in range(0, len(block), size):
                rows = first + np.flatnonzero(is_asked[first : first + size])
                if len(rows):
                    yield Batch(walked, block[rows])


def thinned(graph: Graph, dropout: float, rng: np.random.Generator) -> Graph:
    """Return the graph without a random share of its facts."""
    is_kept = rng.random(graph.fact_count) >= dropout
    return Graph(graph.entities, graph.relations, graph.facts[is_kept], graph.attributes)


def is_worth_asking(graph: Graph, queries: Queries) -> np.ndarray:
    """[B] Mark all queries but the stranded ones, whose hidden facts are all that is known of one of their ends.

    Nobody asks about such an entity, and it would teach a prior that having no facts marks the answer. A relation
    whose queries are all stranded keeps them. An entity that has values is never stranded, since they remain known.
    """
    ends = np.stack([queries.sources, queries.answers])  # [2, B]
    degrees = graph.starts[ends + 1] - graph.starts[ends]
    hidden_facts = (queries.hidden != NONE).sum(axis=1)
    is_loop = queries.sources == queries.answers
    hidden_edges = np.where(is_loop, 2 * hidden_facts, hidden_facts)  # both edges of a loop are at the same entity
    is_linked = ((degrees > hidden_edges) | graph.has_values[ends]).all(axis=0)
    relation_has_linked = np.isin(queries.relations, queries.relations[is_linked])
    return is_linked | ~relation_has_linked
