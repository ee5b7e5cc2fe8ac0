"""The edges that lie on short paths between two entities, and the strongest paths and bodies among them."""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.paths import Body, Paths, QueryView
from nsrules.graph.queries import Queries
from nsrules.predictors.automaton import Automaton, BestFirst
from nsrules.predictors.chains import ChainRule, Step
from nsrules.predictors.reasons import CitedPath, Condition, Reason, clause_reason
from nsrules.rules.clauses import chain_clause

_BEAM_WIDTH = 128


class WeightedPath(NamedTuple):
    """A path from the source to the answer, with the mass that a rule sends along it."""

    mass: float
    edges: tuple[int, ...]  # of the graph


class _EntityFactors(NamedTuple):
    """The factors by which a rule multiplies the mass on each entity in each step. Both are [entities, T + 1]."""

    arriving: np.ndarray  # the product of the conditions that the entity meets
    staying: np.ndarray  # that product, times the step's stay weight

    def add_stays_after(self, states: np.ndarray, entities: np.ndarray) -> None:
        """Extend the `states` [paths, T + 1] of paths that end at `entities` by any number of stay steps, in place."""
        for step in range(1, states.shape[1]):
            states[:, step] += states[:, step - 1] * self.staying[entities, step]

    def add_stays_before(self, completions: np.ndarray) -> None:
        """Prefix the `completions` [entities, T + 1] with any number of stay steps, in place."""
        for step in range(completions.shape[1] - 1, 0, -1):
            completions[:, step - 1] += completions[:, step] * self.staying[:, step]


class _PrefixWalk(NamedTuple):
    """The paths that match a prefix of a body."""

    states: np.ndarray  # [S] of the automaton
    entities: np.ndarray  # where the paths end; an entity may occur several times
    masses: np.ndarray  # one per entry of `entities`


class _Alignment(NamedTuple):
    """An alignment of a path's first edges with a rule's first steps."""

    edges_taken: int
    mass: float
    conditions: list[Condition]


