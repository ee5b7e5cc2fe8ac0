"""RNNLogic as it is saved: chain rules that each weigh their paths, and a bias for each entity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nsrules.evaluation import Scores
from nsrules.graph import Graph
from nsrules.names import Names
from nsrules.queries import Queries
from nsrules.rules.horn import HornScorer, Weighted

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

    def score(self, graph: Graph, queries: Queries) -> Scores:
        evidence = self.paths.score(graph, queries).evidence
        return Scores(evidence + self.bias_in(graph) + UNREACHED * (evidence == 0), evidence)

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values
