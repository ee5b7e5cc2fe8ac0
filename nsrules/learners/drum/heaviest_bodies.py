"""Reading Horn bodies off the attention of DRUM or Neural-LP."""

from typing import NamedTuple

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.predictors.automaton import Automaton
from nsrules.predictors.best_first import BestFirst

_ENTITIES_FOLLOWED = 1024  # after each hop
_EXPANSIONS_PER_BODY = 20


class _Walk(NamedTuple):
    """The state of the search after the beginning of a body."""

    states: np.ndarray  # [S] of the automaton
    entities: np.ndarray  # where its paths stand before its last hop, which is only taken if the body is extended


def heaviest_bodies(automaton: Automaton, graph: Graph, sources: np.ndarray, count: int) -> dict[Body, float]:
    """Find the `count` bodies that the `automaton` weighs most, by best-first search, since there may be 10⁸ bodies.

    Attention on a relation that no path offers is never trained, so only bodies that can be walked from the `sources`
    are read off.
    """
    best_completion = automaton.best_completion()
    queue: BestFirst[_Walk] = BestFirst()
    if len(sources):
        queue.add_beginning(np.inf, (), _Walk(automaton.start, sources))

    found: dict[Body, float] = {}
    expansions = 0
    while queue and len(found) < count:
        weight, body, walk = queue.pop()
        if walk is None:
            found[body] = weight
            continue
        weight_if_whole = float(walk.states @ automaton.finish)
        if weight_if_whole:
            queue.add_whole(weight_if_whole, body)
        if len(body) == automaton.length or expansions > _EXPANSIONS_PER_BODY * count:
            continue
        expansions += 1
        entities = _after_last_hop(graph, walk.entities, body)
        operators = graph.operators_at(entities)
        next_states = automaton.advance(walk.states, operators)
        bounds = next_states @ best_completion
        for i in np.argsort(-bounds, kind="stable")[: min(count, np.count_nonzero(bounds))]:
            queue.add_beginning(bounds[i], (*body, int(operators[i])), _Walk(next_states[i], entities))
    return found


def _after_last_hop(graph: Graph, entities: np.ndarray, body: Body) -> np.ndarray:
    """Return a sample of the entities that the body's last operator leads to from these."""
    if not body:
        return entities
    _, targets = graph.follow(entities, np.array(body[-1]))
    return sample_of(np.unique(targets), _ENTITIES_FOLLOWED)
