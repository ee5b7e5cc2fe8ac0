"""The saved form of DRUM and Neural-LP: the attention that their controller computed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, zero_elsewhere
from nsrules.kernels.chains.walker import Walker
from nsrules.learners.drum.heaviest_bodies import heaviest_bodies
from nsrules.predictors.automaton import Automaton
from nsrules.predictors.base import Origin, Replay
from nsrules.predictors.files import read_weights, weights_file
from nsrules.predictors.horn import ChainPredictor, HornScorer, Weighted, chain_count, join_directions
from nsrules.predictors.reasons import Contribution
from nsrules.predictors.subgraph import Subgraph

_SOURCE_SAMPLE_SIZE = 256  # a body must have a path from one of these sources
_MAX_BODIES = 64  # extracted per relation and direction
_MIN_RELATIVE_WEIGHT = 0.001  # of an extracted body, relative to the largest weight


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

    def max_rules(self) -> int:
        """Return the number of chains per query."""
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
        """Yield one contribution per body: its weight, including this query's normalisers, × its number of paths."""
        subgraph = Subgraph(graph, query, Paths(self.length))
        automaton = self.automaton_for(graph, query)
        for body, mass in subgraph.bodies(automaton):
            path_count = mass / automaton.weight(body)
            yield Contribution(mass, partial(subgraph.body_reason, body, mass, path_count, paths))

    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        """Return the bodies with the largest products of attention in the two directions, by decreasing weight."""
        graph = origin.data.train_graph
        to_tails = self.top_bodies(graph, relation, _MAX_BODIES)
        to_heads = self.top_bodies(graph, graph.inverse(relation), _MAX_BODIES)
        # The body that is the relation itself cannot predict a missing fact, but attention on it is not penalised.
        chains = [chain for chain in join_directions(graph, to_tails, to_heads) if chain.body != (relation,)]
        return [chain for chain in chains if chain.weight >= _MIN_RELATIVE_WEIGHT * chains[0].weight]

    def replay(self, origin: Origin) -> Replay:
        """Attention is not a list of rules, so the replay scores with the chains that are extracted from it."""
        chains = self.all_chains(origin)
        return Replay(HornScorer(chains, by_direction=True), HornScorer(chains), chain_count(chains))

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        return weights_file(asked=self.asked, operators=self.operators, memory=self.memory)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        """Load the attention. It holds no ids to validate, and its shape is checked before each walk."""
        arrays = read_weights(files)
        return cls(arrays["asked"], arrays["operators"], arrays.get("memory"), bool(settings.get("normalize")))

    def automaton(self, relation: int, scale: np.ndarray | None = None) -> Automaton:
        """Return the weighted automaton over a query relation's bodies. `scale` [J, T] is a factor on each hop."""
        row = self.asked.searchsorted(relation)
        memory = None if self.memory is None else self.memory[row]
        return Automaton.of(self.operators[row], memory, scale)

    def automaton_for(self, graph: Graph, query: Queries) -> Automaton:
        """Return the automaton with one query's normalisers, under which its paths' masses add up to its scores."""
        operators, memory = self.weights(query.relations)
        walker = Walker(graph, query, Paths(self.length), np.zeros(1, np.int64))
        scales = walker.mass_normalizers(operators, memory, self.normalize)
        return self.automaton(query.relations[0], scales[0])

    def top_bodies(
        self, graph: Graph, relation: int, count: int, sources: np.ndarray | None = None
    ) -> dict[Body, float]:
        """Find a query relation's `count` highest-weighted bodies with a path from `sources`, by default its own."""
        if sources is None:
            stated = graph.stated
            sources = fixed_sample(stated.segment_sources[stated.segment_operators == relation], _SOURCE_SAMPLE_SIZE)
        return heaviest_bodies(self.automaton(relation), graph, sources, count)
