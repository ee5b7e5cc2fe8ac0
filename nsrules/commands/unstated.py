"""A small weighted sample that stands for all the pairs that a relation does not state.

Nearly all of those pairs score low, and the few that score high decide a fit. So each stage is importance sampling: it
favours what matters, and weights what it draws by the inverse of its chance (the Horvitz–Thompson estimator).
"""

from typing import NamedTuple

import numpy as np

from nsrules.commands.context import Context
from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_UNREACHED_LOOKED_AT = 200  # entities, which stand for all that no rule reaches
_PAIRS_A_QUERY = 32
_EVEN_SHARE = 0.25  # of a query's draws that ignore the scores


class Sample(NamedTuple):
    """Some of many items."""

    items: np.ndarray
    counts: np.ndarray  # how many items each stands for


class Pairs(NamedTuple):
    """P facts that the graph lacks."""

    facts: np.ndarray  # [P, 3]
    scores: np.ndarray  # [P] from the end that was asked for
    counts: np.ndarray  # [P] how many pairs each stands for


def draw(sizes: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """Draw at most `count` positions by systematic sampling, with probability proportional to `sizes`."""
    if len(sizes) <= count:
        return Sample(np.arange(len(sizes)), np.ones(len(sizes)))
    ends = sizes.cumsum()
    spacing = ends[-1] / count
    # An item is drawn if one of the evenly spaced points falls within it.
    points_passed = np.floor(ends / spacing + rng.random())
    is_drawn = points_passed > 0
    is_drawn[1:] = points_passed[1:] > points_passed[:-1]
    drawn = np.flatnonzero(is_drawn)
    return Sample(drawn, np.maximum(spacing / sizes[drawn], 1))


def _likely_sources(graph: Graph, operator: int, count: int, rng: np.random.Generator) -> Sample:
    """Sample all entities, but mostly those that have the operator's edges and those that resemble them."""
    entity_count = len(graph.entities)
    own_fans = np.flatnonzero(graph.fan_operators == operator)
    degrees = np.zeros(entity_count)
    degrees[graph.fan_sources[own_fans]] = graph.fan_sizes[own_fans]
    is_owner = degrees > 0

    # For each kind of edge, the share of its owners that have the operator too. An entity takes the mean over its own.
    owners = np.bincount(graph.fan_operators).clip(min=1)
    shares = np.bincount(graph.fan_operators, is_owner[graph.fan_sources]) / owners
    kinds_of_edge = np.diff(graph.first_fans).clip(min=1)
    resemblance = np.bincount(graph.fan_sources, shares[graph.fan_operators], entity_count) / kinds_of_edge

    sizes = np.full(entity_count, 0.2 / entity_count)
    for part in (np.sqrt(degrees), np.where(is_owner, 0, resemblance)):
        if part.any():
            sizes += 0.4 * part / part.sum()
    return draw(sizes, count, rng)


def _ask(context: Context, operator: int, query_count: int, rng: np.random.Generator) -> Pairs:
    """Ask a sample of entities, and keep a few of the candidates of each."""
    graph = context.graph
    sources = _likely_sources(graph, operator, query_count, rng)
    likely_answers = _likely_sources(graph, graph.inverse(operator), _UNREACHED_LOOKED_AT, rng)
    rows, entities, values, counts = [], [], [], []
    for row, reached in context.candidates(Queries.ask(sources.items, operator)):
        scores, places = reached.listing(likely_answers.items)
        stands_for = np.ones(len(scores.entities))
        stands_for[places] = likely_answers.counts
        stands_for[: len(reached.entities)] = 1
        open_places = np.flatnonzero(scores.values > -np.inf)
        drawn = _draw_high(context.predictor.logits(scores.values[open_places]), stands_for[open_places], rng)
        kept = open_places[drawn.items]
        rows.append(np.full(len(kept), row))
        entities.append(scores.entities[kept])
        values.append(scores.values[kept])
        counts.append(drawn.counts * stands_for[kept])
    row_of_pair = np.concatenate(rows)
    head, relation, tail = graph.as_fact(sources.items[row_of_pair], operator, np.concatenate(entities))
    facts = np.column_stack(np.broadcast_arrays(head, relation, tail))
    return Pairs(facts, np.concatenate(values), np.concatenate(counts) * sources.counts[row_of_pair])


def _draw_high(logits: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> Sample:
    """Draw a few of one query's candidates, mostly the high ones. Each candidate stands for `counts` entities."""
    high = counts * np.exp((logits - logits.max(initial=-np.inf)) / 2)
    sizes = _EVEN_SHARE * counts / counts.sum() + (1 - _EVEN_SHARE) * high / high.sum()
    return draw(sizes, _PAIRS_A_QUERY, rng)


def unstated_pairs(
    context: Context, operator: int, query_count: int, pair_count: int, fact_count: int, rng: np.random.Generator
) -> Pairs:
    """Ask `query_count` entities for the answers of an operator, and return at most `pair_count` of the pairs.

    `fact_count` is the number of the relation's stated facts. The sample is densest among the best so many pairs.
    """
    pairs = _ask(context, operator, query_count, rng)
    order = np.argsort(-pairs.scores, kind="stable")
    counts = pairs.counts[order]
    # Each doubling of a pair's rank among all pairs gets about as many draws.
    drawn = draw(counts / (counts.cumsum() + fact_count / 10), pair_count, rng)
    kept = order[drawn.items]
    return Pairs(pairs.facts[kept], pairs.scores[kept], pairs.counts[kept] * drawn.counts)
