"""One thread's working memory for walks. It is reused across calls, and only the pages that walks need are touched."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nsrules.kernels.runtime.layout import KernelGraph

UNSEEN = np.uint32(2**32 - 1)
AT_SOURCE = 0
AT_ANSWER = 1

_STEP = np.dtype([("first_edge", "i8"), ("last_edge", "i8"), ("staying", "i8")], align=True)
_CHANGE = np.dtype([("kind", "u4"), ("column", "u4"), ("has", "f8"), ("log", "f8")], align=True)


def edge_dtype(precision: DTypeLike) -> np.dtype:
    """Return the record type of a subgraph's edge: its start row, end row, attention column and value."""
    return np.dtype([("start", "u4"), ("end", "u4"), ("column", "u4"), ("value", precision)], align=True)


class LocalIndex(NamedTuple):
    """The mapping from entities to rows, and from operators to columns, for one query."""

    entities: np.ndarray  # the entity in each row
    rows: np.ndarray  # [N] each entity's row, or UNSEEN; all UNSEEN between queries
    columns: np.ndarray  # [2R] each operator's column
    rescalings: np.ndarray  # [2R, 2] the `_rescaling` of a segment that loses an edge AT_SOURCE or AT_ANSWER; else 0


class Hops(NamedTuple):
    """The edges of one query's subgraph, and the range of them that each step uses."""

    edges: np.ndarray  # records of `edge_dtype`
    steps: (
        np.ndarray
    )  # [T] first_edge, last_edge (exclusive), and `staying`: the number of rows that *stay* carries over
    state_starts: np.ndarray  # [T + 2] the offset of each of the T + 1 concatenated states


class KindScratch(NamedTuple):
    """The buffers behind one query's `Kinds`."""

    of_group: np.ndarray  # [G] each group's kind; UNSEEN between queries
    of_row: np.ndarray
    groups: np.ndarray
    changes: np.ndarray


class WalkScratch(NamedTuple):
    local: LocalIndex
    hops: Hops
    kinds: KindScratch


class ScratchMemory:
    """Buffers large enough for any walk that includes each entity and each edge at most `copies` times."""

    def __init__(self, graph: KernelGraph, edge_count: int, copies: int) -> None:
        self.copies = copies
        entity_count = graph.entity_count
        operator_count = 2 * graph.relation_count
        row_count = copies * entity_count + 3  # source and answer have their own kinds; loops write one row ahead
        self._local = LocalIndex(
            entities=np.empty(row_count, np.uint32),
            rows=np.full(entity_count, UNSEEN),
            columns=np.empty(operator_count, np.uint32),
            rescalings=np.zeros((operator_count, 2)),
        )
        self._kinds = KindScratch(
            of_group=np.full(entity_count, UNSEEN),
            of_row=np.empty(row_count, np.uint32),
            groups=np.empty(row_count, np.uint32),
            changes=np.empty(2 * operator_count, _CHANGE),
        )
        double = np.empty(copies * (edge_count + entity_count + 1), edge_dtype(np.float64))
        single = np.frombuffer(double.data, edge_dtype(np.float32), len(double))  # in the same memory
        self._edges = {np.dtype(np.float64): double, np.dtype(np.float32): single}

    def scratch(self, precision: np.dtype, length: int) -> WalkScratch:
        """Return the scratch for walks of one precision and length."""
        hops = Hops(self._edges[precision], np.empty(length, _STEP), np.empty(length + 2, np.int64))
        return WalkScratch(self._local, hops, self._kinds)
