"""RNNLogic as it is saved: chain rules that each weigh their paths, and a bias for each entity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached
from nsrules.kernels.bodies import padded
from nsrules.predictors.arrays import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.base import Origin, Replay, Size
from nsrules.predictors.horn import ChainPredictor, HornScorer, Weighted, chain_count
from nsrules.predictors.reasons import Contribution, largest_first, prior_contribution

UNREACHED = -20.0  # training compares reached entities alone, so the others go after them


@dataclass(frozen=True, eq=False)
class Reasoner(ChainPredictor):
    """Scores a candidate by its bias, plus each rule's weight times the rule's number of paths to it."""

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    bias: np.ndarray  # [N]
    entities: Names  # what the biases belong to

    def bias_in(self, graph: Graph) -> np.ndarray:
        """Return the bias [N] of each of the graph's entities. One that training never saw has none."""
        if graph.entities is self.entities:
            return self.bias

        def match_by_name() -> np.ndarray:
            ids = self.entities.encode(graph.entities.names)
            return np.where(ids >= 0, self.bias[ids], 0)

        return graph.derived(self, match_by_name)

    @cached_property
    def _horn(self) -> HornScorer:
        return HornScorer(self.rules, by_direction=True)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        bias = self.bias_in(graph).astype(float)
        others = Unreached(bias + UNREACHED)
        for by_rules in self._horn.score(graph, queries):
            values = by_rules.evidence + bias[by_rules.entities]
            yield Scores.of(by_rules.entities, by_rules.evidence, others, values)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        contributions = self._horn.contributions(graph, query, paths)
        tail = int(query.answers[0])
        bias = float(self.bias_in(graph)[tail])
        heading = f"prior: how readily {graph.entities.shown(tail)} answers any query"
        if not contributions:
            bias += UNREACHED
            heading += ", unreached"
        if bias:
            contributions.append(prior_contribution(bias, [heading]))
        return largest_first(contributions)

    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        return list(self.rules.get(relation, ()))

    def size(self, origin: Origin) -> Size:
        rules = super().size(origin).rules
        return Size(rules, numbers=rules + int(np.count_nonzero(self.bias)))

    def replay(self, origin: Origin) -> Replay:
        """The listed rules have one weight for both directions, and no biases."""
        chains = self.all_chains(origin)
        return Replay(self.read_back(origin), HornScorer(chains), chain_count(chains))

    def on_changed_data(self, data: Dataset) -> Self:
        return replace(self, bias=self.bias_in(data.graph), entities=data.entities)

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        relations = [relation for relation, rules in self.rules.items() for _ in rules]
        rules = [rule for of_relation in self.rules.values() for rule in of_relation]
        return weights_file(
            relations=np.array(relations, np.int64),
            bodies=padded([rule.body for rule in rules]),
            weights=np.array([(rule.tail_weight, rule.head_weight) for rule in rules], float),
            bias=self.bias,
        )

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        arrays = read_weights(files)
        rules: dict[int, list[Weighted]] = {}
        rows = zip(arrays["relations"].tolist(), arrays["bodies"].tolist(), arrays["weights"].tolist(), strict=True)
        for relation, padded_body, (tail_weight, head_weight) in rows:
            body = tuple(padded_body[: padded_body.index(NONE)])
            if not all(0 <= operator < 2 * len(data.relations) for operator in body):
                raise ValueError(UNKNOWN_ID)
            rules.setdefault(relation, []).append(Weighted(body, tail_weight, head_weight))
        return cls(rules, arrays["bias"], data.entities)
