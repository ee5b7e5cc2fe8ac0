"""The edges that lie on short paths between two entities, and the strongest paths and bodies among them."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.queries import NONE, Queries
from nsrules.rules.automaton import Automaton, Body

_BEAM = 128


class Path(NamedTuple):
    mass: float
    edges: tuple[int, ...]  # of the graph


def _distances(graph: Graph, origin: int, limit: int) -> np.ndarray:
    """[N] hops from the origin, or limit + 1."""
    distances = np.full(len(graph.entities), limit + 1, np.int8)
    distances[origin] = 0
    for hops in range(limit):
        reached = graph.targets[graph.edges_from(np.flatnonzero(distances == hops))[1]]
        distances[reached[distances[reached] > hops]] = hops + 1
    return distances


class Corridor:
    """Paths are never enumerated, so a hub costs its edges and not their products."""

    def __init__(
        self, graph: Graph, query: Queries, length: int, damping: float = 0.0, no_return: bool = False
    ) -> None:
        x, y = int(query.sources[0]), int(query.answers[0])
        from_x, to_y = _distances(graph, x, length - 1), _distances(graph, y, length - 1)
        edges = graph.edges_from(np.flatnonzero((from_x < length) & (from_x + to_y <= length + (to_y == length))))[1]
        edges = edges[from_x[graph.sources[edges]] + to_y[graph.targets[edges]] < length]

        forward = query.hidden[0][query.hidden[0] != NONE]
        hidden = np.r_[
            graph.find_edges(np.array(x), forward, np.array(y)),
            graph.find_edges(np.array(y), graph.inverse(forward), np.array(x)),
        ]
        self.edges = edges = edges[~np.isin(edges, hidden) & ~(no_return & (graph.targets[edges] == x))]
        self.values = np.ones(len(edges))
        if damping:
            for fans in (graph.edge_fans[edges], graph.arrival_fans[edges]):
                self.values *= (graph.fan_sizes[fans] - np.isin(fans, graph.edge_fans[hidden])) ** -float(damping)

        # Entities are renumbered from here on; edges stay sorted by source.
        entities, local = np.unique(np.r_[x, y, graph.sources[edges], graph.targets[edges]], return_inverse=True)
        self.source, self.answer = local[:2]
        self.sources, self.targets = local[2:].reshape(2, -1)
        self.operators = graph.operators[edges]
        self.starts = self.sources.searchsorted(np.arange(len(entities) + 1))

    def _leaving(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return spans(self.starts[entities], self.starts[entities + 1])

    def _completions(self, automaton: Automaton, combine: np.ufunc) -> np.ndarray:
        """[entities, S] the mass that goes on from here to the answer: summed over paths, or a bound on the best."""
        ending = np.zeros((len(self.starts) - 1, len(automaton.start)))
        ending[self.answer] = automaton.finish
        usable = np.flatnonzero(automaton.attention.max(axis=1)[self.operators])
        weights = automaton.attention[self.operators[usable]] * self.values[usable, None]
        sources, firsts = np.unique(self.sources[usable], return_index=True)
        completions = ending
        for _ in range(automaton.length if len(usable) else 0):
            onward = combine.reduceat((weights * completions[self.targets[usable]]) @ automaton.enter.T, firsts)
            completions = ending.copy()
            completions[sources] = combine(ending[sources], onward)
        return completions

    def strongest_paths(self, automaton: Automaton, count: int) -> list[Path]:
        """A beam search, steered by each entity's best way on to the answer."""
        bound = self._completions(automaton, np.maximum)
        at, states, trails = np.array([self.source]), automaton.start[None], np.empty((1, 0), int)
        found: list[Path] = []
        while len(at):
            masses = (states @ automaton.finish) * (at == self.answer)
            found += [Path(float(masses[i]), tuple(self.edges[trails[i]].tolist())) for i in np.flatnonzero(masses)]
            owners, edges = self._leaving(at)
            states = (states @ automaton.enter)[owners] * automaton.attention[self.operators[edges]]
            states *= self.values[edges, None]
            promise = (states * bound[self.targets[edges]]).sum(axis=1)
            best = np.argsort(-promise, kind="stable")[: min(max(_BEAM, count), np.count_nonzero(promise))]
            at, states, trails = self.targets[edges[best]], states[best], np.c_[trails[owners[best]], edges[best]]
        return heapq.nlargest(count, found, key=lambda path: path.mass)

    def bodies(self, automaton: Automaton) -> Iterator[tuple[Body, float]]:
        """Every body that links the two entities, with the mass of all its paths, the heaviest first."""
        onward = self._completions(automaton, np.add)
        order = itertools.count()
        # Entries: (−mass of all bodies that begin so, tie-break, body, where its paths stand or None if it is whole).
        heap: list = [(-np.inf, next(order), (), (automaton.start, np.array([self.source]), np.ones(1)))]
        while heap:
            priority, _, body, walking = heapq.heappop(heap)
            if walking is None:
                yield body, -priority
                continue
            states, arrivals, masses = walking
            at, merged = np.unique(arrivals, return_inverse=True)
            masses = np.bincount(merged, masses)
            if whole := float(masses[at == self.answer].sum() * (states @ automaton.finish)):
                heapq.heappush(heap, (-whole, next(order), body, None))
            owners, edges = self._leaving(at)
            for operator in np.unique(self.operators[edges]).tolist() if len(body) < automaton.length else ():
                chosen = self.operators[edges] == operator
                step = (
                    automaton.advance(states, operator),
                    self.targets[edges[chosen]],
                    masses[owners[chosen]] * self.values[edges[chosen]],
                )
                if promise := float(step[2] @ onward[step[1]] @ step[0]):
                    heapq.heappush(heap, (-promise, next(order), (*body, operator), step))
