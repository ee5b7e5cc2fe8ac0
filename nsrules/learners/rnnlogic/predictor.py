"""The saved RNNLogic model: weighted chain rules, plus a prior on the candidate entity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached, finite, from_lists
from nsrules.graph.steps import Feature, end_features, step_sources
from nsrules.kernels.bodies.path_counts import padded
from nsrules.predictors.base import ModelSize, Origin, Replay, Scored
from nsrules.predictors.files import UNKNOWN_ID, read_weights, weights_file
from nsrules.predictors.horn import ChainPredictor, HornScorer, Weighted, chain_count
from nsrules.predictors.reasons import Contribution, largest_first, prior_contribution
from nsrules.util.display import counted

# The terms of a query relation's prior: the candidate's three `prior_features`, then two binary indicators.
FEATURES = slice(0, 3)
POPULARITY = 1  # the feature that counts how often the candidate answers the relation
ITSELF = 3  # the candidate is the source
UNREACHED = 4  # no rule reaches the candidate
PRIOR_TERMS = 5

_UNREACHED_WITH_BIASES = -20.0
_CACHED_RELATIONS = 8


def prior_features(graph: Graph, asked: int) -> list[Feature]:
    """Return the prior's features: whether and how often a candidate answers the relation, and its total degree."""
    back = int(graph.inverse(asked))
    return [Feature(back, counts=False), Feature(back, counts=True), Feature(graph.stay, counts=True)]


def features_of_entities(graph: Graph, asked: int) -> np.ndarray:
    """Return [N, 3], the `prior_features` of every entity."""
    features = prior_features(graph, asked)
    values = np.zeros((len(features), len(graph.entities)))
    for row, feature in zip(values, features, strict=True):
        sources, degrees = step_sources(graph, feature.step)
        row[sources] = feature.of(degrees)
    return values.T


