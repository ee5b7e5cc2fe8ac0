"""For graphs of many relations: the few that each query relation's logits name."""

import itertools
from collections import Counter

import numpy as np

from nsrules.graph.paths import Body, Paths
from nsrules.predictors.drawing import linking_bodies
from nsrules.training.task import Task

_MANY_RELATIONS = 500
_NUMBERS = 2**22  # that the table of logits may hold
_PATHS_A_QUERY = 2
_QUERIES_SEARCHED = 2_000_000  # for a few of each relation


def choose_vocabulary(task: Task, length: int, rank: int, widest: int | None) -> np.ndarray | None:
    """[Q, 2n]: a query relation itself, the operators of its commonest linking paths in order, and their inverses."""
    graph, relation_count = task.graph, len(task.graph.relations)
    if relation_count <= _MANY_RELATIONS:
        return None
    size = int(np.clip(_NUMBERS // (2 * len(task.asked) * rank * length), 12, 128))
    rng = np.random.default_rng(0)
    queries = task.queries[rng.permutation(len(task.queries))[:_QUERIES_SEARCHED]]
    queries = queries[np.argsort(queries.relations, kind="stable")]
    queries = queries[np.arange(len(queries)) - queries.relations.searchsorted(queries.relations) < size]
    queries = queries.hiding(graph, every_link=task.hiding.every_link)

    found: dict[int, Counter[Body]] = {asked: Counter() for asked in task.asked.tolist()}
    paths = Paths(min(length, 3), 0.5, True, widest)
    for query, body in linking_bodies(graph, queries, paths, _PATHS_A_QUERY, rng):
        found[queries.relations[query]][body] += 1

    vocabulary = np.empty((len(found), size), np.int64)
    for row, (asked, bodies) in zip(vocabulary, found.items(), strict=True):
        by_relation: dict[int, int] = {}
        # Any other relations fill the places that are left.
        for operator in itertools.chain([asked], *(body for body, _ in bodies.most_common()), range(size)):
            by_relation.setdefault(operator % relation_count, operator)
        row[:] = list(by_relation.values())[:size]
    return np.concatenate([vocabulary, graph.inverse(vocabulary)], axis=1)
