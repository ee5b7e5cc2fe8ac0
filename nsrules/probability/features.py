"""The features from which a triple's probability is computed: its scores, and the degrees of its head and tail."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.steps import step_degrees
from nsrules.predictors.context import Context
from nsrules.probability.logistic import Features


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


def features_of(context: Context, facts: np.ndarray, scores: np.ndarray, hidden: np.ndarray | None = None) -> Features:
    """Return the features of facts with these `scores` [F, 2]. Degrees are added if the two ends' scores can differ."""
    logits = context.predictor.logits(scores)
    if context.predictor.same_from_both_ends:
        return Features(monotone=logits[:, :1], free=np.empty((len(facts), 0)))
    return Features(monotone=logits, free=degree_features(context.graph, facts, hidden))
