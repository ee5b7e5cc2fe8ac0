"""Which paths a model walks, and the values of their edges."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries

Body = tuple[int, ...]  # operators, in order from the source


class Paths(NamedTuple):
    """The options that define which paths a model walks from a query's source."""

    length: int
    damping: float = 0.0  # an edge's value is (the size of its segment × that of its inverse's)^−damping
    no_return: bool = False  # if set, no edge leads back to the source
    widest: int | None = None  # no path leaves an entity by a segment of more edges than this


class QueryView:
    """The graph as one query sees it: its hidden facts are removed, and the degrees are reduced to match."""

    def __init__(self, graph: Graph, query: Queries) -> None:
        """`query` is a batch of one."""
        query = query.on(graph)
        query.check(graph)
        self.graph = graph
        self.source = int(query.sources[0])
        segments = query.hidden_fans(graph)
        is_fact = segments.edges != NONE
        self._hidden_edges = segments.edges[is_fact].tolist()
        self._narrowed_segments = list(
            zip(segments.entities[is_fact].tolist(), segments.operators[is_fact].tolist(), strict=True)
        )

    def degrees(self, entities: np.ndarray, operators: np.ndarray) -> np.ndarray:
        """Count the edges that each (entity, operator) has after hiding."""
        degrees = self.graph.degrees(entities, operators)
        for entity, operator in self._narrowed_segments:
            degrees = degrees - ((entities == entity) & (operators == operator))
        return degrees

    def walkable(self, edges: np.ndarray, paths: Paths) -> tuple[np.ndarray, np.ndarray]:
        """Return those of the graph's `edges` that the query's paths may take, and the value of each."""
        sources, operators, targets = self.graph.edge(edges)
        allowed = np.ones(len(edges), bool)
        for hidden_edge in self._hidden_edges:
            allowed &= edges != hidden_edge
        if paths.no_return:
            allowed &= targets != self.source
        if not paths.widest and not paths.damping:  # no degree matters
            return edges[allowed], np.ones(np.count_nonzero(allowed))
        leaving = self.degrees(sources, operators)
        arriving = self.degrees(targets, self.graph.inverse(operators))
        if paths.widest:
            allowed &= leaving <= paths.widest
        return edges[allowed], (leaving * arriving)[allowed] ** -float(paths.damping)


def replay(graph: Graph, body: Body, source: int) -> set[int]:
    """Return the entities that a body reaches from the source. This uses set operations only, and no kernel."""
    entities = np.array([source])
    for operator in body:
        _, targets = graph.follow(entities, np.array(operator))
        entities = np.unique(targets)
    return set(entities.tolist())


def operator_columns(graph: Graph, vocabularies: np.ndarray) -> np.ndarray:
    """Return [U, K] each operator's column in each vocabulary.

    The operators that a vocabulary names come first. All others share the next column, and *stay* has the last.
    """
    named = vocabularies.shape[1]
    columns = np.full((len(vocabularies), graph.operator_count), named)
    # The padding value −1 writes to the entry of *stay*, which is overwritten below.
    np.put_along_axis(columns, vocabularies, np.arange(named)[None], axis=1)
    columns[:, graph.stay] = named + 1
    return columns
