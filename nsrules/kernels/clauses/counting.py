"""Counting the facts that clauses predict, and those among them that the graph holds."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.grounding import Search, holds_at, list_ends, new_search
from nsrules.kernels.clauses.owners import Owners, owners_of
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph, position_of, segment_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, Query, unhindered
from nsrules.util.parallel import share_out

_WORK_PER_CLAUSE = 1000  # a guess at the edges that counting it visits
_BUDGETS_PER_SEARCH = 4  # one hub may take several budgets, but not all day


class Counts(NamedTuple):
    """The counts of M clauses, in distinct head facts. All are [M]."""

    predictions: np.ndarray
    correct: np.ndarray
    with_known_subject: np.ndarray  # predictions whose V has some fact of the head; counted only for PCA
    with_known_object: np.ndarray  # the same for their other argument
    tried: np.ndarray  # of the entities that the body can start from
    starts: np.ndarray  # all of those
    work: np.ndarray  # edges visited
    example_source: np.ndarray  # of a correct prediction
    example_target: np.ndarray

    @property
    def sampled(self) -> np.ndarray:
        """[M] whether the counts are those of a sample."""
        return self.tried < self.starts


_COUNTS = np.dtype([(name, "i8") for name in Counts._fields], align=True)


class _Options(NamedTuple):
    identity: bool
    pca: bool
    budget: int
    stated: KernelGraph  # holds the facts that make a prediction correct


def count_clauses(
    graph: Graph,
    rows: np.ndarray,
    identity: bool = True,
    budget: int = 2**60,
    pca: bool = False,
    heads: Graph | None = None,
) -> Counts:
    """Count the clauses [M, BODY + L], under object `identity` or without it.

    The counts are exact, unless a clause takes more than `budget` edges: then they are those of a sample. With `pca`,
    what the partial completeness assumption needs is counted too. A prediction is correct if `heads` holds it, which
    by default are the stated facts.
    """
    rows = np.ascontiguousarray(rows, np.int32)
    check_rows(rows, len(graph.entities), len(graph.relations), linked=True)
    layout = kernel_graph(graph)
    owners = owners_of(graph)
    options = _Options(bool(identity), bool(pca), int(budget), kernel_graph(heads or graph.stated))
    records = np.zeros(len(rows), _COUNTS)

    def on_a_thread(counter: np.ndarray) -> None:
        _count(counter, new_search(layout, rows), layout, owners, unhindered(graph), rows, options, records)

    share_out(on_a_thread, _WORK_PER_CLAUSE * len(rows))
    return Counts(*(records[name] for name in Counts._fields))


@kernel
def _count(
    counter: np.ndarray,
    search: Search,
    graph: KernelGraph,
    owners: Owners,
    query: Query,
    rows: np.ndarray,
    options: _Options,
    records: np.ndarray,
) -> None:
    meter = search.meter[0]
    while True:
        m = claim(counter)
        if m >= len(rows):
            break
        row = rows[m]
        counts = records[m]
        meter.visits = 0
        meter.limit = _BUDGETS_PER_SEARCH * options.budget
        if row[CONSTANT] != NONE and row[END] >= 0:
            _count_from_end(graph, query, row, options, search, counts)
        elif row[CONSTANT] >= 0 and row[LENGTH] <= 1 and row[END] == NONE and not options.pca:
            meter.limit = NO_LIMIT
            _count_near_constant(graph, owners, query, row, options, search, counts)
        else:
            _count_from_owners(graph, owners, query, row, options, search, counts)
        if meter.visits > meter.limit:  # a search gave up, so the counts are a sample's even if all starts were tried
            counts.starts = max(counts.starts, counts.tried + 1)
        counts.work = meter.visits


@inlined
def _first_operator(row: np.ndarray) -> int:
    """Return the operator whose owners V ranges over. For a clause without a body, that is its head."""
    return row[BODY] if row[LENGTH] > 0 else row[HEAD]


@helper
def _count_from_end(
    graph: KernelGraph, query: Query, row: np.ndarray, options: _Options, search: Search, counts: np.record
) -> None:
    """Count a clause whose body ends in an entity, by one search backwards from there."""
    size = list_ends(graph, query, row, signed(row[END]), True, options.identity, search)
    for i in range(size):
        v = search.found[i]
        target = v if row[CONSTANT] == SELF else row[CONSTANT]
        _tally(options.stated, row[HEAD], v, segment_edges(options.stated, v, row[HEAD]), target, options.pca, counts)
    counts.tried = 2  # of 2; a search that gives up adds a start, and so is taken to have found two thirds
    counts.starts = 2


@helper
def _count_from_owners(
    graph: KernelGraph,
    owners: Owners,
    query: Query,
    row: np.ndarray,
    options: _Options,
    search: Search,
    counts: np.record,
) -> None:
    """Count a clause by a search from each entity that its body can start from, until the budget is spent."""
    meter = search.meter[0]
    operator = _first_operator(row)
    starts = owners.entities[owners.firsts[operator] : owners.firsts[operator + 1]]
    counts.starts = len(starts)
    for start in starts:
        if meter.visits > options.budget:
            break
        counts.tried += 1
        v = signed(start)
        if row[CONSTANT] == NONE:
            size = list_ends(graph, query, row, v, False, options.identity, search)
        elif holds_at(graph, query, row, v, options.identity, False, search):
            search.found[0] = v if row[CONSTANT] == SELF else row[CONSTANT]
            size = 1
        else:
            size = 0
        if size == 0:
            continue
        stated = segment_edges(options.stated, v, row[HEAD])
        for i in range(size):
            _tally(options.stated, row[HEAD], v, stated, search.found[i], options.pca, counts)
        meter.visits += size


@inlined
def _tally(
    graph: KernelGraph, head: int, source: int, stated: tuple[int, int], target: int, pca: bool, counts: np.record
) -> None:
    """Count the prediction head(source, target). `stated` is the range of the source's edges of that head."""
    counts.predictions += 1
    first, last = stated
    if position_of(graph.targets, first, last, target) != NONE:
        if counts.correct == 0:
            counts.example_source = source
            counts.example_target = target
        counts.correct += 1
    if pca:
        if last > first:
            counts.with_known_subject += 1
        first_back, last_back = segment_edges(graph, target, inverse(head, graph.relation_count))
        if last_back > first_back:
            counts.with_known_object += 1


