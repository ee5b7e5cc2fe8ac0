"""For graphs of many relations: the few that each query relation's logits name."""

import itertools
from collections import Counter

import numpy as np

from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.predictors.drawing import linking_bodies
from nsrules.training.training_data import TrainingData

_MANY_RELATIONS = 500
_MOST_LOGITS = 2**22  # in the whole table
_FEWEST_NAMES = 12  # relations in a vocabulary
_MOST_NAMES = 128
_LONGEST_LINK = 3
_PATHS_PER_QUERY = 2
_QUERIES_SEARCHED = 2_000_000  # for a few of each relation


def choose_vocabulary(data: TrainingData, length: int, rank: int, widest: int | None) -> np.ndarray | None:
    """[Q, 2n] List for each query relation itself, the operators of its commonest linking paths, and their inverses.

    A graph of few relations needs no vocabulary, and gets None.
    """
    graph = data.graph
    if len(graph.relations) <= _MANY_RELATIONS:
        return None
    logits_per_name = 2 * len(data.asked) * rank * length
    size = int(np.clip(_MOST_LOGITS // logits_per_name, _FEWEST_NAMES, _MOST_NAMES))
    rng = np.random.default_rng(0)
    queries = _some_of_each_relation(data, size, rng).hiding(graph, every_link=data.hiding.every_link)

    body_counts: dict[int, Counter[Body]] = {asked: Counter() for asked in data.asked.tolist()}
    paths = Paths(min(length, _LONGEST_LINK), damping=0.5, no_return=True, widest=widest)
    for query, body in linking_bodies(graph, queries, paths, _PATHS_PER_QUERY, rng):
        body_counts[queries.relations[query]][body] += 1

    rows = [_operators_to_name(asked, bodies, size, len(graph.relations)) for asked, bodies in body_counts.items()]
    vocabulary = np.array(rows, np.int64)
    return np.concatenate([vocabulary, graph.inverse(vocabulary)], axis=1)


def _some_of_each_relation(data: TrainingData, count: int, rng: np.random.Generator) -> Queries:
    """Draw up to `count` training queries of each query relation."""
    queries = data.queries[rng.permutation(len(data.queries))[:_QUERIES_SEARCHED]]
    queries = queries[np.argsort(queries.relations, kind="stable")]
    first_of_relation = queries.relations.searchsorted(queries.relations)
    place_in_relation = np.arange(len(queries)) - first_of_relation
    return queries[place_in_relation < count]


def _operators_to_name(asked: int, bodies: Counter[Body], size: int, relation_count: int) -> list[int]:
    """Return `size` operators of different relations. Where the `bodies` hold too few, any others fill the places."""
    in_bodies = (operator for body, _ in bodies.most_common() for operator in body)
    by_relation: dict[int, int] = {}
    for operator in itertools.chain([asked], in_bodies, range(size)):
        by_relation.setdefault(operator % relation_count, operator)
    return list(by_relation.values())[:size]