class Subgraph:
    """The edges on short walks from one query's source to its answer, with local ids for entities and edges.

    Paths are never enumerated, so the cost of a hub is linear in its edges.
    """

    def __init__(self, graph: Graph, query: Queries, paths: Paths) -> None:
        """`query` is a batch of one, with its answer."""
        source = int(query.sources[0])
        answer = int(query.answers[0])
        self.graph = graph
        self.relation = int(query.relations[0])
        self.view = QueryView(graph, query)
        self.edges, self.values = self.view.walkable(edges_between(graph, source, answer, paths), paths)
        sources, self.operators, targets = graph.edge(self.edges)

        # `entities` maps local ids to the graph's. It is ascending, so edges stay sorted by source.
        self.entities = np.unique(np.r_[source, answer, sources, targets])
        self.source = self.entities.searchsorted(source)
        self.answer = self.entities.searchsorted(answer)
        self.sources = self.entities.searchsorted(sources)
        self.targets = self.entities.searchsorted(targets)
        self.starts = self.sources.searchsorted(np.arange(len(self.entities) + 1))

    def _leaving(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every edge that leaves entities[i], as (i, edge) arrays."""
        return spans(self.starts[entities], self.starts[entities + 1])

    def _has_edge(self, entities: np.ndarray, operator: int) -> np.ndarray:
        """Return a mask of the graph's `entities` that still have an edge of the operator after hiding."""
        return self.view.degrees(entities, np.array(operator)) > 0

    def _completions(
        self, automaton: Automaton, combine: np.ufunc, factors: _EntityFactors | None = None
    ) -> np.ndarray:
        """Return [entities, S] the mass that reaches the answer from each entity and state (the backward pass).

        If `combine` is `np.add`, this is the sum over paths; if it is `np.maximum`, an upper bound on the best path.
        """
        ending = np.zeros((len(self.entities), len(automaton.start)))
        ending[self.answer] = automaton.finish
        usable = np.flatnonzero(automaton.attention.max(axis=1)[self.operators])
        targets = self.targets[usable]
        weights = automaton.attention[self.operators[usable]] * self.values[usable, None]  # [edges, S]
        completions = ending.copy()
        if factors:
            weights *= factors.arriving[targets]
            factors.add_stays_before(completions)
        if not len(usable):
            return completions

        sources, first_edges = np.unique(self.sources[usable], return_index=True)
        for _ in range(automaton.length):
            by_edge = (weights * completions[targets]) @ automaton.enter.T
            completions = ending.copy()
            completions[sources] = combine(ending[sources], combine.reduceat(by_edge, first_edges))
            if factors:
                factors.add_stays_before(completions)
        return completions

    def _entity_factors(self, rule: ChainRule) -> _EntityFactors:
        arriving = np.ones((len(self.entities), len(rule.steps) + 1))
        for position, step in enumerate(rule.steps, start=1):
            for operator, factor in step.conditions.items():
                arriving[self._has_edge(self.entities, operator), position] *= factor
        stay_weights = np.array([0, *(step.stay for step in rule.steps)])
        return _EntityFactors(arriving, arriving * stay_weights)

    def _moves(self, rule: ChainRule) -> Automaton:
        """Return a rule's automaton without its stay steps, whose weights depend on the entity."""
        attention = rule.attention(range(self.graph.stay))[:, : self.graph.stay]
        no_staying = np.zeros((len(rule.steps), 1))
        return Automaton.of(np.hstack([attention, no_staying])[None])

    def strongest_paths(self, rule: ChainRule, count: int) -> list[WeightedPath]:
        """Find a rule's `count` strongest paths by beam search, with the best completion as the heuristic."""
        factors = self._entity_factors(rule)
        automaton = self._moves(rule)
        best_completion = self._completions(automaton, np.maximum, factors)
        width = max(_BEAM_WIDTH, count)

        # The beam has a row for each path: its last entity, its mass in each state, and its edges.
        ends = np.array([self.source])
        states = automaton.start[None].copy()
        trails = np.empty((1, 0), int)
        found: list[WeightedPath] = []
        while len(ends):
            factors.add_stays_after(states, ends)
            masses = states @ automaton.finish
            for row in np.flatnonzero((ends == self.answer) & (masses != 0)):
                found.append(WeightedPath(float(masses[row]), tuple(self.edges[trails[row]].tolist())))

            states = states @ automaton.enter
            can_finish = np.count_nonzero(best_completion[:, states.any(axis=0)], axis=1) > 0  # [entities]
            rows, edges = self._leaving(ends)
            (useful,) = can_finish[self.targets[edges]].nonzero()
            rows, edges = rows[useful], edges[useful]
            if trails.size:  # going straight back along the same fact is no evidence
                last = trails[rows, -1]
                is_inverse = self.operators[edges] == self.graph.inverse(self.operators[last])
                goes_on = ~is_inverse | (self.targets[edges] != self.sources[last])
                rows, edges = rows[goes_on], edges[goes_on]
            targets = self.targets[edges]
            states = states[rows] * automaton.attention[self.operators[edges]]
            states *= self.values[edges, None] * factors.arriving[targets]
            bounds = (states * best_completion[targets]).sum(axis=1)
            # The bound includes paths that backtrack, as most that leave the answer must. So those are ranked last.
            left_answer = ((ends == self.answer) | (self.sources[trails] == self.answer).any(axis=1))[rows]
            best = np.lexsort([-bounds, left_answer, bounds == 0])[: min(width, np.count_nonzero(bounds))]
            ends = targets[best]
            states = states[best]
            trails = np.column_stack([trails[rows[best]], edges[best]])
        return heapq.nlargest(count, found, key=lambda path: path.mass)

    def cited_paths(self, rule: ChainRule, count: int, total_mass: float) -> list[CitedPath]:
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
        paths = self.cited_paths(ChainRule(weight=1, gain=1, steps=steps), cited, path_count)
        return clause_reason(self.graph, chain_clause(self.relation, body), contribution, paths)

    def conditions_met(self, rule: ChainRule, path: WeightedPath) -> list[Condition]:
        """Align the path with the rule's steps so as to maximise its mass, and return the conditions that it meets.

        This is the Viterbi algorithm, whose state is the number of the path's edges that have been taken.
        """
        if not any(step.conditions for step in rule.steps):
            return []
        _, operators, targets = (ids.tolist() for ids in self.graph.edge(list(path.edges)))
        entities = np.array([self.entities[self.source], *targets])
        best = {0: _Alignment(edges_taken=0, mass=1.0, conditions=[])}
        for step in rule.steps:
            alignments = _after_step(list(best.values()), step, operators)
            meets = {operator: self._has_edge(entities, operator) for operator in step.conditions}
            best = {}
            for taken, mass, conditions in sorted(alignments, key=lambda alignment: alignment.mass):
                met = [
                    Condition(int(entities[taken]), operator, factor)
                    for operator, factor in step.conditions.items()
                    if meets[operator][taken]
                ]
                mass *= math.prod(condition.factor for condition in met)
                best[taken] = _Alignment(taken, mass, conditions + met)  # the heaviest is written last
        return best[len(operators)].conditions

    def bodies(self, automaton: Automaton) -> Iterator[tuple[Body, float]]:
        """Yield every body that links the two entities, with the mass of all its paths, the heaviest first."""
        completions = self._completions(automaton, np.add)
        queue: BestFirst[_PrefixWalk] = BestFirst()
        queue.add_beginning(np.inf, (), _PrefixWalk(automaton.start, np.array([self.source]), np.ones(1)))
        while queue:
            mass, body, walk = queue.pop()
            if walk is None:
                yield body, mass
                continue
            entities, merged = np.unique(walk.entities, return_inverse=True)
            walk = _PrefixWalk(walk.states, entities, np.bincount(merged, walk.masses))
            mass_if_whole = float(walk.masses[entities == self.answer].sum() * (walk.states @ automaton.finish))
            if mass_if_whole:
                queue.add_whole(mass_if_whole, body)
            if len(body) == automaton.length:
                continue
            for operator, mass_of_all_endings, longer in self._one_hop_further(automaton, completions, walk):
                queue.add_beginning(mass_of_all_endings, (*body, operator), longer)

    def _one_hop_further(
        self, automaton: Automaton, completions: np.ndarray, walk: _PrefixWalk
    ) -> Iterator[tuple[int, float, _PrefixWalk]]:
        """Yield (operator, total mass at the answer, extended walk) for each operator that can lead to the answer."""
        rows, edges = self._leaving(walk.entities)
        if not len(edges):
            return
        by_operator = np.argsort(self.operators[edges], kind="stable")
        edges = edges[by_operator]
        masses = walk.masses[rows[by_operator]] * self.values[edges]
        targets = self.targets[edges]
        operators, firsts = np.unique(self.operators[edges], return_index=True)
        states = automaton.advance(walk.states, operators)  # [operators, S]
        endings = np.add.reduceat(masses[:, None] * completions[targets], firsts)  # [operators, S]
        totals = (endings * states).sum(axis=1).tolist()
        for i, (first, last) in enumerate(pairwise([*firsts.tolist(), len(edges)])):
            if totals[i]:
                yield int(operators[i]), totals[i], _PrefixWalk(states[i], targets[first:last], masses[first:last])


def _after_step(alignments: list[_Alignment], step: Step, operators: list[int]) -> list[_Alignment]:
    """Extend each alignment of a path with these `operators` by one step: a stay step, or the path's next edge."""
    extended = [alignment._replace(mass=alignment.mass * step.stay) for alignment in alignments]
    for taken, mass, conditions in alignments:
        if taken < len(operators):
            weight = step.named.get(operators[taken], step.other)
            extended.append(_Alignment(taken + 1, mass * weight, conditions))
    return extended


class _BreadthFirstSearch:
    """A breadth-first search that skips segments of more than `widest` edges."""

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
    """Return [N] the distance from `start` to each entity along these edges, clipped to `length`."""
    distances = np.full(len(graph.entities), length, np.int16)
    distances[start] = 0
    for step in range(1, length):
        reached = targets[distances[sources] == step - 1]
        distances[reached] = np.minimum(distances[reached], step)
    return distances


def edges_between(graph: Graph, source: int, answer: int, paths: Paths) -> np.ndarray:
    """Return the sorted edges on any walk of at most `paths.length` steps from source to answer. Hiding is ignored.

    This is a bidirectional search that always expands the end with fewer edges to follow.
    """
    # Allow one more edge, since hiding a fact can bring a segment down to the hub cutoff.
    from_source = _BreadthFirstSearch(graph, source, paths.widest + 1 if paths.widest else np.inf)
    from_answer = _BreadthFirstSearch(graph, answer, np.inf)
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
