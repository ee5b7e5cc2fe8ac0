"""The best paths by which a body leads from each query's source to its answer.

All queries are searched together. An entity of query b is the *node* b × N + entity, so that they never mix.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.self_loops import backtracks
from nsrules.kernels.bodies.backtrace import Layer, path_layers
from nsrules.rules.clauses import Fact

_BEAM = 32  # partial paths for each query, beyond those that are wanted
_EDGES_AT_ONCE = 2**26  # in a layer, if each query of a batch had all the graph's
_MOST_QUERIES = 256


class Path(NamedTuple):
    """A path from a query's source to its answer."""

    entities: list[int]
    operators: list[int]
    mass: float

    def facts(self, graph: Graph) -> list[Fact]:
        """List the facts that the path walks, each the way round that it is stored."""
        return list(map(graph.as_fact, self.entities, self.operators, self.entities[1:]))


class Paths(NamedTuple):
    """One query's paths."""

    best: list[Path]
    path_count: int  # of them all

    def evidence(self, graph: Graph) -> list[Path]:
        """Return the best paths, except those that go out and back along one fact."""
        return [path for path in self.best if not backtracks(path.facts(graph))]


def _arrivals(graph: Graph, layer: Layer) -> np.ndarray:
    """Return the node at which each of a layer's edges arrives. They ascend."""
    after_the_step, _, _ = graph.edge(layer.edges)
    return layer.queries * len(graph.entities) + after_the_step


def _reversed_edges(graph: Graph, edges: np.ndarray) -> np.ndarray:
    """Return the edges that walk the same facts the other way."""
    sources, operators, targets = graph.edge(edges)
    return graph.find_edges(targets, graph.inverse(operators), sources)


def _ways_from_sources(graph: Graph, sources: np.ndarray, layers: list[Layer]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return, for each edge of each layer, the mass of the best path that ends with it; and [B] the paths' number."""
    bests: list[np.ndarray] = []
    reached = np.arange(len(sources)) * len(graph.entities) + sources
    best = np.ones(len(sources))
    count = np.ones(len(sources))
    for layer in reversed(layers):
        before = reached.searchsorted(layer.queries * len(graph.entities) + graph.targets[layer.edges])
        bests.append(best[before] * layer.values)
        reached, firsts = np.unique(_arrivals(graph, layer), return_index=True)
        best = np.maximum.reduceat(bests[-1], firsts)
        count = np.add.reduceat(count[before], firsts)
    return bests[::-1], count


def _first_of_each(queries: np.ndarray, count: int) -> np.ndarray:
    """Mark the first `count` places of each query, in an ascending list of queries."""
    return np.arange(len(queries)) - queries.searchsorted(queries) < count


def _search(graph: Graph, queries: Queries, layers: list[Layer], wanted: int) -> list[Paths]:
    """Run a beam search from each answer back to its source, steered by the best way from there to each edge."""
    bests, counts = _ways_from_sources(graph, queries.sources, layers)
    rows = np.arange(len(queries))  # [beam] the query of each partial path
    entities = queries.answers[:, None]  # [beam, steps + 1] from the answer on
    edges = np.empty((len(queries), 0), np.int64)
    masses = np.ones(len(queries))
    repeats = np.zeros(len(queries), bool)
    for layer, best in zip(layers, bests, strict=True):
        arrivals = _arrivals(graph, layer)
        nodes = rows * len(graph.entities) + entities[:, -1]
        owners, places = spans(arrivals.searchsorted(nodes), arrivals.searchsorted(nodes, "right"))
        earlier = graph.targets[layer.edges[places]]
        rows = rows[owners]
        repeats = repeats[owners]
        if layer is not layers[-1]:
            repeats |= (earlier == queries.sources[rows]) | (entities[owners] == earlier[:, None]).any(axis=1)
        elif len(layers) == 2:  # a self-loop's path may backtrack without passing an entity twice
            repeats |= layer.edges[places] == _reversed_edges(graph, edges[owners, 0])
        order = np.lexsort([-masses[owners] * best[places], repeats, rows])
        kept = order[_first_of_each(rows[order], wanted if layer is layers[-1] else wanted + _BEAM)]
        rows = rows[kept]
        repeats = repeats[kept]
        entities = np.column_stack([entities[owners[kept]], earlier[kept]])
        edges = np.column_stack([edges[owners[kept]], layer.edges[places[kept]]])
        masses = masses[owners[kept]] * layer.values[places[kept]]

    operators = graph.inverse(graph.operators[edges[:, ::-1]])
    paths = map(Path, entities[:, ::-1].tolist(), operators.tolist(), masses.tolist())
    found = [Paths([], round(count)) for count in counts.tolist()]
    for row, path in zip(rows.tolist(), paths, strict=True):
        found[row].best.append(path)
    return found


def best_paths(graph: Graph, queries: Queries, premise: Premise, widest: int | None, wanted: int) -> Iterator[Paths]:
    """Yield each query's `wanted` paths of most mass, those that pass an entity twice last.

    The premise must have some mass at every query's answer. The one path of an empty body has two ends and no step.
    """
    if not premise.body:
        for ends in np.column_stack([queries.sources, queries.answers]).tolist():
            yield Paths([Path(ends, [], 1.0)], 1)
        return
    size = int(np.clip(_EDGES_AT_ONCE // len(graph.keys), 1, _MOST_QUERIES))
    for first in range(0, len(queries), size):
        batch = queries[first : first + size]
        yield from _search(graph, batch, path_layers(graph, batch, premise, widest), wanted)
