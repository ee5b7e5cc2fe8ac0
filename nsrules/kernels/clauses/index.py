"""An index of one relation's clauses, so that a query visits only those that can apply to it."""

from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF
from nsrules.kernels.runtime.compiling import helper, inlined
from nsrules.kernels.runtime.layout import KernelGraph, inverse, lower_bound

_NO_CONSTANT = -1  # the key of cyclic clauses, and of those that conclude a self-loop


class SortedKeys(NamedTuple):
    """A sorted map from integer keys to clauses. Clauses with the same key are in order of descending confidence."""

    keys: np.ndarray  # ascending
    clauses: np.ndarray  # indexes into `ClauseIndex.rows`


class ClauseIndex(NamedTuple):
    """The M clauses of one relation, in a graph's ids and in order of descending confidence.

    The rows are not validated here, since they are applied many times and can be huge. Code that loads them from a file
    must call `check_rows`.
    """

    rows: np.ndarray  # [M, BODY + L]
    confidences: np.ndarray  # [M]
    by_head: SortedKeys  # every clause, keyed by its head and constant
    by_body: SortedKeys  # the clauses with a constant, keyed by their head and the edge that the source needs


def index_clauses(graph: Graph, rows: np.ndarray, confidences: np.ndarray) -> ClauseIndex:
    """Index one relation's clauses, which must be sorted by descending confidence."""
    entity_count = len(graph.entities)
    heads, constants, ends, lengths = (rows[:, column].astype(np.int64) for column in (HEAD, CONSTANT, END, LENGTH))
    is_backwards = heads >= len(graph.relations)
    head_keys = np.where(constants >= 0, _head_key(is_backwards, constants), _NO_CONSTANT)

    first_steps = np.where(lengths > 0, rows[:, BODY], graph.stay).astype(np.int64)
    neighbours = np.where((lengths == 1) & (ends != SELF), ends, NONE)
    body_keys = _body_key(is_backwards, first_steps, neighbours, entity_count)
    with_constant = np.flatnonzero(constants >= 0)
    return ClauseIndex(
        rows, confidences, _sorted_keys(head_keys, np.arange(len(rows))), _sorted_keys(body_keys, with_constant)
    )


def bodiless_confidences(graph: Graph, indexed: ClauseIndex, head: int, constants: np.ndarray) -> np.ndarray:
    """For each constant, return the highest confidence of a clause head(V, constant) with an empty body, or 0."""
    key = _body_key(head >= len(graph.relations), graph.stay, NONE, len(graph.entities))
    first, last = indexed.by_body.keys.searchsorted([key, key + 1])
    clauses = indexed.by_body.clauses[first:last]
    by_entity = np.zeros(len(graph.entities))
    np.maximum.at(by_entity, indexed.rows[clauses, CONSTANT], indexed.confidences[clauses])
    return by_entity[constants]


def _sorted_keys(keys: np.ndarray, clauses: np.ndarray) -> SortedKeys:
    in_order = clauses[np.argsort(keys[clauses], kind="stable")]
    return SortedKeys(keys[in_order], in_order.astype(np.int32))


@inlined
def _head_key(is_backwards: Any, constant: Any) -> Any:
    """Return the key in `by_head`. Like `_body_key`, this takes scalars in a kernel and arrays outside one."""
    return 2 * constant + is_backwards


@inlined
def _body_key(is_backwards: Any, first_step: Any, neighbour: Any, entity_count: int) -> Any:
    """Return the key in `by_body`. `first_step` is 2R for an empty body, and `neighbour` is NONE for a variable."""
    return (2 * first_step + is_backwards) * (entity_count + 1) + neighbour + 1


@inlined
def _span(index: SortedKeys, key: int) -> tuple[int, int]:
    first = lower_bound(index.keys, 0, len(index.keys), key)
    return first, lower_bound(index.keys, first, len(index.keys), key + 1)


@inlined
def without_constant(indexed: ClauseIndex) -> tuple[int, int]:
    """Return the range of `by_head` that holds the cyclic clauses, and those that conclude a self-loop."""
    return _span(indexed.by_head, _NO_CONSTANT)


@inlined
def concluding(graph: KernelGraph, indexed: ClauseIndex, head: int, constant: int) -> tuple[int, int]:
    """Return the range of `by_head` that holds the clauses that conclude head(V, constant)."""
    return _span(indexed.by_head, _head_key(head >= graph.relation_count, constant))


@helper
def flag_clauses(graph: KernelGraph, indexed: ClauseIndex, source: int, asked: int, may_apply: np.ndarray) -> None:
    """Set `may_apply` [M] for every clause that might answer the query asked(source, ?)."""
    first, last = without_constant(indexed)
    _flag_range(indexed.by_head, first, last, may_apply)
    first, last = concluding(graph, indexed, inverse(asked, graph.relation_count), source)
    _flag_range(indexed.by_head, first, last, may_apply)

    index = indexed.by_body
    is_backwards = asked >= graph.relation_count
    first, last = _span(index, _body_key(is_backwards, 2 * graph.relation_count, NONE, graph.entity_count))
    _flag_range(index, first, last, may_apply)
    for segment in range(graph.first_segments[source], graph.first_segments[source + 1]):
        any_neighbour = _body_key(is_backwards, graph.segment_operators[segment], NONE, graph.entity_count)
        position = lower_bound(index.keys, 0, len(index.keys), any_neighbour)
        last = lower_bound(index.keys, position, len(index.keys), any_neighbour + graph.entity_count + 1)
        position = _flag_key(index, position, last, any_neighbour, may_apply)
        # The targets and the keys both ascend, so one pass merges them.
        for e in range(graph.segment_starts[segment], graph.segment_starts[segment + 1]):
            if position == last:
                break
            key = _body_key(is_backwards, graph.segment_operators[segment], graph.targets[e], graph.entity_count)
            position = _flag_key(index, lower_bound(index.keys, position, last, key), last, key, may_apply)


@inlined
def _flag_range(index: SortedKeys, first: int, last: int, may_apply: np.ndarray) -> None:
    for position in range(first, last):
        may_apply[index.clauses[position]] = True


@inlined
def _flag_key(index: SortedKeys, first: int, last: int, key: int, may_apply: np.ndarray) -> int:
    """Flag the clauses from `first` on that have this key, and return the position after them."""
    position = first
    while position < last and index.keys[position] == key:
        may_apply[index.clauses[position]] = True
        position += 1
    return position
