"""The features from which a triple's probability and doubt are computed: its scores, and the degrees of its ends."""

from collections.abc import Iterator

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.steps import step_degrees, step_sources
from nsrules.predictors.context import Context
from nsrules.probability.logistic import Features


def by_relation(facts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each relation among the facts [F, 3], with the positions of its facts."""
    order = np.argsort(facts[:, 1], kind="stable")
    relations, starts = np.unique(facts[order, 1], return_index=True)
    return zip(relations.tolist(), np.split(order, starts)[1:], strict=True)


def degree_features(graph: Graph, facts: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
    """Return [F, 7] degree features: three (head, tail) pairs of columns, and an indicator of self-loops.

    The pairs are log(1 + the entity's facts of the relation), whether it has any, and log(1 + all its edges). `hidden`
    [F, 2] says whether the head and the tail have a fact of the relation hidden; by default, each triple that the graph
    holds is hidden. The number of edges is clipped to at least 1, so that a 0 does not reveal a hidden fact.
    """
    heads, relations, tails = facts.T
    if hidden is None:
        hidden = graph.holds(facts)[:, None]
    answers = np.column_stack([graph.degrees(heads, relations), graph.degrees(tails, graph.inverse(relations))])
    hidden = hidden & (answers > 0)  # the graph has no edges of an excluded relation
    answers = answers - hidden
    hidden_edges = hidden * np.where(hidden.all(axis=1) & (heads == tails), 2, 1)[:, None]
    edges = step_degrees(graph, facts[:, ::2], graph.stay) - hidden_edges
    return np.column_stack([np.log1p(answers), answers > 0, np.log1p(edges.clip(min=1)), heads == tails])


def suspicion(graph: Graph, facts: np.ndarray) -> np.ndarray:
    """Return [F] how much likelier each triple is to be an error than its probability says, in log-odds.

    It adds two terms. A wrong tail is often one too many: −log of the share of the relation's heads that have as many
    tails as this head has with the triple. And where a head has few tails, a rare tail is improbable even if it is
    right, so a common one has less excuse: log(1 + the tail's other heads) / the relation's tails per head.
    """
    values = np.empty(len(facts))
    for relation, rows in by_relation(facts):
        heads, relations, tails = facts[rows].T
        is_new = ~graph.holds(facts[rows])  # a new triple counts its head once more, so that no share is 0
        degrees = np.sort(step_sources(graph, relation)[1])
        have_as_many = len(degrees) - degrees.searchsorted(graph.degrees(heads, relations) + is_new)
        surprise = np.log((len(degrees) + is_new) / (have_as_many + is_new))
        other_heads = graph.degrees(tails, graph.inverse(relations)) - ~is_new
        values[rows] = surprise + np.log1p(other_heads) * len(degrees) / max(degrees.sum(), 1)
    return values


def features_of(context: Context, facts: np.ndarray, scores: np.ndarray, hidden: np.ndarray | None = None) -> Features:
    """Return the features of facts with these `scores` [F, 2]. Degrees are added if the two ends' scores can differ."""
    logits = context.predictor.logits(scores)
    if context.predictor.same_from_both_ends:
        return Features(monotone=logits[:, :1], free=np.empty((len(facts), 0)))
    return Features(monotone=logits, free=degree_features(context.graph, facts, hidden))
