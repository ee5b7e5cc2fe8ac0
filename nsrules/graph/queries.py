"""Batches of queries, and the facts that each query must not see."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nsrules.errors import InputError
from nsrules.graph import Graph

NONE = -1


class HiddenFans(NamedTuple):
    """The two edges of each hidden fact, and their segments. All arrays are [B, H, 2]: source side, answer side."""

    entities: np.ndarray
    operators: np.ndarray  # 0 for padding
    degrees: np.ndarray  # the segment's size, including the hidden edge; 0 for padding
    edges: np.ndarray  # the hidden edge's index in the graph; NONE for padding


class _HidingCall(NamedTuple):
    """The arguments of `Queries.hiding`, kept so that it can be repeated on another graph."""

    graph_identity: object
    also: np.ndarray
    every_link: bool


def _common_call(calls: list[_HidingCall | None]) -> _HidingCall | None:
    """Return one call that is equivalent to all of these, or None if they differ in more than their graph."""
    first = calls[0]
    if first is None:
        return None
    common = first
    for call in calls:
        if call is first:
            continue
        if call is None or call.every_link != first.every_link or not np.array_equal(call.also, first.also):
            return None
        if call.graph_identity is not first.graph_identity:
            common = first._replace(graph_identity=None)  # matches no graph, so every walk repeats the hiding
    return common


@dataclass(frozen=True)
class Queries:
    """A batch of B queries of the form relation(source, ?). An inverse operator as the relation asks for a head.

    A relation id of 2R or more has no facts in the graph. Only a DRUM or Neural-LP model that lists it in `asked`
    accepts one.
    """

    sources: np.ndarray  # [B]
    relations: np.ndarray  # [B]
    answers: np.ndarray  # [B], or NONE
    hidden: np.ndarray  # [B, H] operators of hidden edges from source to answer: ascending, then padded with NONE
    _hidden_by: _HidingCall | None = field(default=None, repr=False, compare=False)

    @classmethod
    def ask(cls, sources: ArrayLike, relations: ArrayLike, answers: ArrayLike = NONE) -> "Queries":
        """Make queries that hide nothing. Each argument is an array of ids, or one id for the whole batch."""
        sources, relations, answers = np.broadcast_arrays(np.atleast_1d(sources), relations, answers)
        hidden = np.empty((len(sources), 0), np.int64)
        return cls(sources.astype(np.int64), relations.astype(np.int64), answers.astype(np.int64), hidden)

    @classmethod
    def from_facts(cls, graph: Graph, facts: np.ndarray) -> "Queries":
        """Make two queries for each of the facts [F, 3]: first all the tails are asked for, then all the heads."""
        heads, relations, tails = facts.T
        return cls.ask(
            sources=np.concatenate([heads, tails]),
            relations=np.concatenate([relations, graph.inverse(relations)]),
            answers=np.concatenate([tails, heads]),
        )

    @classmethod
    def joined(cls, parts: Iterable["Queries"]) -> "Queries":
        """Concatenate one or more batches. Each query keeps its hidden facts.

        If `hiding` made all batches with the same options, then `on` repeats that hiding for the joined batch too.
        """
        parts = list(parts)
        if not parts:
            raise InputError("There are no queries to join.")
        width = max(part.hidden.shape[1] for part in parts)
        padded = [
            np.pad(part.hidden, ((0, 0), (0, width - part.hidden.shape[1])), constant_values=NONE) for part in parts
        ]
        return cls(
            sources=np.concatenate([part.sources for part in parts]),
            relations=np.concatenate([part.relations for part in parts]),
            answers=np.concatenate([part.answers for part in parts]),
            hidden=np.concatenate(padded),
            _hidden_by=_common_call([part._hidden_by for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: int | slice | np.ndarray | list[int]) -> "Queries":
        """Return the queries in these `rows`, which may be a mask or a CPU tensor. One index gives a batch of one."""
        if not isinstance(rows, slice | list):
            rows = np.atleast_1d(rows)
        return Queries(self.sources[rows], self.relations[rows], self.answers[rows], self.hidden[rows], self._hidden_by)

    def __iter__(self) -> Iterator["Queries"]:
        return (self[row] for row in range(len(self)))

    def __getitems__(self, rows: list[int]) -> "Queries":
        """Give torch's `DataLoader` a whole batch at once."""
        # This import registers the collate function. It is done here because a worker may be a new process.
        import nsrules.graph.collation  # noqa: F401

        return self[rows]

    def hiding(self, graph: Graph, also: np.ndarray | None = None, every_link: bool = False) -> "Queries":
        """Return these queries, each with its own fact hidden if that fact is in the graph.

        `also` lists further edges between source and answer to hide, as `link_codes`. `every_link` hides all of them.
        """
        if also is None:
            also = np.empty(0, np.int64)
        answered = np.flatnonzero(self.answers != NONE)
        indices, operators = graph.links(self.sources[answered], self.answers[answered])
        rows = answered[indices]
        if not every_link:
            chosen = operators == self.relations[rows]
            if len(also):
                chosen |= np.isin(link_codes(graph, self.relations[rows], operators), also)
            rows = rows[chosen]
            operators = operators[chosen]
        rows, operators = np.divmod(np.unique(self._fact_codes(graph, rows, operators)), graph.stay)

        first_of_row = rows.searchsorted(rows)
        columns = np.arange(len(rows)) - first_of_row
        hidden = np.full((len(self), columns.max(initial=-1) + 1), NONE)
        hidden[rows, columns] = operators
        return replace(self, hidden=hidden, _hidden_by=_HidingCall(graph.identity, also, every_link))

    def reversed(self, graph: Graph) -> "Queries":
        """Return the queries that ask for the same facts from their other end, and hide the same facts."""
        is_loop = (self.sources == self.answers)[:, None]
        operators = np.where(is_loop, self.hidden, graph.inverse(self.hidden))
        hidden = np.sort(np.where(self.hidden == NONE, graph.stay, operators), axis=1)
        hidden[hidden == graph.stay] = NONE
        return Queries(self.answers, graph.inverse(self.relations), self.sources, hidden)

    def _fact_codes(self, graph: Graph, rows: np.ndarray, operators: np.ndarray) -> np.ndarray:
        """Encode each (query, operator) as an integer. The two edges of a self-loop are one fact, and get one code."""
        is_loop = self.sources[rows] == self.answers[rows]
        return rows * graph.stay + np.where(is_loop, operators % len(graph.relations), operators)

    def on(self, graph: Graph) -> "Queries":
        """Return these queries for a walk on `graph`. If `hiding` was applied on another graph, repeat it."""
        call = self._hidden_by
        if call is None or call.graph_identity is graph.identity:
            return self
        return self.hiding(graph, call.also, call.every_link)

    def check(self, graph: Graph) -> None:
        """Raise an InputError for ids or hidden facts that the graph lacks. Walks rely on this for bounds checking."""
        shape = (len(self),)
        if not self.sources.shape == self.relations.shape == self.answers.shape == self.hidden.shape[:-1] == shape:
            raise InputError("Queries need sources, relations and answers of shape [B], and hidden of shape [B, H].")
        if not len(self):
            return
        last = len(graph.entities) - 1
        if (
            self.sources.min() < 0
            or self.sources.max() > last
            or self.answers.min() < NONE
            or self.answers.max() > last
        ):
            raise InputError(f"A query names an entity id outside 0 to {last}.")
        if self.relations.min() < 0 or self.relations.max() >= graph.stay:
            raise InputError(f"A query names a relation id outside 0 to {graph.stay - 1}.")
        if self.hidden.size:
            self._check_hidden(graph)

    def _check_hidden(self, graph: Graph) -> None:
        advice = "Make the hidden facts with queries.hiding(graph)."
        if self.hidden.min() < NONE or self.hidden.max() >= graph.stay:
            raise InputError(f"A query hides an operator outside 0 to {graph.stay - 1}. {advice}")

        is_fact = self.hidden != NONE
        rows = is_fact.nonzero()[0]
        operators = self.hidden[is_fact]
        answers = self.answers[rows]
        edges = graph.find_edges(self.sources[rows], operators, answers)
        if NONE in answers or NONE in edges:
            raise InputError(f"A query hides a fact that this graph does not hold. {advice}")

        if self.hidden.shape[1] > 1:
            codes = self._fact_codes(graph, rows, operators)
            follows_padding = is_fact[:, 1:] > is_fact[:, :-1]
            if follows_padding.any() or (codes[1:] <= codes[:-1]).any():
                raise InputError(f"A query must list each hidden fact once, ascending, before any padding. {advice}")

    def hidden_fans(self, graph: Graph) -> HiddenFans:
        """Find the edges that each query must not walk, and the segments that lose them.

        All code outside the CPU kernels uses this method to apply hiding.
        """
        is_fact = (self.hidden != NONE)[..., None]
        operators = np.stack([self.hidden, graph.inverse(self.hidden)], axis=-1)
        operators = np.where(is_fact, operators, 0)
        ends = np.stack([self.sources, self.answers], axis=-1)[:, None]
        entities = np.broadcast_to(ends, operators.shape)
        degrees = graph.degrees(entities, operators)
        edges = graph.find_edges(entities, operators, entities[..., ::-1])
        return HiddenFans(entities, operators, np.where(is_fact, degrees, 0), np.where(is_fact, edges, NONE))

    def hides_edge(self, graph: Graph, sources: np.ndarray, operators: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Tell for each query whether it hides the given edge. All arrays are [B], and an operator may be NONE."""
        is_forward = (sources == self.sources) & (targets == self.answers)
        is_backward = (sources == self.answers) & (targets == self.sources)
        is_hidden = is_forward & (self.hidden == operators[:, None]).any(axis=1)
        is_hidden |= is_backward & (self.hidden == graph.inverse(operators)[:, None]).any(axis=1)
        return is_hidden & (operators != NONE)

    def hides_a_fact(self) -> np.ndarray:
        """Return [B] whether each query hides any fact."""
        return np.any(self.hidden != NONE, axis=1)

    def alike(self) -> tuple[np.ndarray, np.ndarray]:
        """Group the queries that can share one walk: those that have the same source and relation, and hide nothing.

        Returns the queries' indices, sorted by relation and group, and [groups + 1] the offset of each group.
        """
        hides = self.hides_a_fact()
        rows = np.lexsort([hides, self.sources, self.relations])
        is_group_start = np.ones(len(self) + 1, bool)
        differs = (np.diff(self.sources[rows]) != 0) | (np.diff(self.relations[rows]) != 0)
        is_group_start[1:-1] = differs | hides[rows[1:]]
        return rows, np.flatnonzero(is_group_start)

    def other_answers(self, known: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return the answers that `known` holds besides each query's own, as (query, entity) arrays."""
        rows, entities = known.follow(self.sources, self.relations)
        other = entities != self.answers[rows]
        return rows[other], entities[other]


def relation_runs(relations: np.ndarray, max_size: int = sys.maxsize) -> Iterator[slice]:
    """Split queries into consecutive slices that each have one relation and at most `max_size` queries."""
    bounds = np.flatnonzero(np.diff(relations, prepend=NONE, append=NONE)).tolist()
    for first, last in pairwise(bounds):
        for start in range(first, last, max_size):
            yield slice(start, min(start + max_size, last))


def link_codes(graph: Graph, relations: np.ndarray, operators: np.ndarray) -> np.ndarray:
    """Encode each (query relation, operator of an edge between the same two entities) as an integer."""
    return np.asarray(relations, np.int64) * graph.stay + operators
