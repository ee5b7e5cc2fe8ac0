"""One relation's clauses, indexed so that a query meets only the few that can apply to it."""

from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF
from nsrules.kernels.runtime.compiling import helper, inlined
from nsrules.kernels.runtime.layout import KernelGraph, first_from, inverse

_NO_CONSTANT = -1  # the key of cyclic clauses, and of those that conclude a self-loop


class Index(NamedTuple):
    """Clauses under integer keys. Those of one key stand by falling confidence."""

    keys: np.ndarray  # ascending
    clauses: np.ndarray  # positions in the book


class Book(NamedTuple):
    """The M clauses of one relation in a graph's ids, by falling confidence.

    A book is applied many times and can be huge, so whoever makes it from a file must have called `check_rows`.
    """

    rows: np.ndarray  # [M, BODY + L]
    confidences: np.ndarray  # [M]
    by_head: Index  # every clause, under its head and its constant
    by_body: Index  # the clauses that conclude a constant, under their head and what the source needs to have


def indexed(graph: Graph, rows: np.ndarray, confidences: np.ndarray) -> Book:
    """Make the book of one relation's clauses, which come by falling confidence."""
    entity_count = len(graph.entities)
    heads, constants, ends, lengths = (rows[:, column].astype(np.int64) for column in (HEAD, CONSTANT, END, LENGTH))
    is_backwards = heads >= len(graph.relations)
    head_keys = np.where(constants >= 0, _head_key(is_backwards, constants), _NO_CONSTANT)

    first_steps = np.where(lengths > 0, rows[:, BODY], graph.stay).astype(np.int64)
    neighbours = np.where((lengths == 1) & (ends != SELF), ends, NONE)
    body_keys = _body_key(is_backwards, first_steps, neighbours, entity_count)
    with_constant = np.flatnonzero(constants >= 0)
    return Book(rows, confidences, _index(head_keys, np.arange(len(rows))), _index(body_keys, with_constant))


def bodiless_confidences(graph: Graph, book: Book, head: int, constants: np.ndarray) -> np.ndarray:
    """For each of the constants, return the confidence of the best clause head(V, constant) without a body, or 0."""
    key = _body_key(head >= len(graph.relations), graph.stay, NONE, len(graph.entities))
    first, last = book.by_body.keys.searchsorted([key, key + 1])
    clauses = book.by_body.clauses[first:last]
    by_entity = np.zeros(len(graph.entities))
    np.maximum.at(by_entity, book.rows[clauses, CONSTANT], book.confidences[clauses])
    return by_entity[constants]


def _index(keys: np.ndarray, clauses: np.ndarray) -> Index:
    in_order = clauses[np.argsort(keys[clauses], kind="stable")]
    return Index(keys[in_order], in_order.astype(np.int32))


@inlined
def _head_key(is_backwards: Any, constant: Any) -> Any:
    """Like `_body_key`, this takes numbers in a kernel and arrays outside."""
    return 2 * constant + is_backwards


@inlined
def _body_key(is_backwards: Any, first_step: Any, neighbour: Any, entity_count: int) -> Any:
    """The `first_step` of a clause without a body is 2R, and the `neighbour` is NONE where any will do."""
    return (2 * first_step + is_backwards) * (entity_count + 1) + neighbour + 1


@inlined
def _span(index: Index, key: int) -> tuple[int, int]:
    first = first_from(index.keys, 0, len(index.keys), key)
    return first, first_from(index.keys, first, len(index.keys), key + 1)


@inlined
def without_constant(book: Book) -> tuple[int, int]:
    """Return the range of `by_head` that holds the cyclic clauses, and those that conclude a self-loop."""
    return _span(book.by_head, _NO_CONSTANT)


@inlined
def concluding(graph: KernelGraph, book: Book, head: int, constant: int) -> tuple[int, int]:
    """Return the range of `by_head` that holds the clauses that conclude head(V, constant)."""
    return _span(book.by_head, _head_key(head >= graph.relation_count, constant))


@helper
def note_clauses(graph: KernelGraph, book: Book, source: int, asked: int, is_due: np.ndarray) -> None:
    """Set `is_due` [M] for every clause that might give an answer to asked(source, ?)."""
    first, last = without_constant(book)
    _note(book.by_head, first, last, is_due)
    first, last = concluding(graph, book, inverse(asked, graph.relation_count), source)
    _note(book.by_head, first, last, is_due)

    index = book.by_body
    is_backwards = asked >= graph.relation_count
    first, last = _span(index, _body_key(is_backwards, 2 * graph.relation_count, NONE, graph.entity_count))
    _note(index, first, last, is_due)
    for segment in range(graph.first_segments[source], graph.first_segments[source + 1]):
        any_neighbour = _body_key(is_backwards, graph.segment_operators[segment], NONE, graph.entity_count)
        place = first_from(index.keys, 0, len(index.keys), any_neighbour)
        last = first_from(index.keys, place, len(index.keys), any_neighbour + graph.entity_count + 1)
        place = _note_key(index, place, last, any_neighbour, is_due)
        for e in range(
            graph.segment_starts[segment], graph.segment_starts[segment + 1]
        ):  # targets ascend, as the keys do
            if place == last:
                break
            key = _body_key(is_backwards, graph.segment_operators[segment], graph.targets[e], graph.entity_count)
            place = _note_key(index, first_from(index.keys, place, last, key), last, key, is_due)


@inlined
def _note(index: Index, first: int, last: int, is_due: np.ndarray) -> None:
    for place in range(first, last):
        is_due[index.clauses[place]] = True


@inlined
def _note_key(index: Index, first: int, last: int, key: int, is_due: np.ndarray) -> int:
    """Note the clauses from the `first` on that have this key, and return the place after them."""
    place = first
    while place < last and index.keys[place] == key:
        is_due[index.clauses[place]] = True
        place += 1
    return place
