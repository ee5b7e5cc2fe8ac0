"""Batches of queries, and the facts that each query must not see."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsrules.graph import Graph

NONE = -1


@dataclass(frozen=True)
class Queries:
    """B questions of the form relation(source, ?). An inverse operator as relation asks for a head."""

    sources: np.ndarray  # [B]
    relations: np.ndarray  # [B]
    answers: np.ndarray  # [B], or NONE
    hidden: np.ndarray  # [B, H] operators of hidden edges from source to answer, padded with NONE

    @classmethod
    def ask(cls, sources: Any, relations: Any, answers: Any = NONE) -> "Queries":
        """Queries that hide nothing. Single values stand for the whole batch."""
        columns = np.broadcast_arrays(np.atleast_1d(sources), relations, answers)
        sources, relations, answers = (np.array(column, np.int64) for column in columns)
        return cls(sources, relations, answers, np.empty((len(sources), 0), np.int64))

    @classmethod
    def from_facts(cls, graph: Graph, facts: np.ndarray) -> "Queries":
        """Two queries a fact: first all the tails are asked for, then all the heads."""
        heads, relations, tails = facts.T
        return cls.ask(np.r_[heads, tails], np.r_[relations, graph.inverse(relations)], np.r_[tails, heads])

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: Any) -> "Queries":
        return Queries(self.sources[rows], self.relations[rows], self.answers[rows], self.hidden[rows])

    def check(self, graph: Graph) -> None:
        """The kernels do not check bounds."""
        count = len(graph.entities)
        if ((self.sources < 0) | (self.sources >= count) | (self.answers < NONE) | (self.answers >= count)).any():
            raise ValueError(f"A query names an entity id outside 0 to {count - 1}.")

    def hiding(self, graph: Graph, also: np.ndarray | None = None, every_link: bool = False) -> "Queries":
        """These queries, each with its asked fact hidden where the graph holds it.

        `also` lists further links between source and answer to hide, as `link_codes`; `every_link` hides them all.
        """
        rows = np.flatnonzero(self.answers != NONE)
        owners, operators = graph.links(self.sources[rows], self.answers[rows])
        rows = rows[owners]
        chosen = (operators == self.relations[rows]) | every_link
        if also is not None and len(also):
            chosen |= np.isin(link_codes(graph, self.relations[rows], operators), also)
        rows, operators = rows[chosen], operators[chosen]
        # A self-loop is a link both ways round, yet one fact.
        operators = np.where(self.sources[rows] == self.answers[rows], operators % len(graph.relations), operators)
        rows, operators = np.divmod(np.unique(rows * graph.stay + operators), graph.stay)
        columns = np.arange(len(rows)) - rows.searchsorted(rows)
        hidden = np.full((len(self), columns.max(initial=-1) + 1), NONE)
        hidden[rows, columns] = operators
        return replace(self, hidden=hidden)

    def hidden_fans(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Operators and degrees, both [B, H, 2], of the two fans that each hidden fact belongs to.

        The last axis is (at the source, at the answer). Degrees count the hidden fact, and are 0 for padding.
        """
        real = (self.hidden != NONE)[..., None]
        operators = np.where(real, np.stack([self.hidden, graph.inverse(self.hidden)], axis=-1), 0)
        ends = np.stack([self.sources, self.answers], axis=-1)[:, None]
        return operators, np.where(real, graph.degrees(ends, operators), 0)

    def other_answers(self, known: Graph) -> tuple[np.ndarray, np.ndarray]:
        """The answers that `known` holds besides each query's own, as (query, entity) arrays."""
        rows, entities = known.follow(self.sources, self.relations)
        other = entities != self.answers[rows]
        return rows[other], entities[other]


def link_codes(graph: Graph, relations: np.ndarray, operators: np.ndarray) -> np.ndarray:
    """One number for each (query relation, operator that links the same pair)."""
    return np.asarray(relations, np.int64) * graph.stay + operators
