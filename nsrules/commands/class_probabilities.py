"""The probability of each class of an entity, given that it has exactly one: a softmax over the classes' scores."""

import numpy as np

from nsrules.evaluation import is_class_relation
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import facts_of
from nsrules.predictors.context import Context


def _classes_of(context: Context, relation: int) -> np.ndarray:
    """List a relation's classes in the context's graph, which may lack labels. A relation of another kind has none."""
    own = context.learned_from
    labels = facts_of(own.known, relation)
    if not is_class_relation(labels):
        return np.empty(0, np.int64)
    learned = context.data.entities.encode(own.entities[tail] for tail in np.unique(labels[:, 2]))
    return np.union1d(learned[learned != NONE], facts_of(context.stated, relation)[:, 2])


def _distributions(context: Context, heads: np.ndarray, relation: int, classes: np.ndarray) -> np.ndarray:
    """Return [heads, classes] the probabilities. If the graph states a head's class, that is hidden for all classes."""
    queries = Queries.ask(heads, np.full(len(heads), relation))
    rows, tails = queries.other_answers(context.stated)
    stated = np.full(len(heads), NONE)
    stated[rows] = tails
    queries = Queries.ask(queries.sources, queries.relations, stated).hiding(context.graph)
    scores = [[own.at(tail)[0] for tail in classes.tolist()] for own in context.predictor.score(context.graph, queries)]
    logits = context.predictor.logits(np.array(scores, float))
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def class_probabilities(context: Context, facts: np.ndarray) -> np.ndarray:
    """Return [F] the class probability of each fact: 0 if its tail is no class, and NaN if its relation has none."""
    probabilities = np.full(len(facts), np.nan)
    for relation in np.unique(facts[:, 1]).tolist():
        classes = _classes_of(context, relation)
        if not len(classes):
            continue
        probabilities[facts[:, 1] == relation] = 0
        (rows,) = np.nonzero((facts[:, 1] == relation) & np.isin(facts[:, 2], classes))
        if len(rows):
            heads, places = np.unique(facts[rows, 0], return_inverse=True)
            distributions = _distributions(context, heads, relation, classes)
            probabilities[rows] = distributions[places, classes.searchsorted(facts[rows, 2])]
    return probabilities