def _weighted_sum(features: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the weighted sum of `features` [..., 3]. A matrix product could round identical rows differently."""
    return (features * prior[FEATURES]).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Biases:
    """A bias per entity of the training graph, independent of the query."""

    values: np.ndarray  # [N]
    entities: Names

    def in_graph(self, graph: Graph) -> np.ndarray:
        """Return the biases [N] of the graph's entities, matched by name. An entity unseen in training gets 0."""
        if graph.entities is self.entities:
            return self.values

        def match_by_name() -> np.ndarray:
            ids = self.entities.encode(graph.entities.names)
            return np.where(ids >= 0, self.values[ids], 0)

        return graph.derived(self, match_by_name)


@dataclass(frozen=True, eq=False)
class Reasoner(ChainPredictor):
    """Scores a candidate by its prior + Σ weight × log(1 + paths), summed over the rules.

    Models saved by the first release have `biases` as their prior, and use the path count itself, without the
    logarithm.
    """

    rules: Mapping[int, Sequence[Weighted]]  # by relation
    priors: np.ndarray  # [2R, PRIOR_TERMS] by query relation
    biases: Biases | None = None

    @cached_property
    def _horn(self) -> HornScorer:
        return HornScorer(self.rules, by_direction=True, logarithmic=self.biases is None)

    def _entity_priors(self, graph: Graph, asked: int) -> np.ndarray:
        """Return [N], the part of the prior that depends only on the candidate."""
        if self.biases:
            return self.biases.in_graph(graph).astype(float)
        return _weighted_sum(features_of_entities(graph, asked), self.priors[asked])

    def _end_priors(self, graph: Graph, queries: Queries) -> np.ndarray:
        """Return [B, 2] the priors of each query's source and answer if rules reach them, without the hidden facts."""
        if self.biases:
            priors = self.biases.in_graph(graph)[np.column_stack([queries.sources, queries.answers])].astype(float)
        else:
            priors = np.empty((len(queries), 2))
            for asked in np.unique(queries.relations).tolist():
                rows = queries.relations == asked
                features = end_features(graph, queries[rows], prior_features(graph, asked))
                priors[rows] = _weighted_sum(features, self.priors[asked])
        priors[:, 0] += self.priors[queries.relations, ITSELF]
        return np.where((queries.sources == queries.answers)[:, None], priors[:, :1], priors)

    def _values(self, asked: int | np.ndarray, priors: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        return priors + np.where(evidence == 0, self.priors[asked, UNREACHED], evidence)

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        @lru_cache(_CACHED_RELATIONS)
        def priors_of(asked: int) -> tuple[np.ndarray, Unreached]:
            entity_priors = self._entity_priors(graph, asked)
            return entity_priors, Unreached(entity_priors + self.priors[asked, UNREACHED])

        end_priors = self._end_priors(graph, queries)
        lists_answer = (queries.answers != NONE) & (queries.answers != queries.sources)
        for rows, starts, entities, evidence in self._horn.listed_sums(graph, queries):
            asked = int(queries.relations[rows[0]])
            entity_priors, others = priors_of(asked)
            priors = entity_priors[entities]
            priors[starts[:-1]] = end_priors[rows, 0]
            with_answer = np.flatnonzero(lists_answer[rows])
            priors[starts[with_answer] + 1] = end_priors[rows[with_answer], 1]
            yield from from_lists(starts, entities, self._values(asked, priors, evidence), evidence, others)

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        evidence = self._horn.sums_at_answers(graph, queries)
        priors = self._end_priors(graph, queries)[:, 1]
        return Scored(finite(self._values(queries.relations, priors, evidence)), evidence)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        contributions = self._horn.contributions(graph, query, paths)
        terms = self._prior_terms(graph, query)
        if not contributions:
            terms["no rule applies"] = self.priors[query.relations[0], UNREACHED]
        contributions += [
            prior_contribution(float(amount), [f"prior: {text}"]) for text, amount in terms.items() if amount
        ]
        return largest_first(contributions)

    def _prior_terms(self, graph: Graph, query: Queries) -> dict[str, float]:
        """Return the terms of the prior of one query's answer, keyed by their descriptions."""
        tail = int(query.answers[0])
        shown = graph.entities.shown(tail)
        if self.biases:
            return {f"how readily {shown} answers any query": self.biases.in_graph(graph)[tail]}
        relation = int(query.relations[0])
        prior = self.priors[relation]
        _, features = end_features(graph, query, prior_features(graph, relation))[0]
        _, answers, facts = np.expm1(features).round().astype(int).tolist()
        *by_answers, by_facts = features * prior[FEATURES]
        return {
            f"{shown} is the tail of {counted(answers, 'fact')} of {graph.relations.shown(relation)}": sum(by_answers),
            f"{shown} has {counted(facts, 'fact')} in all": by_facts,
            "X and Y are the same": prior[ITSELF] if tail == query.sources[0] else 0,
        }

    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        return list(self.rules.get(relation, ()))

    def legend(self) -> str:
        if self.biases:
            return super().legend()
        return "weight      the rule adds weight × log(1 + its paths) to a score. `explain` shows the prior beside it"

    def size(self, origin: Origin) -> ModelSize:
        if self.biases:
            rules = super().size(origin).rules
            return ModelSize(rules, numbers=rules + int(np.count_nonzero(self.biases.values)))
        rules = chain_count(self.rules)
        return ModelSize(rules, numbers=rules + PRIOR_TERMS * 2 * len(origin.relations), directions=1)

    def replay(self, origin: Origin) -> Replay:
        """Score with the listed rules alone, which do not include the prior."""
        chains = self.all_chains(origin)
        horn = HornScorer(chains, logarithmic=self._horn.logarithmic)
        return Replay(self.read_back(origin), horn, chain_count(chains))

    def on_changed_data(self, data: Dataset) -> Self:
        if not self.biases:
            return self
        return replace(self, biases=Biases(self.biases.in_graph(data.graph), data.entities))

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        relations = [relation for relation, rules in self.rules.items() for _ in rules]
        rules = [rule for of_relation in self.rules.values() for rule in of_relation]
        return weights_file(
            relations=np.array(relations, np.int64),
            bodies=padded([rule.body for rule in rules]),
            weights=np.array([(rule.tail_weight, rule.head_weight) for rule in rules], float),
            priors=None if self.biases else self.priors,
            bias=self.biases.values if self.biases else None,
        )

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        arrays = read_weights(files)
        operator_count = 2 * len(data.relations)
        rules: dict[int, list[Weighted]] = {}
        rows = zip(arrays["relations"].tolist(), arrays["bodies"].tolist(), arrays["weights"].tolist(), strict=True)
        for relation, padded_body, (tail_weight, head_weight) in rows:
            body = tuple(padded_body[: padded_body.index(NONE)])
            if not all(0 <= operator < operator_count for operator in body):
                raise ValueError(UNKNOWN_ID)
            rules.setdefault(relation, []).append(Weighted(body, tail_weight, head_weight))
        if "bias" in arrays:
            priors = np.zeros((operator_count, PRIOR_TERMS))
            priors[:, UNREACHED] = _UNREACHED_WITH_BIASES
            return cls(rules, priors, Biases(arrays["bias"], data.entities))
        if arrays["priors"].shape != (operator_count, PRIOR_TERMS):
            raise ValueError("the priors are not those of the model's relations")
        return cls(rules, arrays["priors"])
