"""Finding the facts that break a regularity of the graph, and saying which one.

A regularity is counted on the stated facts of one relation, and it counts only if they nearly always obey it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of, step_sources
from nsrules.predictors.context import Context, facts_asked, queries_for
from nsrules.predictors.reasons import Fact
from nsrules.probability.calibration import Calibration
from nsrules.probability.domain_range import is_outside_domain

_MIN_OBEYING = 0.95  # the share of cases that makes a regularity
_MIN_CASES = 20  # with fewer, no regularity is claimed
_STRICTLY_ONE_ANSWER = 0.99  # from this share, any more probable stated answer contradicts a fact
_COMPETITOR_FACTOR = 100  # by which a competing answer's odds must exceed the fact's
_BEYOND_ROUNDING = 1.01  # the least such factor, since a fact is scored again among its own competitors
_ENDS = ("head", "tail")


class Competitor(NamedTuple):
    """A competing answer to a fact: a triple with the same relation and another head or tail."""

    fact: Fact
    share: float | None  # its softmax probability among the query's candidates; None if it is in the graph


class Breach(NamedTuple):
    """A regularity that a fact breaks."""

    reason: str
    competitor: Competitor | None = None


class Suspects(NamedTuple):
    """F facts of one relation that are not supported, and are less likely than not."""

    relation: int
    facts: np.ndarray  # [F, 3]
    log_odds: np.ndarray  # [F]
    evidence: np.ndarray  # [F]


Breaches = Iterator[tuple[int, Breach]]  # each with the position of its fact among the suspects


def find_breaches(context: Context, calibration: Calibration, suspects: Suspects) -> Breaches:
    """Yield the regularities that the suspects break, the plainest first. A fact may break several."""
    yield from _self_loops(context, suspects)
    for asks_head in (False, True):
        yield from _wrong_types(context.stated, suspects, asks_head)
    for asks_head in (False, True):
        yield from _second_answers(context, calibration, suspects, asks_head)
    yield from _exceptions(context.stated, suspects)


def _is_regular(obeying: int, cases: int) -> bool:
    return cases >= _MIN_CASES and obeying >= _MIN_OBEYING * cases


def _percent(obeying: int, cases: int) -> str:
    """Round down, so that 100% means all."""
    return f"{100 * obeying // cases}%"


def _quoted(graph: Graph, relation: int) -> str:
    return f'"{graph.relations.shown(relation)}"'


def _self_loops(context: Context, suspects: Suspects) -> Breaches:
    name = _quoted(context.graph, suspects.relation)
    for row in np.flatnonzero(context.is_impossible(suspects.facts)).tolist():
        yield row, Breach(f"no {name} fact links an entity to itself")


def _wrong_types(graph: Graph, suspects: Suspects, asks_head: bool) -> Breaches:
    """Yield the facts whose head, or tail, has no other fact in that place, and is unlike the entities that have."""
    operator = suspects.relation if asks_head else graph.inverse(suspects.relation)
    entities = suspects.facts[:, 0 if asks_head else 2]
    rows = np.flatnonzero(graph.degrees(entities, np.array(operator)) == graph.holds(suspects.facts))
    rows = rows[is_outside_domain(graph, operator, entities[rows])]
    if not len(rows):
        return
    sources, degrees = step_sources(graph, operator)
    cases = int(degrees.sum())
    obeying = cases - int(is_outside_domain(graph, operator, sources[degrees == 1]).sum())
    if not _is_regular(obeying, cases):
        return
    rule = f"{_percent(obeying, cases)} of {_quoted(graph, suspects.relation)} facts"
    for row in rows.tolist():
        usual = _usual_place(graph, entities[row], besides=operator)
        yield row, Breach(f"{usual}; {rule} have another type of {_ENDS[not asks_head]}")


def _usual_place(graph: Graph, entity: int, besides: int) -> str:
    """Say which end of which relation the entity usually is, `besides` one operator."""
    operators = graph.operators[graph.starts[entity] : graph.starts[entity + 1]]
    others, counts = np.unique(operators[operators != besides], return_counts=True)
    end, relation = divmod(others[counts.argmax()], len(graph.relations))
    how_often = "only" if len(others) == 1 else "most often"
    return f"{graph.entities.shown(entity)} is otherwise {how_often} a {_ENDS[end]} of {_quoted(graph, relation)}"


def _second_answers(context: Context, calibration: Calibration, suspects: Suspects, asks_head: bool) -> Breaches:
    """Where a query nearly always has one answer, yield the facts whose query has a more probable one."""
    graph = context.stated
    queries = queries_for(graph, suspects.facts, asks_head)
    _, degrees = step_sources(graph, queries.relations[0])
    obeying = int(np.sum(degrees == 1))
    if not _is_regular(obeying, len(degrees)):
        return
    name = _quoted(graph, suspects.relation)
    rule = f"{_percent(obeying, len(degrees))} of the {_ENDS[asks_head]}s of {name} have one {_ENDS[not asks_head]}"

    def describe(competitor: Competitor) -> str:
        answer = graph.entities.shown(competitor.fact[0 if asks_head else 2])
        if competitor.share is None:
            return f"{rule}, and this is a second, beside the more probable {answer}"
        return f"{rule}, and the rules predict {answer}"

    has_another = graph.degrees(queries.sources, queries.relations) > graph.holds(suspects.facts)
    # Where a few per cent have a second answer, as with religions, most of those are true.
    factor_if_stated = _BEYOND_ROUNDING if obeying >= _STRICTLY_ONE_ANSWER * len(degrees) else _COMPETITOR_FACTOR
    searches = [(has_another, _best_stated, factor_if_stated)]
    if calibration.fit(suspects.relation).typical > 0:  # a prediction counts only where the rules predict most facts
        searches.append((~has_another, _best_predicted, _COMPETITOR_FACTOR))
    for is_chosen, find_best, factor in searches:
        rows = np.flatnonzero(is_chosen)
        competitors, log_odds = find_best(context, calibration, queries[rows])
        for i in np.flatnonzero(log_odds > suspects.log_odds[rows] + math.log(factor)):
            yield int(rows[i]), Breach(describe(competitors[i]), competitors[i])


def _best_stated(context: Context, calibration: Calibration, queries: Queries) -> tuple[list[Competitor], np.ndarray]:
    """Return each query's most probable stated fact, and [B] its log-odds. The queries share one operator."""
    graph = context.stated
    sources, firsts, places = np.unique(queries.sources, return_index=True, return_inverse=True)
    operators = queries.relations[firsts]
    owners, answers = graph.follow(sources, operators)
    facts = facts_asked(graph, Queries.ask(sources[owners], operators[owners], answers))
    log_odds = calibration.log_odds(context, facts)
    best = np.lexsort([-log_odds, owners])[owners.searchsorted(places)]
    return [Competitor(fact, None) for fact in facts[best].tolist()], log_odds[best]


