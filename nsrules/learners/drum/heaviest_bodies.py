"""Extracting the Horn bodies with the largest weights from the attention of DRUM or Neural-LP."""

from typing import NamedTuple

import numpy as np

from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.predictors.automaton import Automaton, BestFirst

_MAX_ENTITIES_FOLLOWED = 1024  # after each hop
_EXPANSIONS_PER_BODY = 20


class _SearchState(NamedTuple):
    """The state of the search after a prefix of a body."""

    states: np.ndarray  # [S] of the automaton
    entities: np.ndarray  # the entities reached before the prefix's last hop, which is followed only on expansion


def heaviest_bodies(automaton: Automaton, graph: Graph, sources: np.ndarray, count: int) -> dict[Body, float]:
    """Find the `count` bodies with the largest weights in `automaton`, by best-first search: there may be 10⁸ bodies.

    Attention on a relation that no path uses is never trained, so only bodies that have a path from `sources` are
    returned.
    """
    best_completion = automaton.best_completion()
    queue: BestFirst[_SearchState] = BestFirst()
    if len(sources):
        queue.add_beginning(np.inf, (), _SearchState(automaton.start, sources))

    found: dict[Body, float] = {}
    expansions = 0
    while queue and len(found) < count:
        weight, body, state = queue.pop()
        if state is None:
            found[body] = weight
            continue
        weight_if_complete = float(state.states @ automaton.finish)
        if weight_if_complete:
            queue.add_whole(weight_if_complete, body)
        if len(body) == automaton.length or expansions > _EXPANSIONS_PER_BODY * count:
            continue
        expansions += 1
        entities = _after_last_hop(graph, state.entities, body)
        operators = graph.operators_at(entities)
        next_states = automaton.advance(state.states, operators)
        bounds = next_states @ best_completion
        for i in np.argsort(-bounds, kind="stable")[: min(count, np.count_nonzero(bounds))]:
            queue.add_beginning(bounds[i], (*body, int(operators[i])), _SearchState(next_states[i], entities))
    return found


def _after_last_hop(graph: Graph, entities: np.ndarray, body: Body) -> np.ndarray:
    """Return a sample of the entities that the body's last operator reaches from `entities`."""
    if not body:
        return entities
    _, targets = graph.follow(entities, np.array(body[-1]))
    return fixed_sample(np.unique(targets), _MAX_ENTITIES_FOLLOWED)
