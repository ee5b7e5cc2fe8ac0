"""Each relation's rules and metrics."""

from typing import Any, NamedTuple

import numpy as np

from nsrules.methods import DEFAULT_METHOD
from nsrules.model import Model
from nsrules.rules.listing import HornRule, HornRules

_MAX_RULES_TO_SHOW_ALL = 200  # per relation, on average; the miner keeps thousands
_STRONGEST_RULES = 20  # shown per relation if a model has more than that


class RelationRulebook(NamedTuple):
    """One relation's section of the page."""

    label: str
    fact_count: int
    rules: list[HornRule]  # as `rules` lists them
    left_out: int  # the number of further rules with constants
    priors: list[HornRule]
    metrics: dict[str, dict[str, float]]  # by split, for the splits that have facts of the relation


def rule_limit(model: Model) -> int | None:
    """Return how many of a relation's rules the page shows, or None if it shows them all."""
    if model.method == DEFAULT_METHOD or model.rule_count() <= _MAX_RULES_TO_SHOW_ALL * len(model.contents.learned):
        return None
    return _STRONGEST_RULES


def list_rulebooks(model: Model, metrics: dict[str, dict[str, Any]], limit: int | None) -> list[RelationRulebook]:
    """List every learned relation, the one with the most facts first. `metrics` are by split."""
    graph = model.contents.data.graph
    fact_counts = np.bincount(graph.stated.facts[:, 1], minlength=len(graph.relations))
    listed = {rules[0].relation: rules for rules in model.rules_by_relation(top=limit or "all")}
    books = []
    for relation in model.contents.learned.tolist():
        name = graph.relations[relation]
        rules = listed.get(name, HornRules())
        by_split = {split: figures["by_relation"].get(name) for split, figures in metrics.items()}
        left_out = set([rule.id for rule in rules if rule.kind == "constant"][_STRONGEST_RULES:])
        book = RelationRulebook(
            label=graph.relations.shown(relation),
            fact_count=int(fact_counts[relation]),
            rules=[rule for rule in rules if rule.kind != "prior" and rule.id not in left_out],
            left_out=len(left_out),
            priors=[rule for rule in rules if rule.kind == "prior"],
            metrics={split: figures for split, figures in by_split.items() if figures},
        )
        books.append(book)
    return sorted(books, key=lambda book: -book.fact_count)
