"""How much of a model its rules hold: they are replayed with no network, beside the model."""

from dataclasses import dataclass

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Ranks, Scorer, blind, candidates
from nsrules.graph.queries import Queries
from nsrules.predictors.horn import HornScorer
from nsrules.predictors.mined import MinedRules
from nsrules.predictors.reading import Reading
from nsrules.predictors.reasoner import Reasoner
from nsrules.predictors.rulebook.file import parse_rulebook, rulebook_text
from nsrules.predictors.rulebook.rulebook import Rulebook
from nsrules.util.display import Result, table


@dataclass(frozen=True, repr=False)
class Audit(Result):
    split: str
    queries: int
    model_mrr: float
    rules_mrr: float
    top1_agreement: float
    horn_mrr: float
    horn_top1_agreement: float
    rules: int
    rules_per_relation: float  # and direction
    weights: int
    horn_rules: int

    def __str__(self) -> str:
        rows = [
            ["model", f"{self.model_mrr:.3f}", "", ""],
            ["rulebook", f"{self.rules_mrr:.3f}", f"{self.top1_agreement:.1%}", f"{self.rules:,}"],
            ["plain Horn rules", f"{self.horn_mrr:.3f}", f"{self.horn_top1_agreement:.1%}", f"{self.horn_rules:,}"],
        ]
        return (
            table([f"{self.queries:,} {self.split} queries", "MRR", "same top answer", "rules"], rows, "<>>>")
            + f"\nThe rulebook has {self.rules_per_relation:.1f} rules a relation and direction, "
            + f"and {self.weights:,} numbers."
        )


def _mrr_and_tops(scorer: Scorer, data: Dataset, queries: Queries) -> tuple[float, list[np.ndarray]]:
    """The MRR; and for each query the candidates that tie for first, as packed bits."""
    counts, tops = np.empty((2, len(queries)), int), [np.empty(0, np.uint8)] * len(queries)
    for row, scores in candidates(blind(scorer), data.train_graph, data.known, queries, "Ranking queries"):
        counts[:, row], values = scores.above_and_equal(scores.at(queries.answers[row])[0]), scores.dense()
        tops[row] = np.packbits(values == values.max())
    return float(Ranks(counts[0], counts[1], np.empty(0)).reciprocal().reshape(2, -1).mean(axis=0).mean()), tops


def _agreement(model: list[np.ndarray], rules: list[np.ndarray]) -> float:
    """The chance that the rules' top answer, drawn from its ties, is a top answer of the model."""
    return float(
        np.mean([np.bitwise_count(a & b).sum() / np.bitwise_count(b).sum() for a, b in zip(model, rules, strict=True)])
    )


def audit(reading: Reading, relations: np.ndarray, data: Dataset, split: str, facts: np.ndarray) -> Audit:
    model, rules = reading.scorer, reading.count(relations)
    replayed: Scorer = model
    plain: Scorer = model  # mined rules are their own plain reading
    weights = horn_rules = rules
    if not isinstance(model, MinedRules):
        horn = dict(reading.chains(relations))
        horn_rules = sum(map(len, horn.values()))
        if isinstance(model, Rulebook):
            replayed = parse_rulebook(rulebook_text(model, data.relations), data.relations, "The rulebook")
            plain, weights = HornScorer(horn, saturating=True, no_return=model.no_return), model.number_count()
        else:
            replayed, plain = (HornScorer(horn, False, False, by_direction) for by_direction in (True, False))
        if isinstance(model, Reasoner):
            replayed, weights = model, rules + int(np.count_nonzero(model.bias))

    queries = Queries.from_facts(data.train_graph, facts)
    measured = {
        id(scorer): _mrr_and_tops(scorer, data, queries)
        for scorer in {id(scorer): scorer for scorer in (model, replayed, plain)}.values()
    }
    mrr, tops = zip(*(measured[id(scorer)] for scorer in (model, replayed, plain)), strict=True)
    return Audit(
        split=split,
        queries=len(queries),
        model_mrr=mrr[0],
        rules_mrr=mrr[1],
        top1_agreement=_agreement(tops[0], tops[1]),
        horn_mrr=mrr[2],
        horn_top1_agreement=_agreement(tops[0], tops[2]),
        rules=rules,
        rules_per_relation=rules / (2 * len(relations)),
        weights=weights,
        horn_rules=horn_rules,
    )
