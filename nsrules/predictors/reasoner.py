"""RNNLogic as it is saved: chain rules that each weigh their paths, and a bias for each entity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, Unreached
from nsrules.predictors.horn import HornScorer, Weighted

UNREACHED = -20.0  # training compares reached entities alone, so the others go after them


@dataclass(frozen=True, eq=False)
class Reasoner:
    rules: Mapping[int, Sequence[Weighted]]  # by relation
    bias: np.ndarray  # [N]
    entities: Names  # what the biases belong to

    def bias_in(self, graph: Graph) -> np.ndarray:
        """An entity that training never saw has none."""
        if graph.entities is self.entities:
            return self.bias
        return graph.derived(self, lambda: np.r_[self.bias, 0][self.entities.encode(graph.entities.names)])

    @cached_property
    def paths(self) -> HornScorer:
        return HornScorer(self.rules, saturating=False, no_return=False, by_direction=True)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        bias = self.bias_in(graph).astype(float)
        others = Unreached(bias + UNREACHED)
        for entities, _, evidence, _ in self.paths.score(graph, queries):
            yield Scores.of(entities, evidence, others, evidence + bias[entities])

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values
