"""The frequency baseline, which ranks a query's candidates by how often each is an answer of the query's operator."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries


def _count_at_least(groups: np.ndarray, values: np.ndarray, asked: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return [2, B] how many of the `values` in the group asked[b] are at least bounds[i, b]. None is negative."""
    span = np.int64(max(values.max(initial=0), bounds.max(initial=0)) + 1)
    keys = np.sort(groups * span + values)
    return keys.searchsorted((asked + 1) * span) - keys.searchsorted(asked * span + bounds)


def frequency_ranks(
    graph: Graph, known: Graph, queries: Queries, allowed: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return [B] the numbers of candidates that are more frequent than each answer, and as frequent, including it.

    Frequencies are counted in `graph`. The candidates are the `allowed` entities, or all, less the query's other
    `known` answers. No query is scored: the time is that of sorting the graph's segments.
    """
    graph = graph.stated
    is_allowed = np.full(len(graph.entities), allowed is None)
    if allowed is not None:
        is_allowed[allowed] = True
    # An entity's frequency as an answer is the size of its segment of the inverse operator.
    inverses = graph.inverse(queries.relations)
    frequencies = graph.degrees(queries.answers, inverses)
    bounds = np.stack([frequencies + 1, frequencies])

    segments = is_allowed[graph.segment_sources]
    counts = _count_at_least(graph.segment_operators[segments], graph.segment_sizes[segments], inverses, bounds)
    counts[bounds == 0] = is_allowed.sum()  # an entity of frequency 0 has no segment

    # Queries that differ only in their answers share one list of known answers.
    keys = known.key(queries.sources, queries.relations, 0)
    _, firsts, lists = np.unique(keys, return_index=True, return_inverse=True)
    rows, answers = known.follow(queries.sources[firsts], queries.relations[firsts])
    rows, answers = rows[is_allowed[answers]], answers[is_allowed[answers]]
    counts -= _count_at_least(rows, graph.degrees(answers, inverses[firsts][rows]), lists, bounds)

    better, at_least = counts
    was_filtered = known.find_edges(queries.sources, queries.relations, queries.answers) >= 0
    return better, at_least - better + was_filtered
