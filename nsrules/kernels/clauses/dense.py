"""Listing the ends of a cyclic body under object identity, in a small and dense graph.

There the search of `grounding` meets the same few entities along thousands of paths. This one takes the last step for
all targets at once, with bitsets, and looks only for the candidates whose place is not settled yet.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.grounding import Search, operator_at
from nsrules.kernels.clauses.rows import LENGTH
from nsrules.kernels.runtime.compiling import ONE, helper, inlined, signed, unsigned
from nsrules.kernels.runtime.layout import KernelGraph, segment_edges
from nsrules.kernels.runtime.walkable import Query, may_walk

_BITS = 64  # in a word
_MOST_WORDS_PER_EDGE = (
    4  # of a segment of the mean size; beyond this, its edges are walked sooner than its bitset is read
)
_LARGEST_TABLE = 2**22  # words
_UNFINISHED = 0  # a mark that no search has


class Tables(NamedTuple):
    """Sets of entities, in W words each. Both tables have no rows if the graph is too large or sparse to gain."""

    segments: np.ndarray  # [N × 2R, W] the targets of each (entity, operator), but for a self-loop
    targets: np.ndarray  # [2R, W] those of each operator, from any entity


class Bitsets(NamedTuple):
    """The shared tables, and one thread's scratch. Each of the other three is [W]."""

    tables: Tables
    open: np.ndarray  # the candidates whose score or place a further rule can still change
    wanted: np.ndarray  # the open candidates that the body might reach, and has not reached yet
    path: np.ndarray  # the entities that the search has passed


def tables_of(graph: Graph) -> Tables:
    """Return a graph's tables of bitsets."""
    return graph.derived("bitsets", lambda: _tabulate(graph))


def _tabulate(graph: Graph) -> Tables:
    entity_count = len(graph.entities)
    words = math.ceil(entity_count / _BITS)
    is_dense = words * len(graph.segment_sources) <= _MOST_WORDS_PER_EDGE * len(graph.targets)
    if not is_dense or entity_count * graph.stay * words > _LARGEST_TABLE:
        no_rows = np.zeros((0, words), np.uint64)
        return Tables(no_rows, no_rows)

    sources = np.repeat(np.arange(entity_count), np.diff(graph.starts))
    is_kept = sources != graph.targets
    word, bit = np.divmod(graph.targets[is_kept], _BITS)
    segments = np.zeros((entity_count, graph.stay, words), np.uint64)
    np.bitwise_or.at(segments, (sources[is_kept], graph.operators[is_kept], word), ONE << bit.astype(np.uint64))
    return Tables(segments.reshape(-1, words), np.bitwise_or.reduce(segments, axis=0))


def new_bitsets(tables: Tables) -> Bitsets:
    """Add one thread's scratch to the `tables`."""
    words = tables.segments.shape[1]
    return Bitsets(tables, np.zeros(words, np.uint64), np.zeros(words, np.uint64), np.zeros(words, np.uint64))


@inlined
def open_all(bitsets: Bitsets, query: Query) -> None:
    """Begin a query. Under object identity, its source is the one entity that no cyclic body reaches."""
    if len(bitsets.tables.segments) == 0:  # nothing would read them
        return
    for word in range(len(bitsets.open)):
        bitsets.open[word] = ~unsigned(0)
    settle(bitsets, query.source)


@inlined
def close_all(bitsets: Bitsets) -> None:
    """Look for no candidate, until some are opened again."""
    for word in range(len(bitsets.open)):
        bitsets.open[word] = 0


@inlined
def reopen(bitsets: Bitsets, query: Query, candidate: int) -> None:
    """Look for a candidate again, unless it is the source."""
    if candidate != query.source:
        bitsets.open[_word(candidate)] |= _bit(candidate)


@inlined
def suits_bitsets(bitsets: Bitsets, row: np.ndarray, identity: bool) -> bool:
    """Tell whether `list_ends_densely` can take a cyclic clause."""
    return identity and row[LENGTH] > 1 and len(bitsets.tables.segments) > 0


@inlined
def settle(bitsets: Bitsets, candidate: int) -> None:
    """Note that no further rule matters to a candidate, so that no search need look for it."""
    bitsets.open[_word(candidate)] &= ~_bit(candidate)


@inlined
def _word(entity: int) -> int:
    return unsigned(entity) // unsigned(_BITS)