@helper
def _count_near_constant(
    graph: KernelGraph,
    owners: Owners,
    query: Query,
    row: np.ndarray,
    options: _Options,
    search: Search,
    counts: np.record,
) -> None:
    """Count a clause with a constant and either no body or one atom with a free variable.

    It fires for every owner of its first operator, but for the few that object identity rules out. Those, and the
    correct predictions, are all found among the neighbours of the constant.
    """
    identity = options.identity
    constant = signed(row[CONSTANT])
    operator = _first_operator(row)
    counts.tried = 1
    counts.starts = 1
    counts.predictions = owners.firsts[operator + 1] - owners.firsts[operator]
    if identity and row[LENGTH] > 0:
        counts.predictions -= owners.loop_counts[operator]  # their free variable would be V
        first, last = segment_edges(graph, constant, operator)
        has_only_a_loop = last - first == 1 and graph.targets[first] == constant
        if last > first and not has_only_a_loop:
            counts.predictions -= 1  # V would be the constant
        first, last = segment_edges(graph, constant, inverse(operator, graph.relation_count))
        for v in graph.targets[first:last]:
            if v != constant and not holds_at(graph, query, row, signed(v), identity, False, search):
                counts.predictions -= 1  # its free variable would be the constant

    first, last = segment_edges(options.stated, constant, inverse(row[HEAD], graph.relation_count))
    for v in options.stated.targets[first:last]:
        if holds_at(graph, query, row, signed(v), identity, False, search):
            counts.correct += 1
            counts.example_source = v
            counts.example_target = constant