def _best_predicted(
    context: Context, calibration: Calibration, queries: Queries
) -> tuple[list[Competitor], np.ndarray]:
    """Return each query's best other answer, and [B] its log-odds, or −∞ unless rules make it more likely than not."""
    ranked = context.rank_answers(queries)
    has_evidence = ranked.rival_evidence > 0
    facts = facts_asked(context.graph, Queries.ask(queries.sources, queries.relations, ranked.rival))
    # As in the fit's sample of wrong answers, the query's own fact is hidden, and one score serves for both ends.
    scores = np.column_stack([np.where(has_evidence, ranked.rival_score, 0)] * 2)
    is_hidden = context.stated.holds(facts_asked(context.graph, queries))
    is_source = (queries.relations >= len(context.graph.relations))[:, None] == [False, True]
    log_odds = calibration.log_odds_of_scores(context, facts, scores, hidden=is_hidden[:, None] & is_source)
    competitors = list(map(Competitor, facts.tolist(), np.exp(ranked.rival_log_share).tolist()))
    return competitors, np.where(has_evidence & (log_odds > 0), log_odds, -np.inf)


def _exceptions(graph: Graph, suspects: Suspects) -> Breaches:
    """Yield the facts that the rules count against, and whose ends have a link that those of no other fact have."""
    rows = np.flatnonzero(suspects.evidence < 0)
    stated = facts_of(graph, suspects.relation)
    if not len(rows) or len(stated) < _MIN_CASES:
        return
    shared = np.bincount(graph.links(stated[:, 0], stated[:, 2])[1], minlength=graph.stay)  # [2R] facts with each link
    places, operators = graph.links(suspects.facts[rows, 0], suspects.facts[rows, 2])
    is_alone = shared[operators] == graph.holds(suspects.facts[rows[places]])
    for row, operator in zip(rows[places[is_alone]].tolist(), operators[is_alone].tolist(), strict=True):
        head, _, tail = suspects.facts[row].tolist()
        link = graph.as_fact(head, operator, tail)
        if len(facts_of(graph, link[1])) >= _MIN_CASES:
            rule = f"no other {_quoted(graph, suspects.relation)} fact has such a link"
            yield row, Breach(f"the graph also states {graph.shown(link)}; {rule}")
