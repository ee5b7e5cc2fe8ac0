"""The edges that lie on short paths between two entities, and the strongest paths and bodies among them."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.paths import Body, Paths, QueryView
from nsrules.graph.queries import Queries
from nsrules.predictors.automaton import Automaton
from nsrules.predictors.reasons import CitedPath, Condition, Reason, clause_reason
from nsrules.predictors.rulebook.sections import Rule, Step
from nsrules.rules.clauses import chain_clause

_BEAM = 128


class Path(NamedTuple):
    mass: float
    edges: tuple[int, ...]  # of the graph


class _Local(NamedTuple):
    """What a rule's conditions make of each entity, by the number of steps taken. Both [entities, T + 1]."""

    factors: np.ndarray  # on arriving
    stays: np.ndarray  # on staying

    def after_staying(self, states: np.ndarray, at: np.ndarray) -> np.ndarray:
        for t in range(1, states.shape[1]):
            states[:, t] += states[:, t - 1] * self.stays[at, t]
        return states

    def before_staying(self, completions: np.ndarray) -> np.ndarray:
        for t in range(completions.shape[1] - 1, 0, -1):
            completions[:, t - 1] += completions[:, t] * self.stays[:, t]
        return completions


def _edges_within(graph: Graph, x: int, y: int, paths: Paths) -> np.ndarray:
    """The edges on walks of the paths' length from x to y, were nothing hidden and the cut one edge wider."""
    levels, seen, layer = [], np.array([x]), np.array([x])
    for _ in range(paths.length - 1):
        fans = spans(graph.first_fans[layer], graph.first_fans[layer + 1])[1]
        first, last = graph.fan_starts[fans], graph.fan_starts[fans + 1]
        levels.append(spans(first, np.where(last - first - 1 <= (paths.widest or np.inf), last, first))[1])
        layer = np.setdiff1d(graph.targets[levels[-1]], seen)
        seen = np.r_[seen, layer]
    back = np.arange(graph.starts[y], graph.starts[y + 1])
    back = back[np.isin(graph.targets[back], layer)]
    levels.append(graph.find_edges(graph.targets[back], graph.inverse(graph.operators[back]), np.array(y)))

    kept, near = [], np.array([y])  # the entities that are near enough to y for the steps that are left
    for step in range(paths.length, 0, -1):
        edges = np.concatenate(levels[:step])
        kept.append(edges[np.isin(graph.targets[edges], near)])
        near = np.union1d(near, graph.edge(kept[-1])[0])
    return np.unique(np.concatenate(kept))


