"""Exact counts for the rules of a file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsrules.data import load_data
from nsrules.graph import Graph
from nsrules.rules import clauses
from nsrules.rules.rule_file import RuleLine, read_rule_file
from nsrules.util.display import Result, Results, table
from nsrules.util.progress import Progress

_RULES_IN_A_BATCH = 256


@dataclass(frozen=True, repr=False)
class Counted(Result):
    """One rule of the file with its counts."""

    rule: str
    predictions: int  # the distinct facts that it derives
    correct: int  # those of them that the graph holds
    confidence: float  # correct / predictions
    pca_confidence: float  # see `clauses.pca_confidence`

    def __str__(self) -> str:
        return str(CountedRules([self]))


class CountedRules(Results[Counted]):
    """The rules of a file in their order."""

    def __str__(self) -> str:
        rows = []
        for rule in self:
            counts = [f"{rule.predictions:,}", f"{rule.correct:,}"]
            confidences = [f"{rule.confidence:.4f}", f"{rule.pca_confidence:.4f}"]
            rows.append([*counts, *confidences, rule.rule])
        return table(["predictions", "correct", "confidence", "PCA confidence", "rule"], rows, ">>>><")


def count(
    rules: str | os.PathLike[str], data: Any, *, identity: bool = True, names: str | os.PathLike[str] | None = None
) -> CountedRules:
    """Count each rule of the file `rules` on the graph of `data`, which is anything that `load_data` takes.

    The file may be in AnyBURL's format, hold bare rules, or hold what `rules` printed. Under object `identity`, the
    variables of a rule stand for different entities. `names` is a file of display labels that the rules may use.
    """
    dataset = load_data(data, names)
    file = read_rule_file(Path(rules).expanduser(), dataset.entities, dataset.relations)
    graph = Graph(file.entities, file.relations, dataset.graph.facts)
    results = CountedRules()
    progress = Progress("Counting rules", len(file.lines))
    for first in range(0, len(file.lines), _RULES_IN_A_BATCH):
        batch = file.lines[first : first + _RULES_IN_A_BATCH]
        results += _count_batch(graph, batch, identity)
        progress.advance(len(batch))
    return results


def _count_batch(graph: Graph, lines: list[RuleLine], identity: bool) -> list[Counted]:
    rows = clauses.to_rows([line.clause for line in lines])
    counts = clauses.count(graph, rows, identity, pca=True)
    pca_confidences = clauses.pca_confidence(graph, rows, counts)
    results = []
    for i, line in enumerate(lines):
        predictions = int(counts.predictions[i])
        correct = int(counts.correct[i])
        results.append(
            Counted(line.text, predictions, correct, correct / max(predictions, 1), float(pca_confidences[i]))
        )
    return results