@inlined
def _bit(entity: int) -> int:
    return ONE << (unsigned(entity) % unsigned(_BITS))


@inlined
def _want_targets(bitsets: Bitsets, operator: int) -> None:
    for word in range(len(bitsets.wanted)):
        bitsets.wanted[word] = bitsets.open[word] & bitsets.tables.targets[operator, word]
        bitsets.path[word] = 0


@inlined
def _wants_any(bitsets: Bitsets) -> bool:
    union = unsigned(0)
    for word in range(len(bitsets.wanted)):
        union |= bitsets.wanted[word]
    return union != unsigned(0)


@inlined
def _take_last_step(bitsets: Bitsets, segment: int) -> bool:
    """Reach a segment's targets, but for those on the path. Tell whether none of its targets is still wanted."""
    barred = unsigned(0)
    for word in range(unsigned(len(bitsets.wanted))):
        targets = bitsets.tables.segments[unsigned(segment), word]
        bitsets.wanted[word] &= ~targets | bitsets.path[word]
        barred |= targets & bitsets.wanted[word]
    return barred == unsigned(0)


@inlined
def _list_reached(bitsets: Bitsets, operator: int, entities: np.ndarray) -> int:
    """Put those that were wanted at first, and are no longer, into `entities`. Return their number."""
    size = 0
    for word in range(len(bitsets.wanted)):
        bits = bitsets.open[word] & bitsets.tables.targets[operator, word] & ~bitsets.wanted[word]
        entity = word * _BITS
        while bits:
            if bits & ONE:
                entities[size] = entity
                size += 1
            bits >>= ONE
            entity += 1
    return size


@inlined
def _enter(graph: KernelGraph, frame: np.record, entity: int, bitsets: Bitsets) -> None:
    """Put an entity on the path, with all the edges of its frame's operator still to be tried."""
    first, last = segment_edges(graph, entity, frame.operator)
    frame.entity = entity
    frame.next_edge = first
    frame.last_edge = last
    bitsets.path[_word(entity)] |= _bit(entity)


@helper
def list_ends_densely(
    graph: KernelGraph, query: Query, row: np.ndarray, backwards: bool, bitsets: Bitsets, search: Search
) -> int:
    """Put the open candidates that a body reaches from the source into `search.found`, and return their number.

    The body is cyclic, and has two or more named steps. An entity is *finished* at a depth if nothing beyond it is
    still wanted. It is marked so on arrival, and loses the mark if the path itself bars something beyond it.
    """
    frames = search.frames
    marks = search.marks
    search.meter[0].searches += 1
    finished = search.meter[0].searches
    last_depth = signed(row[LENGTH]) - 1  # from which the last step is taken
    for depth in range(last_depth + 1):
        frames[depth].operator = operator_at(graph, row, depth, backwards)
    last_operator = frames[last_depth].operator

    _want_targets(bitsets, last_operator)
    _enter(graph, frames[0], query.source, bitsets)
    depth = 0
    while depth >= 0 and _wants_any(bitsets):
        frame = frames[depth]
        here = frame.entity
        deeper = signed(NONE)
        e = frame.next_edge
        while e < frame.last_edge and deeper == NONE:
            t = signed(graph.targets[unsigned(e)])
            e += 1
            if marks[unsigned(depth + 1), unsigned(t)] == finished or t == query.source or t == here:
                continue
            # A hidden edge touches the source, to which no path returns. So only a first step can be hidden.
            if depth == 0 and not may_walk(query, here, frame.operator, t):
                continue
            if bitsets.path[_word(t)] & _bit(t):
                marks[depth, here] = _UNFINISHED
            elif depth + 1 < last_depth:
                deeper = t
            elif _take_last_step(bitsets, t * 2 * graph.relation_count + last_operator):
                marks[unsigned(last_depth), unsigned(t)] = finished
            else:
                marks[depth, here] = _UNFINISHED
        frame.next_edge = e

        if deeper != NONE:
            depth += 1
            marks[depth, deeper] = finished
            _enter(graph, frames[depth], deeper, bitsets)
        else:
            bitsets.path[_word(here)] &= ~_bit(here)
            if depth > 0 and marks[depth, here] != finished:
                marks[depth - 1, frames[depth - 1].entity] = _UNFINISHED
            depth -= 1
    return _list_reached(bitsets, last_operator, search.found)
