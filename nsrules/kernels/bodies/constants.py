"""Adding the weights of rules with constants to the evidence of a query.

Such a rule tests one end of a fact, and names the other. With P distinct tests, the summed weights of all pairs are the
product of two sparse matrices, [N, P] from sources to tests and [P, N] from tests to candidates. One factor marks the
entities that pass a test, and the other holds the weights of the test's rules at the entities that they name.
"""

from typing import NamedTuple

import numpy as np

from nsrules.kernels.bodies.lane_walk import Accumulator, mark
from nsrules.kernels.runtime.compiling import helper, signed
from nsrules.kernels.runtime.layout import lower_bound
from nsrules.kernels.runtime.walkable import KernelQuery, may_walk


class Entries(NamedTuple):
    """A sparse matrix in coordinate format, sorted by row."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class ConstantTables(NamedTuple):
    """A relation's rules with constants, for B queries that ask for the same end of its facts."""

    from_sources: Entries  # [N, P]
    to_candidates: Entries  # [P, N]
    is_of_source: np.ndarray  # [P] whether a test is about the source, and not the candidate
    steps: np.ndarray  # [P] the operator and the target of the edge that a test requires, or NONE
    targets: np.ndarray
    at_answers: np.ndarray  # [B] sums to use at the queries' answers in place of the product; empty for none


_NO_IDS = np.empty(0, np.int64)
_NO_ENTRIES = Entries(_NO_IDS, _NO_IDS, np.empty(0))
NO_CONSTANTS = ConstantTables(_NO_ENTRIES, _NO_ENTRIES, np.empty(0, bool), _NO_IDS, _NO_IDS, np.empty(0))


@helper
def _row_span(entries: Entries, row: int) -> tuple[int, int]:
    first = lower_bound(entries.rows, signed(0), len(entries.rows), row)
    return first, lower_bound(entries.rows, first, len(entries.rows), row + 1)


@helper
def add_constants(tables: ConstantTables, b: int, query: KernelQuery, lane: int, evidence: Accumulator) -> None:
    """Add the weights of the rules that fire for query b to its `lane` of the evidence."""
    overrides_answer = len(tables.at_answers) > 0
    if overrides_answer:
        evidence.rows[query.answer, lane] += tables.at_answers[b]
        mark(evidence, query.answer)
    first, last = _row_span(tables.from_sources, query.source)
    for i in range(first, last):
        test = tables.from_sources.columns[i]
        first_candidate, last_candidate = _row_span(tables.to_candidates, test)
        for j in range(first_candidate, last_candidate):
            candidate = tables.to_candidates.columns[j]
            tested = query.source if tables.is_of_source[test] else candidate
            is_visible = may_walk(query, tested, tables.steps[test], tables.targets[test])
            if is_visible and not (overrides_answer and candidate == query.answer):
                evidence.rows[candidate, lane] += tables.from_sources.values[i] * tables.to_candidates.values[j]
                mark(evidence, candidate)
