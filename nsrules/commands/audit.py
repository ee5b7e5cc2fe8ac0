"""The `audit` command: how faithful the extracted rules are, measured by ranking with them in place of the model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Scorer
from nsrules.graph.queries import Queries
from nsrules.predictors.base import Origin, Predictor
from nsrules.util.display import Result, table


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """The ranking quality of a model, of its rulebook as saved, and of its Horn rules. See docs/user/commands.md."""

    split: str
    queries: int
    model_mrr: float
    rules_mrr: float
    top1_agreement: float
    horn_mrr: float
    horn_top1_agreement: float
    rules: int
    rules_per_relation: float  # and per direction, if head and tail queries have separate rules
    weights: int
    horn_rules: int
    directions: int = field(repr=False)  # 2 if head and tail queries have separate rules, otherwise 1

    def __str__(self) -> str:
        rows = [
            ["model", f"{self.model_mrr:.3f}", "", ""],
            ["rulebook", f"{self.rules_mrr:.3f}", f"{self.top1_agreement:.1%}", f"{self.rules:,}"],
            ["plain Horn rules", f"{self.horn_mrr:.3f}", f"{self.horn_top1_agreement:.1%}", f"{self.horn_rules:,}"],
        ]
        unit = "a relation" if self.directions == 1 else "a relation and direction"
        return (
            table([f"{self.queries:,} {self.split} queries", "MRR", "same top answer", "rules"], rows, "<>>>")
            + f"\nThe rulebook has {self.rules_per_relation:.1f} rules {unit}, "
            + f"and {self.weights:,} numbers."
        )


class _Measured(NamedTuple):
    mrr: float
    top_answers: list[np.ndarray]  # for each query, the candidates that tie for first, as packed bits


def _measure(scorer: Scorer, data: Dataset, queries: Queries) -> _Measured:
    ranks = scorer.ranks(data.train_graph, data.known, queries, "Ranking queries")
    mrr = float(ranks.reciprocal_by_fact().mean())
    top_answers = {}
    for row, scores in scorer.best_candidates(data.train_graph, data.known, queries, "Finding top answers"):
        values = scores.dense()
        top_answers[row] = np.packbits(values == values.max())
    return _Measured(mrr, [top_answers[row] for row in range(len(queries))])


def _agreement(model: _Measured, rules: _Measured) -> float:
    """Return the probability that the rules' top answer, with ties broken at random, is a top answer of the model."""
    probabilities = []
    for of_model, of_rules in zip(model.top_answers, rules.top_answers, strict=True):
        shared = np.bitwise_count(of_model & of_rules).sum()
        probabilities.append(shared / np.bitwise_count(of_rules).sum())
    return float(np.mean(probabilities))


def audit(predictor: Predictor, origin: Origin, data: Dataset, split: str, facts: np.ndarray) -> Audit:
    """Rank the `facts` of a `split` over the training graph of `data`, with the predictor and with its rules alone."""
    replay = predictor.replay(origin)
    size = predictor.size(origin)
    queries = Queries.from_facts(data.train_graph, facts)
    model = _measure(predictor, data, queries)
    written = _measure(replay.written, data, queries)
    horn = written if replay.horn is replay.written else _measure(replay.horn, data, queries)
    return Audit(
        split=split,
        queries=len(queries),
        model_mrr=model.mrr,
        rules_mrr=written.mrr,
        top1_agreement=_agreement(model, written),
        horn_mrr=horn.mrr,
        horn_top1_agreement=_agreement(model, horn),
        rules=size.rules,
        rules_per_relation=size.rules / (size.directions * len(origin.relations)),
        weights=size.numbers,
        horn_rules=replay.horn_rule_count,
        directions=size.directions,
    )
