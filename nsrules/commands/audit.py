"""The `audit` command: how faithful the extracted rules are, measured by ranking with them in place of the model."""

from dataclasses import dataclass, field

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Scorer
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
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


def _mrr(scorer: Scorer, data: Dataset, queries: Queries) -> float:
    ranks = scorer.ranks(data.train_graph, data.known, queries, "Ranking queries")
    return float(ranks.reciprocal_by_fact().mean())


def _top_answers(scores: Scores) -> np.ndarray:
    """Return the candidates that tie for first."""
    best = scores.values.max(initial=-np.inf)
    if best > scores.others.highest():
        return scores.entities[scores.values == best]
    values = scores.dense()
    return np.flatnonzero(values == values.max())


def _agreements(model: Scorer, others: list[Scorer], data: Dataset, queries: Queries) -> np.ndarray:
    """Return the probability that each other scorer's top answer, with ties broken at random, is one of the model's."""
    graph = data.train_graph
    of_model = model.best_candidates(graph, data.known, queries, "Finding top answers")
    of_others = [other.best_candidates(graph, data.known, queries) for other in others]
    totals = np.zeros(len(others))
    is_top = np.zeros(len(graph.entities), bool)
    for (row, scores), *scored in zip(of_model, *of_others, strict=True):
        top = _top_answers(scores)
        is_top[top] = True
        for index, (other_row, other_scores) in enumerate(scored):
            if other_row != row:
                raise ValueError("Expected `best_candidates` to yield the queries in the order of `filtered_scores`.")
            other_top = _top_answers(other_scores)
            totals[index] += np.count_nonzero(is_top[other_top]) / len(other_top)
        is_top[top] = False
    return totals / len(queries)


def audit(predictor: Predictor, origin: Origin, data: Dataset, split: str, facts: np.ndarray) -> Audit:
    """Rank the `facts` of a `split` over the training graph of `data`, with the predictor and with its rules alone."""
    replay = predictor.replay(origin)
    size = predictor.size(origin)
    queries = Queries.from_facts(data.train_graph, facts)
    replayed = [replay.written] if replay.horn is replay.written else [replay.written, replay.horn]
    mrrs = [_mrr(scorer, data, queries) for scorer in replayed]
    agreements = _agreements(predictor, replayed, data, queries).tolist()
    return Audit(
        split=split,
        queries=len(queries),
        model_mrr=_mrr(predictor, data, queries),
        rules_mrr=mrrs[0],
        top1_agreement=agreements[0],
        horn_mrr=mrrs[-1],
        horn_top1_agreement=agreements[-1],
        rules=size.rules,
        rules_per_relation=size.rules / (size.directions * len(origin.relations)),
        weights=size.numbers,
        horn_rules=replay.horn_rule_count,
        directions=size.directions,
    )
