"""Exact counts for the rules of a file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import load_data
from nsrules.graph import Graph
from nsrules.rules import clauses
from nsrules.rules.anyburl_file import read_rule_file
from nsrules.util.display import Result, Results, table
from nsrules.util.progress import Progress

_AT_ONCE = 256


@dataclass(frozen=True, repr=False)
class Counted(Result):
    rule: str
    predictions: int
    correct: int
    confidence: float  # correct / predictions
    pca_confidence: float

    def __str__(self) -> str:
        return str(CountedRules([self]))


class CountedRules(Results[Counted]):
    def __str__(self) -> str:
        rows = (
            [f"{r.predictions:,}", f"{r.correct:,}", f"{r.confidence:.4f}", f"{r.pca_confidence:.4f}", r.rule]
            for r in self
        )
        return table(["predictions", "correct", "confidence", "PCA confidence", "rule"], rows, ">>>><")


def count(rules: str | os.PathLike[str], data: Any, *, identity: bool = True) -> CountedRules:
    """Count each rule of a file in AnyBURL's format, with or without its figures, on the data's graph."""
    dataset = load_data(data)
    lines, entities, relations = read_rule_file(Path(rules).expanduser(), dataset.entities, dataset.relations)
    graph = Graph(entities, relations, dataset.graph.facts)
    found, progress = CountedRules(), Progress("Counting rules", len(lines))
    for first in range(0, len(lines), _AT_ONCE):
        some = lines[first : first + _AT_ONCE]
        rows = clauses.to_rows([line.clause for line in some])
        counts = clauses.count(graph, rows, identity, pca=True)
        ratios = counts.correct / np.maximum(counts.predictions, 1), clauses.pca_confidence(graph, rows, counts)
        found += map(Counted, (line.text for line in some), *(column.tolist() for column in (*counts[:2], *ratios)))
        progress.advance(len(some))
    return found
