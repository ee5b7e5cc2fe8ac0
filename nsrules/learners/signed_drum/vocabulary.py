"""Choosing, on graphs with many relations, the few operators that get their own logits for each query relation."""

import itertools
from collections import Counter

import numpy as np

from nsrules.graph.paths import Body, Paths
from nsrules.graph.queries import Queries
from nsrules.predictors.path_sampling import linking_bodies
from nsrules.training.training_data import TrainingData

_MANY_RELATIONS = 500
_MAX_LOGITS = 2**22  # in the whole table
_MIN_SIZE = 12  # relations in a vocabulary
_MAX_SIZE = 128
_MAX_PATH_LENGTH = 3
_PATHS_PER_QUERY = 2
_MAX_QUERIES_SCANNED = 2_000_000  # to find a sample for each relation


def choose_vocabulary(data: TrainingData, length: int, rank: int, widest: int | None) -> np.ndarray | None:
    """Return [Q, 2n] per query relation: itself, the operators of its most frequent paths, and their inverses.

    The paths lead from a query's source to its answer. A graph with few relations needs no vocabulary: return None.
    """
    graph = data.graph
    if len(graph.relations) <= _MANY_RELATIONS:
        return None
    logits_per_relation = 2 * len(data.asked) * rank * length
    size = int(np.clip(_MAX_LOGITS // logits_per_relation, _MIN_SIZE, _MAX_SIZE))
    rng = np.random.default_rng(0)
    queries = _sample_per_relation(data, size, rng).hiding(graph, every_link=data.hiding.every_link)

    body_counts: dict[int, Counter[Body]] = {asked: Counter() for asked in data.asked.tolist()}
    paths = Paths(min(length, _MAX_PATH_LENGTH), damping=0.5, no_return=True, widest=widest)
    for query, body in linking_bodies(graph, queries, paths, _PATHS_PER_QUERY, rng):
        body_counts[queries.relations[query]][body] += 1

    rows = [_choose_operators(asked, bodies, size, len(graph.relations)) for asked, bodies in body_counts.items()]
    vocabulary = np.array(rows, np.int64)
    return np.concatenate([vocabulary, graph.inverse(vocabulary)], axis=1)


def _sample_per_relation(data: TrainingData, count: int, rng: np.random.Generator) -> Queries:
    """Sample up to `count` training queries per query relation."""
    queries = data.queries[rng.permutation(len(data.queries))[:_MAX_QUERIES_SCANNED]]
    queries = queries[np.argsort(queries.relations, kind="stable")]
    first_of_relation = queries.relations.searchsorted(queries.relations)
    index_in_relation = np.arange(len(queries)) - first_of_relation
    return queries[index_in_relation < count]


def _choose_operators(asked: int, bodies: Counter[Body], size: int, relation_count: int) -> list[int]:
    """Return `size` operators of distinct relations, padded with arbitrary ones if `bodies` contain too few."""
    in_bodies = (operator for body, _ in bodies.most_common() for operator in body)
    by_relation: dict[int, int] = {}
    for operator in itertools.chain([asked], in_bodies, range(size)):
        by_relation.setdefault(operator % relation_count, operator)
    return list(by_relation.values())[:size]
