"""Counting each clause's predictions, and how many of them are facts of the graph."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.domains import Domains, domains_of
from nsrules.kernels.clauses.grounding import GroundingScratch, holds_at, list_ends, new_scratch
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph, position_of, segment_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQuery, unrestricted_query
from nsrules.util.parallel import run_on_threads

_WORK_PER_CLAUSE = 1000  # estimated edge visits
_BUDGETS_PER_SEARCH = 4  # a single search from a hub may exceed the budget, up to this factor


class Counts(NamedTuple):
    """The counts of M clauses, in distinct predicted triples. All fields are [M]."""

    predictions: np.ndarray
    correct: np.ndarray
    with_known_subject: np.ndarray  # predictions whose V has a fact of the head relation; only counted for PCA
    with_known_object: np.ndarray  # likewise for the other argument
    with_known_ends: np.ndarray  # likewise for both arguments
    tried: np.ndarray  # start entities that were searched from
    starts: np.ndarray  # all entities that the body can start from
    work: np.ndarray  # edges visited
    example_source: np.ndarray  # of a correct prediction
    example_target: np.ndarray

    @property
    def sampled(self) -> np.ndarray:
        """[M] whether the counts cover only a sample of the start entities."""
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
    """Count the clauses [M, BODY + L], with or without object `identity`.

    The counts are exact unless a clause visits more than `budget` edges, in which case they cover a sample of its start
    entities. `pca` adds the counts of known subjects and objects, as the partial completeness assumption needs. A
    prediction is correct if the graph `heads` holds it; the default is the stated facts.
    """
    rows = np.ascontiguousarray(rows, np.int32)
    check_rows(rows, len(graph.entities), len(graph.relations), linked=True)
    layout = kernel_graph(graph)
    domains = domains_of(graph)
    options = _Options(bool(identity), bool(pca), int(budget), kernel_graph(heads or graph.stated))
    records = np.zeros(len(rows), _COUNTS)

    def on_a_thread(counter: np.ndarray) -> None:
        _count(counter, new_scratch(layout, rows), layout, domains, unrestricted_query(graph), rows, options, records)

    run_on_threads(on_a_thread, _WORK_PER_CLAUSE * len(rows))
    return Counts(*(records[name] for name in Counts._fields))


@kernel
def _count(
    counter: np.ndarray,
    search: GroundingScratch,
    graph: KernelGraph,
    domains: Domains,
    query: KernelQuery,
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
            _count_near_constant(graph, domains, query, row, options, search, counts)
        else:
            _count_from_domain(graph, domains, query, row, options, search, counts)
        if meter.visits > meter.limit:  # a search was cut off, so mark the counts as sampled
            counts.starts = max(counts.starts, counts.tried + 1)
        counts.work = meter.visits


@inlined
def _first_operator(row: np.ndarray) -> int:
    """Return the operator whose sources V ranges over: the first of the body, or the head if the body is empty."""
    return row[BODY] if row[LENGTH] > 0 else row[HEAD]


@helper
def _count_from_end(
    graph: KernelGraph,
    query: KernelQuery,
    row: np.ndarray,
    options: _Options,
    search: GroundingScratch,
    counts: np.record,
) -> None:
    """Count a clause whose body ends in an entity, by one search backwards from there."""
    size = list_ends(graph, query, row, signed(row[END]), True, options.identity, search)
    for i in range(size):
        v = search.found[i]
        target = v if row[CONSTANT] == SELF else row[CONSTANT]
        _count_prediction(
            options.stated, row[HEAD], v, segment_edges(options.stated, v, row[HEAD]), target, options.pca, counts
        )
    counts.tried = 2  # a search that is cut off raises `starts` to 3, so its counts are scaled up by 3/2
    counts.starts = 2


@helper
def _count_from_domain(
    graph: KernelGraph,
    domains: Domains,
    query: KernelQuery,
    row: np.ndarray,
    options: _Options,
    search: GroundingScratch,
    counts: np.record,
) -> None:
    """Count a clause by a search from each entity that its body can start from, until the budget is spent."""
    meter = search.meter[0]
    operator = _first_operator(row)
    starts = domains.entities[domains.firsts[operator] : domains.firsts[operator + 1]]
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
            _count_prediction(options.stated, row[HEAD], v, stated, search.found[i], options.pca, counts)
        meter.visits += size


@inlined
def _count_prediction(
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
            if last > first:
                counts.with_known_ends += 1


@helper
def _count_near_constant(
    graph: KernelGraph,
    domains: Domains,
    query: KernelQuery,
    row: np.ndarray,
    options: _Options,
    search: GroundingScratch,
    counts: np.record,
) -> None:
    """Count a clause with a constant whose body is empty or is one atom with a free variable.

    Such a clause fires for every source of its first operator, except the few that object identity excludes. Those
    exceptions and the correct predictions are all neighbours of the constant, so only its edges are visited.
    """
    identity = options.identity
    constant = signed(row[CONSTANT])
    operator = _first_operator(row)
    counts.tried = 1
    counts.starts = 1
    counts.predictions = domains.firsts[operator + 1] - domains.firsts[operator]
    if identity and row[LENGTH] > 0:
        counts.predictions -= domains.loop_counts[operator]  # their free variable would be V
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
