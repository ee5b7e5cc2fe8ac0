"""Unstated pairs that a fit of probabilities is likely to be too sure of, since its small sample may have missed them.

Each function returns facts [P, 3], and how many pairs each stands for.
"""

import numpy as np

from nsrules.commands.context import Context, facts_asked
from nsrules.commands.unstated import draw
from nsrules.graph.queries import Queries

_FACTS_ASKED = 6
_RIVALS_A_QUERY = 6
_ENTITIES_AN_END = 12


def best_rivals(
    context: Context, stated: np.ndarray, scores: np.ndarray, count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Ask both ends of the `stated` facts with the highest `scores`, each of which stands for `count`, for others."""
    best = stated[np.argsort(-scores, kind="stable")[:_FACTS_ASKED]]
    both_ends = Queries.from_facts(context.graph, best)
    queries = Queries.ask(both_ends.sources, both_ends.relations)
    found = [np.empty((0, 3), np.int64)]
    for row, candidates in context.candidates(queries):
        rivals, _ = candidates.best(_RIVALS_A_QUERY)
        answered = Queries.ask(queries.sources[row], queries.relations[row], rivals.entities)
        found.append(facts_asked(context.graph, answered))
    facts = np.unique(np.concatenate(found), axis=0)
    return facts, np.full(len(facts), count)


def favoured_pairs(
    context: Context, relation: int, as_head: np.ndarray, as_tail: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample pairs mostly of the entities to which a fit gives the highest terms, `as_head` [N] and `as_tail` [N]."""
    sizes = 1 / np.arange(1, len(as_head) + 1)  # each doubling of the rank gets about as many draws
    head_ranks = draw(sizes, _ENTITIES_AN_END, rng)
    tail_ranks = draw(sizes, _ENTITIES_AN_END, rng)
    heads = np.argsort(-as_head, kind="stable")[head_ranks.items]
    tails = np.argsort(-as_tail, kind="stable")[tail_ranks.items]
    facts = np.stack(np.broadcast_arrays(heads[:, None], relation, tails), axis=-1).reshape(-1, 3)
    counts = np.outer(head_ranks.counts, tail_ranks.counts).ravel()
    is_unstated = ~context.stated.holds(facts)
    return facts[is_unstated], counts[is_unstated]
