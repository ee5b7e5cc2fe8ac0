"""The `count` command: the exact support and confidence of the rules in a file."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import load_data
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.learners.plain_rules.counts import count_exactly
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause
from nsrules.rules.parsing import clause_of
from nsrules.rules.premise_parsing import WrittenRule, premise_of
from nsrules.rules.rule_file import RuleLine, errors_at, read_rule_file
from nsrules.util.display import Result, Results, table
from nsrules.util.progress import Progress

_RULES_PER_BATCH = 256


@dataclass(frozen=True, repr=False)
class RuleStatistics(Result):
    """One rule of the file with its counts."""

    rule: str
    predictions: int  # the number of distinct triples that the rule derives
    correct: int  # the number of those that are in the graph
    confidence: float  # correct / predictions
    pca_confidence: float  # under the partial completeness assumption; see `clauses.pca_judged`

    def __str__(self) -> str:
        return str(RuleFileStatistics([self]))


class RuleFileStatistics(Results[RuleStatistics]):
    """The counted rules, in the order of the file."""

    def __str__(self) -> str:
        rows = []
        for rule in self:
            counts = [f"{rule.predictions:,}", f"{rule.correct:,}"]
            confidences = [f"{rule.confidence:.4f}", f"{rule.pca_confidence:.4f}"]
            rows.append([*counts, *confidences, rule.rule])
        return table(["predictions", "correct", "confidence", "PCA confidence", "rule"], rows, ">>>><")


def count(
    rules: str | os.PathLike[str],
    data: Any,
    *,
    identity: bool | None = None,
    names: Any = None,
    attributes: Any = None,
) -> RuleFileStatistics:
    """Count each rule of the file `rules` on the graph of `data`, which is anything that `load_data` takes.

    The file may be in AnyBURL's format, hold bare rules, or hold the output of `nsrules rules`. Plain rules are counted
    with the semantics that they are scored with. Other rules are counted under object identity, which means that
    distinct variables stand for distinct entities. `identity` turns that on or off for all rules. `names` and
    `attributes` give the labels and attribute values that the rules use, as for `load_data`.
    """
    path = Path(rules).expanduser()
    lines, graph = read_rule_file(path, load_data(data, names, attributes=attributes).graph)
    plain: list[tuple[RuleLine, WrittenRule]] = []
    by_identity: dict[bool, list[tuple[RuleLine, Clause]]] = {True: [], False: []}
    for line in lines:
        with errors_at(path, line.number):
            rule = _as_counted(graph, line, identity)
        if isinstance(rule, Clause):
            by_identity[line.identity if identity is None else identity].append((line, rule))
        else:
            plain.append((line, rule))

    counts = {}  # by line number: predictions, correct predictions, and the denominator of the PCA confidence
    progress = Progress("Counting rules", len(lines))
    for line, (relation, premise, _) in plain:
        excluded = [graph.relations.ids[name] for name in line.excluded if name in graph.relations.ids]
        walked = graph.derived(("excluding", *excluded), partial(graph.stated.excluding, excluded or graph.excluded))
        counts[line.number] = count_exactly(walked, relation, premise, line.widest)
        progress.advance()
    for has_identity, own in by_identity.items():
        for first in range(0, len(own), _RULES_PER_BATCH):
            batch = own[first : first + _RULES_PER_BATCH]
            rows = clauses.to_rows([clause for _, clause in batch])
            found = clauses.count(graph, rows, has_identity, pca=True)
            figures = np.column_stack([found.predictions, found.correct, clauses.pca_judged(graph, rows, found)])
            counts.update(zip((line.number for line, _ in batch), figures.tolist(), strict=True))
            progress.advance(len(batch))
    return RuleFileStatistics(_counted(line.rule.text, *counts[line.number]) for line in lines)


def _as_counted(graph: Graph, line: RuleLine, identity: bool | None) -> Clause | WrittenRule:
    """Return a line's rule as a clause, or as a plain rule if it was listed as one or has tests or a wildcard step."""
    clause = clause_of(graph, line.rule)
    if clause is not None and (identity or not (line.is_plain or graph.stay in clause.body)):
        return clause
    plain_rule = premise_of(graph, line.rule)
    if identity:
        raise InputError("a rule with tests cannot be counted under object identity. Leave out --identity true")
    return plain_rule


def _counted(text: str, predictions: int, correct: int, judged: int) -> RuleStatistics:
    return RuleStatistics(text, predictions, correct, correct / max(predictions, 1), correct / max(judged, 1))