class Subgraph:
    """Paths are never enumerated, so a hub costs its edges and not their products."""

    def __init__(self, graph: Graph, query: Queries, paths: Paths) -> None:
        x, y = int(query.sources[0]), int(query.answers[0])
        self.graph, self.ends, self.view = graph, (x, y), QueryView(graph, query)
        self.edges, self.values = self.view.walkable(_edges_within(graph, x, y, paths), paths)
        h, self.operators, t = graph.edge(self.edges)
        self.relation = int(query.relations[0])

        # Entities are renumbered from here on; edges stay sorted by source.
        self.entities, local = np.unique(np.r_[x, y, h, t], return_inverse=True)
        self.source, self.answer = local[:2]
        self.sources, self.targets = local[2:].reshape(2, -1)
        self.starts = self.sources.searchsorted(np.arange(len(self.entities) + 1))

    def _leaving(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return spans(self.starts[entities], self.starts[entities + 1])

    def degrees(self, entities: np.ndarray, operators: np.ndarray) -> np.ndarray:
        """After hiding."""
        return self.view.degrees(entities, operators)

    def _completions(self, automaton: Automaton, combine: np.ufunc, local: _Local | None = None) -> np.ndarray:
        """[entities, S] the mass that goes on from here to the answer: summed over paths, or a bound on the best."""
        ending = np.zeros((len(self.entities), len(automaton.start)))
        ending[self.answer] = automaton.finish
        usable = np.flatnonzero(automaton.attention.max(axis=1)[self.operators])
        weights = automaton.attention[self.operators[usable]] * self.values[usable, None]
        if local:
            weights *= local.factors[self.targets[usable]]
        sources, firsts = np.unique(self.sources[usable], return_index=True)
        completions = local.before_staying(ending.copy()) if local else ending
        for _ in range(automaton.length if len(usable) else 0):
            onward = combine.reduceat((weights * completions[self.targets[usable]]) @ automaton.enter.T, firsts)
            completions = ending.copy()
            completions[sources] = combine(ending[sources], onward)
            completions = local.before_staying(completions) if local else completions
        return completions

    def strongest_paths(self, rule: Rule, count: int) -> list[Path]:
        """A beam search, steered by each entity's best way on to the answer."""
        attention = np.delete(rule.attention(range(self.graph.stay)), -2, axis=1)
        factors = np.ones((len(self.entities), len(rule.steps) + 1))
        for t, step in enumerate(rule.steps, start=1):
            for operator, factor in step.conditions.items():
                factors[self.degrees(self.entities, np.array(operator)) > 0, t] *= factor
        local = _Local(factors, factors * np.append(0, attention[:, -1]))
        attention[:, -1] = 0  # what staying is worth depends on the entity
        automaton = Automaton.of(attention[None])

        bound = self._completions(automaton, np.maximum, local)
        at, states, trails = np.array([self.source]), automaton.start[None].copy(), np.empty((1, 0), int)
        found: list[Path] = []
        while len(at):
            states = local.after_staying(states, at)
            masses = (states @ automaton.finish) * (at == self.answer)
            found += [Path(float(masses[i]), tuple(self.edges[trails[i]].tolist())) for i in np.flatnonzero(masses)]
            owners, edges = self._leaving(at)
            states = (states @ automaton.enter)[owners] * automaton.attention[self.operators[edges]]
            states *= self.values[edges, None] * factors[self.targets[edges]]
            promise = (states * bound[self.targets[edges]]).sum(axis=1)
            best = np.argsort(-promise, kind="stable")[: min(max(_BEAM, count), np.count_nonzero(promise))]
            at, states, trails = self.targets[edges[best]], states[best], np.c_[trails[owners[best]], edges[best]]
        return heapq.nlargest(count, found, key=lambda path: path.mass)

    def cited_paths(self, rule: Rule, count: int, total_mass: float) -> list[CitedPath]:
        """Return the rule's `count` strongest paths as facts, each with its share of the mass of all its paths."""
        cited = []
        for path in self.strongest_paths(rule, count):
            sources, operators, targets = (ids.tolist() for ids in self.graph.edge(list(path.edges)))
            facts = list(map(self.graph.as_fact, sources, operators, targets))
            clause = chain_clause(self.relation, tuple(operators))
            cited.append(CitedPath(clause, facts, path.mass / total_mass, self.conditions_met(rule, path)))
        return cited

    def body_reason(self, body: Body, contribution: float, path_count: float, cited: int) -> Reason:
        """Make the reason of a chain rule that has `path_count` paths here, of which it cites at most `cited`."""
        steps = tuple(Step({operator: 1}) for operator in body)
        if not steps:
            steps = (Step({}, stay=1),)
        paths = self.cited_paths(Rule(weight=1, gain=1, steps=steps), cited, path_count)
        return clause_reason(self.graph, chain_clause(self.relation, body), contribution, paths)

    def conditions_met(self, rule: Rule, path: Path) -> list[Condition]:
        """(entity, operator, factor), with the path laid over the rule's steps in the way that gives it most mass."""
        if not any(step.conditions for step in rule.steps):
            return []
        _, operators, targets = (array.tolist() for array in self.graph.edge(list(path.edges)))
        entities = np.array([self.ends[0], *targets])
        ways: dict[int, tuple[float, list]] = {0: (1.0, [])}  # by the edges taken so far
        for step in rule.steps:
            has = {k: self.degrees(entities, np.array(k)) > 0 for k in step.conditions}
            offers = [(taken, mass * step.stay, met) for taken, (mass, met) in ways.items()] + [
                (taken + 1, mass * step.named.get(operators[taken], step.other), met)
                for taken, (mass, met) in ways.items()
                if taken < len(operators)
            ]
            ways = {}
            for taken, mass, met in sorted(offers, key=lambda offer: offer[1]):  # the heaviest is written last
                new = [
                    Condition(int(entities[taken]), k, factor) for k, factor in step.conditions.items() if has[k][taken]
                ]
                ways[taken] = mass * math.prod(factor for *_, factor in new), met + new
        return ways[len(operators)][1]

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
