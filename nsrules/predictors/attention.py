"""DRUM and Neural-LP as they are saved: the attention that their controller computed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, zero_elsewhere
from nsrules.kernels.walker import Walker
from nsrules.predictors.arrays import read_weights, weights_file
from nsrules.predictors.automaton import Automaton
from nsrules.predictors.base import Origin, Replay
from nsrules.predictors.best_first import BestFirst
from nsrules.predictors.horn import ChainPredictor, HornScorer, Weighted, chain_count, join_directions
from nsrules.predictors.reasons import Contribution
from nsrules.predictors.subgraph import Subgraph

_SOURCES_TRIED = 256  # that a body must be walkable from
_ENTITIES_FOLLOWED = 1024  # after each hop
_EXPANSIONS_A_BODY = 20
_BODIES_READ_OFF = 64  # for each relation and direction
_FAINTEST = 0.001  # of the heaviest body's weight, for a body to be read off


class _Walk(NamedTuple):
    """The state of the search after the beginning of a body."""

    states: np.ndarray  # [S] of the automaton
    entities: np.ndarray  # where its paths stand before its last hop, which is only taken if the body is extended


@dataclass(frozen=True, eq=False)
class Attention(ChainPredictor):
    """Scores a candidate by the mass that J chains of T soft steps carry to it."""

    asked: np.ndarray  # [Q] query relations, ascending
    operators: np.ndarray  # [Q, J, T, K]
    memory: np.ndarray | None  # [Q, J, T + 1, T + 1], for Neural-LP
    normalize: bool

    @property
    def length(self) -> int:
        """The number of steps in a chain."""
        return self.operators.shape[2]

    def most_rules(self) -> int:
        """Return how many chains are walked for one query."""
        return self.operators.shape[1]

    def weights(self, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the attention on operators and on memory for U query relations, in double precision."""
        rows = self.asked.searchsorted(relations)
        memory = None if self.memory is None else self.memory[rows].astype(float)
        return self.operators[rows].astype(float), memory

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        relations, places = np.unique(queries.relations, return_inverse=True)
        operators, memory = self.weights(relations)
        walker = Walker(graph, queries, Paths(self.length), places)
        others = zero_elsewhere(graph, self)
        for entities, mass in walker.mass_scores(operators, memory, self.normalize):
            yield Scores.of(entities, mass, others, mass)

    def logits(self, values: np.ndarray) -> np.ndarray:
        return np.log(values + 1e-9)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        """The score is a sum over bodies, each giving its weight × its number of paths × this query's normalisers."""
        subgraph = Subgraph(graph, query, Paths(self.length))
        automaton = self.automaton_for(graph, query)
        for body, mass in subgraph.bodies(automaton):
            path_count = mass / automaton.weight(body)
            yield Contribution(mass, partial(subgraph.body_reason, body, mass, path_count, paths))

    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        """Return the bodies with the largest products of attention in the two directions, the heaviest first."""
        graph = origin.data.train_graph
        to_tails = self.strongest_bodies(graph, relation, _BODIES_READ_OFF)
        to_heads = self.strongest_bodies(graph, graph.inverse(relation), _BODIES_READ_OFF)
        # The relation's own edge says nothing of a missing fact, though attention on it is free.
        chains = [chain for chain in join_directions(graph, to_tails, to_heads) if chain.body != (relation,)]
        return [chain for chain in chains if chain.weight >= _FAINTEST * chains[0].weight]

    def replay(self, origin: Origin) -> Replay:
        """The attention is no list of rules, so the chains that are read off it are what is written down."""
        chains = self.all_chains(origin)
        return Replay(HornScorer(chains, by_direction=True), HornScorer(chains), chain_count(chains))

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        return weights_file(asked=self.asked, operators=self.operators, memory=self.memory)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        """The attention holds no ids, and its shape is checked before each walk."""
        arrays = read_weights(files)
        return cls(arrays["asked"], arrays["operators"], arrays.get("memory"), bool(settings.get("normalize")))

    def automaton(self, relation: int, scale: np.ndarray | None = None) -> Automaton:
        """Return the automaton that weighs a query relation's bodies. `scale` [J, T] is a factor on each hop."""
        row = self.asked.searchsorted(relation)
        memory = None if self.memory is None else self.memory[row]
        return Automaton.of(self.operators[row], memory, scale)

    def automaton_for(self, graph: Graph, query: Queries) -> Automaton:
        """Return the automaton with one query's normalisers, under which its paths' masses add up to its scores."""
        operators, memory = self.weights(query.relations)
        walker = Walker(graph, query, Paths(self.length), np.zeros(1, np.int64))
        scales = walker.mass_normalizers(operators, memory, self.normalize)
        return self.automaton(query.relations[0], scales[0])

    def strongest_bodies(
        self, graph: Graph, relation: int, count: int, sources: np.ndarray | None = None
    ) -> dict[Body, float]:
        """Find a query relation's `count` heaviest bodies by best-first search, since there may be 10⁸ bodies.

        Attention on a relation that no path offers is never trained, so only bodies that can be walked from the
        `sources`, by default the relation's own, are read off.
        """
        automaton = self.automaton(relation)
        best_completion = automaton.best_completion()
        if sources is None:
            sources = sample_of(graph.fan_sources[graph.fan_operators == relation], _SOURCES_TRIED)
        queue: BestFirst[_Walk] = BestFirst()
        if len(sources):
            queue.add_beginning(np.inf, (), _Walk(automaton.start, sources))

        found: dict[Body, float] = {}
        expansions = 0
        while queue and len(found) < count:
            weight, body, walk = queue.pop()
            if walk is None:
                found[body] = weight
                continue
            weight_if_whole = float(walk.states @ automaton.finish)
            if weight_if_whole:
                queue.add_whole(weight_if_whole, body)
            if len(body) == self.length or expansions > _EXPANSIONS_A_BODY * count:
                continue
            expansions += 1
            entities = _after_last_hop(graph, walk.entities, body)
            operators = graph.operators_at(entities)
            next_states = automaton.advance(walk.states, operators)
            bounds = next_states @ best_completion
            for i in np.argsort(-bounds, kind="stable")[: min(count, np.count_nonzero(bounds))]:
                queue.add_beginning(bounds[i], (*body, int(operators[i])), _Walk(next_states[i], entities))
        return found


def _after_last_hop(graph: Graph, entities: np.ndarray, body: Body) -> np.ndarray:
    """Return a sample of the entities that the body's last operator leads to from these."""
    if not body:
        return entities
    _, targets = graph.follow(entities, np.array(body[-1]))
    return sample_of(np.unique(targets), _ENTITIES_FOLLOWED)
