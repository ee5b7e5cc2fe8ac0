"""The miner's worked case: its rules with their counts, and how they rank the held-out facts."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from nsrules.data import Dataset, academic
from nsrules.data.dataset import with_extra_facts
from nsrules.evaluation import rank_facts
from nsrules.graph.queries import Queries
from nsrules.learners.running import run_method
from nsrules.predictors.base import Origin, Predictor
from nsrules.settings import Settings
from nsrules.training.training_data import prepare
from nsrules.util.display import Result, counted
from nsrules.worked_cases import section

_AGGREGATIONS = ("max", "noisy-or")


class CountedRule(TypedDict):
    rule: str
    confidence: float
    support: int
    groundings: int


class Ranking(TypedDict):
    """The ranks of the held-out facts under one aggregation of rules."""

    ranks: list[tuple[int, int]]  # of each fact's tail and of its head, with optimistic tie-breaking
    mrr_optimistic: float
    mrr: float  # the expectation under random tie-breaking
    mrr_pessimistic: float


class SharedCandidate(TypedDict):
    fact: str
    rules: int
    scores: dict[str, float]  # by aggregation


@dataclass(frozen=True, repr=False)
class MinedCase(Result):
    """What the miner finds on the academic graph."""

    pessimism: float
    rules: list[CountedRule]
    held_out: list[str]
    rankings: dict[str, Ranking]  # by aggregation
    shared_candidates: list[SharedCandidate]  # candidates that several rules reach, so that aggregations can differ

    def __str__(self) -> str:
        return "\n\n".join([self._rules(), self._ranks(), self._shared_candidates()])

    def _rules(self) -> str:
        rows = [
            [f"{rule['confidence']:.3f}", f"{rule['support']}/{rule['groundings']}", rule["rule"]]
            for rule in self.rules
        ]
        title = f"{counted(len(rows), 'mined rule')}; confidence = support / (groundings + {self.pessimism:g})"
        return section(title, ["confidence", "support/groundings", "rule"], rows, ">><")

    def _ranks(self) -> str:
        rankings = self.rankings.values()
        rows = []
        for index, fact in enumerate(self.held_out):
            rows.append([fact, *("{}, {}".format(*ranking["ranks"][index]) for ranking in rankings)])
        rows.append(["MRR", *(f"{ranking['mrr_optimistic']:.4f}" for ranking in rankings)])
        rows.append(["MRR with expected ties", *(f"{ranking['mrr']:.4f}" for ranking in rankings)])
        rows.append(["MRR with pessimistic ties", *(f"{ranking['mrr_pessimistic']:.4f}" for ranking in rankings)])
        title = "Filtered ranks of each held-out fact's tail and head, with optimistic ties"
        return section(title, ["fact", *self.rankings], rows, "<>>")

    def _shared_candidates(self) -> str:
        rows = [
            [candidate["fact"], str(candidate["rules"]), *(f"{score:.4f}" for score in candidate["scores"].values())]
            for candidate in self.shared_candidates
        ]
        title = "Candidates that several rules reach, the only ones whose scores depend on the aggregation"
        return section(title, ["candidate", "rules", *_AGGREGATIONS], rows, "<>>>")


def run_case(settings: Settings) -> MinedCase:
    """Mine the academic graph with these `settings`, and rank its test facts under both aggregations."""
    prepared = prepare(with_extra_facts(academic(), settings.extra_fact), settings.relation).excluding(settings.exclude)
    outcome = run_method(prepared, settings, measure=False)
    data = prepared.dataset
    listed = outcome.predictor.list_rules(Origin(data, prepared.relations, outcome.settings), prepared.relations, None)
    rules = [
        CountedRule(rule=rule.rule, confidence=rule.weight, support=rule.support, groundings=rule.predictions)
        for of_relation in listed
        for rule in of_relation
    ]
    predictors = {name: outcome.predictor.with_aggregation(name) for name in _AGGREGATIONS}
    return MinedCase(
        pessimism=outcome.settings["pessimism"],
        rules=sorted(rules, key=lambda rule: (-rule["confidence"], rule["rule"])),
        held_out=[_fact_text(data, fact) for fact in data.test],
        rankings={name: _ranking(predictor, data) for name, predictor in predictors.items()},
        shared_candidates=_shared_candidates(predictors, data),
    )


def _fact_text(data: Dataset, fact: np.ndarray) -> str:
    head, relation, tail = data.known.named(fact)
    return f"{relation}({head}, {tail})"


def _ranking(predictor: Predictor, data: Dataset) -> Ranking:
    ranks = rank_facts(predictor, data.train_graph, data.known, data.test)
    of_tails, of_heads = (ranks.better + 1).reshape(2, -1).tolist()
    return Ranking(
        ranks=list(zip(of_tails, of_heads, strict=True)),
        mrr_optimistic=ranks.optimistic_mrr(),
        mrr=float(ranks.reciprocal().mean()),
        mrr_pessimistic=ranks.pessimistic_mrr(),
    )


def _ranked_facts(data: Dataset) -> np.ndarray:
    """Return [F, 3] the triples scored in ranking: the test facts, and all unknown ones with another head or tail."""
    varied = set()
    for head, relation, tail in data.test.tolist():
        for entity in range(len(data.entities)):
            varied |= {(head, relation, entity), (entity, relation, tail)}
    facts = np.array(sorted(varied))
    return np.concatenate([data.test, facts[~data.known.holds(facts)]])


def _shared_candidates(predictors: dict[str, Predictor], data: Dataset) -> list[SharedCandidate]:
    graph = data.train_graph
    shared = []
    for fact in _ranked_facts(data):
        query = Queries.ask(*fact)
        rule_count = len(list(predictors["max"].reasons(graph, query, paths=1)))
        if rule_count > 1:
            scores = {name: float(one.score_answers(graph, query).score[0]) for name, one in predictors.items()}
            shared.append(SharedCandidate(fact=_fact_text(data, fact), rules=rule_count, scores=scores))
    return shared
