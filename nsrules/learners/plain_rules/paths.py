"""Find the paths of highest mass by which a rule's body leads from each query's source to its answer.

All queries are searched together. To keep them apart, entity e of query b becomes the *node* b × N + e.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.self_loops import backtracks
from nsrules.kernels.bodies.backtrace import Layer, path_layers
from nsrules.rules.clauses import Fact

_EXTRA_BEAM_WIDTH = 32  # partial paths kept per query, in addition to the number of paths requested
_MAX_EDGES_PER_LAYER = 2**26  # limits the batch size, assuming that each query visits all the graph's edges
_MAX_BATCH_SIZE = 256


class RulePath(NamedTuple):
    """A path from a query's source to its answer."""

    entities: list[int]
    operators: list[int]
    mass: float

    def facts(self, graph: Graph) -> list[Fact]:
        """List the facts along the path, each in its stored direction."""
        return list(map(graph.as_fact, self.entities, self.operators, self.entities[1:]))

    def without_detours(self) -> "RulePath":
        """Return the path without its parts that start and end at the same entity."""
        entities, operators = self.entities[:1], self.operators[:0]
        for operator, entity in zip(self.operators, self.entities[1:], strict=True):
            if entity in entities:
                steps = entities.index(entity)
                entities, operators = entities[: steps + 1], operators[:steps]
            else:
                entities, operators = [*entities, entity], [*operators, operator]
        return RulePath(entities, operators, self.mass)


def arrow_text(graph: Graph, operator: int) -> str:
    """Write an operator, as `–sister→` or `←son–`."""
    backward, relation = divmod(operator, len(graph.relations))
    name = graph.relations.shown(relation)
    return f"←{name}–" if backward else f"–{name}→"


def step_text(graph: Graph, operator: int, entity: int) -> str:
    """Write a step to an entity, as `–sister→ bea`."""
    return f"{arrow_text(graph, operator)} {graph.entities.shown(entity)}"


def path_text(graph: Graph, entities: Sequence[int], operators: Sequence[int]) -> str:
    """Write a path as a chain, such as `ann –sister→ bea ←son– cy`."""
    steps = (step_text(graph, operator, entity) for operator, entity in zip(operators, entities[1:], strict=True))
    return " ".join([graph.entities.shown(entities[0]), *steps])


class BestPaths(NamedTuple):
    """One query's best paths."""

    best: list[RulePath]
    path_count: int  # the number of all paths, including those not in `best`

    def evidence(self, graph: Graph) -> list[RulePath]:
        """Return the best paths, except those that follow a fact and immediately return along it."""
        return [path for path in self.best if not backtracks(path.facts(graph))]


def _arrivals(graph: Graph, layer: Layer) -> np.ndarray:
    """Return the node at which each edge of a layer arrives. The result is sorted."""
    after_the_step, _, _ = graph.edge(layer.edges)
    return layer.queries * len(graph.entities) + after_the_step


def _reversed_edges(graph: Graph, edges: np.ndarray) -> np.ndarray:
    """Return the inverse of each edge."""
    sources, operators, targets = graph.edge(edges)
    return graph.find_edges(targets, graph.inverse(operators), sources)


def _forward_pass(graph: Graph, sources: np.ndarray, layers: list[Layer]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the mass of the best path from the source up to each edge of each layer, and [B] the number of paths."""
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
    """Mark the first `count` occurrences of each query in a sorted array of queries."""
    return np.arange(len(queries)) - queries.searchsorted(queries) < count


def _search(graph: Graph, queries: Queries, layers: list[Layer], max_paths: int) -> list[BestPaths]:
    """Run a beam search from each answer back to its source, guided by the best mass from the source to each edge."""
    bests, counts = _forward_pass(graph, queries.sources, layers)
    rows = np.arange(len(queries))  # [beam] the query of each partial path
    entities = queries.answers[:, None]  # [beam, steps + 1] starting at the answer
    edges = np.empty((len(queries), 0), np.int64)
    masses = np.ones(len(queries))
    repeats = np.zeros(len(queries), bool)
    for layer, best in zip(layers, bests, strict=True):
        arrivals = _arrivals(graph, layer)
        nodes = rows * len(graph.entities) + entities[:, -1]
        parents, positions = spans(arrivals.searchsorted(nodes), arrivals.searchsorted(nodes, "right"))
        earlier = graph.targets[layer.edges[positions]]
        rows = rows[parents]
        repeats = repeats[parents]
        if layer is not layers[-1]:
            repeats |= (earlier == queries.sources[rows]) | (entities[parents] == earlier[:, None]).any(axis=1)
        elif len(layers) == 2:  # a path for a self-loop may backtrack without a repeated entity
            repeats |= layer.edges[positions] == _reversed_edges(graph, edges[parents, 0])
        order = np.lexsort([-masses[parents] * best[positions], repeats, rows])
        kept = order[_first_of_each(rows[order], max_paths if layer is layers[-1] else max_paths + _EXTRA_BEAM_WIDTH)]
        rows = rows[kept]
        repeats = repeats[kept]
        entities = np.column_stack([entities[parents[kept]], earlier[kept]])
        edges = np.column_stack([edges[parents[kept]], layer.edges[positions[kept]]])
        masses = masses[parents[kept]] * layer.values[positions[kept]]

    operators = graph.inverse(graph.operators[edges[:, ::-1]])
    paths = map(RulePath, entities[:, ::-1].tolist(), operators.tolist(), masses.tolist())
    found = [BestPaths([], round(count)) for count in counts.tolist()]
    for row, path in zip(rows.tolist(), paths, strict=True):
        found[row].best.append(path)
    return found


def best_paths(
    graph: Graph, queries: Queries, premise: Premise, hub_limit: int | None, max_paths: int
) -> Iterator[BestPaths]:
    """Yield up to `max_paths` paths per query, by descending mass. Paths that visit an entity twice come last.

    The premise must have positive mass at every query's answer. An empty body has one path, with two ends and no step.
    """
    if not premise.body:
        for ends in np.column_stack([queries.sources, queries.answers]).tolist():
            yield BestPaths([RulePath(ends, [], 1.0)], 1)
        return
    batch_size = int(np.clip(_MAX_EDGES_PER_LAYER // len(graph.keys), 1, _MAX_BATCH_SIZE))
    for first in range(0, len(queries), batch_size):
        batch = queries[first : first + batch_size]
        yield from _search(graph, batch, path_layers(graph, batch, premise, hub_limit), max_paths)
