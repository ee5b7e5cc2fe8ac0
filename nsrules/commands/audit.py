"""How much of a model its rules hold: they are replayed with no network, beside the model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Ranks, Scorer, candidates, place_of
from nsrules.graph.queries import Queries
from nsrules.predictors.base import Origin, Predictor
from nsrules.util.display import Result, table


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """A model's ranking beside those of its written rules and its plain Horn rules. See docs/user/commands.md."""

    split: str
    queries: int
    model_mrr: float
    rules_mrr: float
    top1_agreement: float
    horn_mrr: float
    horn_top1_agreement: float
    rules: int
    rules_per_relation: float  # and direction, where the two directions have rules of their own
    weights: int
    horn_rules: int
    directions: int = field(repr=False)  # that have rules of their own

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
    places = {}
    top_answers = {}
    for row, scores in candidates(scorer.score_blind, data.train_graph, data.known, queries, "Ranking queries"):
        places[row] = place_of(queries.answers[row], scores)
        values = scores.dense()
        top_answers[row] = np.packbits(values == values.max())
    mrr = float(Ranks.of(places).reciprocal_by_fact().mean())
    return _Measured(mrr, [top_answers[row] for row in range(len(queries))])


def _agreement(model: _Measured, rules: _Measured) -> float:
    """Return the chance that the rules' top answer, drawn from its ties, is a top answer of the model."""
    chances = []
    for of_model, of_rules in zip(model.top_answers, rules.top_answers, strict=True):
        shared = np.bitwise_count(of_model & of_rules).sum()
        chances.append(shared / np.bitwise_count(of_rules).sum())
    return float(np.mean(chances))


def audit(predictor: Predictor, origin: Origin, data: Dataset, split: str, facts: np.ndarray) -> Audit:
    """Rank the `facts` of a `split` over the training graph of `data`, by the predictor and by its replayed rules."""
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
