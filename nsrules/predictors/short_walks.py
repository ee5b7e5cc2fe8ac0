"""The edges that lie on short walks between two entities."""

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.paths import Paths


class _Search:
    """A breadth-first search that leaves by no segment of more than `widest` edges."""

    def __init__(self, graph: Graph, start: int, widest: float) -> None:
        self.graph = graph
        self.widest = widest
        self.is_seen = np.zeros(len(graph.entities), bool)
        self.layers = [np.empty(0, np.int64)]  # the edges that leave each layer of entities
        self._arrive(np.array([start]))

    def _arrive(self, entities: np.ndarray) -> None:
        graph = self.graph
        layer = np.unique(entities[~self.is_seen[entities]])
        self.is_seen[layer] = True
        _, segments = spans(graph.first_segments[layer], graph.first_segments[layer + 1])
        self._next_segments = segments[graph.segment_sizes[segments] <= self.widest]
        self.next_edge_count = int(graph.segment_sizes[self._next_segments].sum())

    def step(self, is_last: bool) -> None:
        """Take the edges that leave the latest layer."""
        graph = self.graph
        _, edges = spans(graph.segment_starts[self._next_segments], graph.segment_starts[self._next_segments + 1])
        self.layers.append(edges)
        if not is_last:
            self._arrive(graph.targets[edges])


def _distances(graph: Graph, start: int, sources: np.ndarray, targets: np.ndarray, length: int) -> np.ndarray:
    """Return [N] the steps from `start` to each entity along these edges, or `length` if it takes as many or more."""
    distances = np.full(len(graph.entities), length, np.int16)
    distances[start] = 0
    for step in range(1, length):
        reached = targets[distances[sources] == step - 1]
        distances[reached] = np.minimum(distances[reached], step)
    return distances


def edges_between(graph: Graph, source: int, answer: int, paths: Paths) -> np.ndarray:
    """Return, ascending, the edges on any walk from the source to the answer that is short enough, were none hidden.

    This is a bidirectional search, in which each step is taken from the end where it costs less.
    """
    # Hiding a fact can bring a segment that is one edge too wide under the cut.
    from_source = _Search(graph, source, paths.widest + 1 if paths.widest else np.inf)
    from_answer = _Search(graph, answer, np.inf)
    for step in range(1, paths.length + 1):
        cheaper = min(from_source, from_answer, key=lambda search: search.next_edge_count)
        cheaper.step(is_last=step == paths.length)

    forwards = np.concatenate(from_source.layers)
    backwards = np.concatenate(from_answer.layers)  # a walk takes their inverses
    sources = np.concatenate([graph.sources[forwards], graph.targets[backwards]])
    targets = np.concatenate([graph.targets[forwards], graph.sources[backwards]])
    steps_before = _distances(graph, source, sources, targets, paths.length)[sources]
    steps_after = _distances(graph, answer, targets, sources, paths.length)[targets]
    is_on_a_walk = steps_before + 1 + steps_after <= paths.length

    forwards = forwards[is_on_a_walk[: len(forwards)]]
    backwards = backwards[is_on_a_walk[len(sources) - len(backwards) :]]
    inverses = graph.find_edges(
        graph.targets[backwards], graph.inverse(graph.operators[backwards]), graph.sources[backwards]
    )
    return np.union1d(forwards, inverses)
