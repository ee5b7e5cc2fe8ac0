"""One thread's working memory for walks. It outlives a call, and only the pages that walks reach are ever touched."""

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
    """Return the record of an unfolded edge: the rows that it starts and ends at, its column and its value."""
    return np.dtype([("start", "u4"), ("end", "u4"), ("column", "u4"), ("value", precision)], align=True)


class Listing(NamedTuple):
    """The entities that one query reaches, and what its operators are to it."""

    entities: np.ndarray  # the entity in each row
    rows: np.ndarray  # [N] each listed entity's row; UNSEEN between queries
    columns: np.ndarray  # [2R] each operator's column
    gains: np.ndarray  # [2R, 2] the factor on the values of a segment that loses an edge AT_SOURCE or AT_ANSWER; else 0


class Hops(NamedTuple):
    """The edges among one query's rows, and which of them each step takes."""

    edges: np.ndarray  # records of `edge_dtype`
    steps: np.ndarray  # [T] its first_edge, one past its last_edge, and how many rows are `staying` put beside them
    state_starts: np.ndarray  # [T + 2] where each state begins, the T + 1 states lying end to end


class KindScratch(NamedTuple):
    """The memory behind one query's `Kinds`."""

    of_group: np.ndarray  # [G] each group's kind; UNSEEN between queries
    of_row: np.ndarray
    groups: np.ndarray
    changes: np.ndarray


class Scratch(NamedTuple):
    listing: Listing
    hops: Hops
    kinds: KindScratch


class ScratchMemory:
    """Arrays that are large enough for any walk which lists each entity and each edge at most `copies` times."""

    def __init__(self, graph: KernelGraph, edge_count: int, copies: int) -> None:
        self.copies = copies
        entity_count = graph.entity_count
        operator_count = 2 * graph.relation_count
        row_count = copies * entity_count + 3  # the two ends have kinds of their own, and loops write one row ahead
        self._listing = Listing(
            entities=np.empty(row_count, np.uint32),
            rows=np.full(entity_count, UNSEEN),
            columns=np.empty(operator_count, np.uint32),
            gains=np.zeros((operator_count, 2)),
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

    def scratch(self, precision: np.dtype, length: int) -> Scratch:
        """Return the scratch for walks of one precision and length."""
        hops = Hops(self._edges[precision], np.empty(length, _STEP), np.empty(length + 2, np.int64))
        return Scratch(self._listing, hops, self._kinds)
