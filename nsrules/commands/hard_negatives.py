"""Unstated pairs that a fit of probabilities is likely to be too sure of, since its small sample may have missed them.

Each function returns facts [P, 3], and how many pairs each stands for.
"""

import numpy as np

from nsrules.commands.context import Context, facts_asked
from nsrules.commands.unstated import Sample, draw
from nsrules.graph.queries import Queries

_FACTS_ASKED = 6
_RIVALS_A_QUERY = 12
_RANKS_LOOKED_AT = 1000  # among which a query's rivals are drawn
_ENTITIES_AN_END = 12


def _draw_ranks(rank_count: int, most: int, rng: np.random.Generator) -> Sample:
    """Draw at `most` so many ranks, counted from 0. Each doubling of the rank gets about as many draws."""
    return draw(1 / np.arange(1, rank_count + 1), most, rng)


def best_rivals(
    context: Context, stated: np.ndarray, log_odds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ask both ends of the `stated` facts with the highest `log_odds` for other answers, and sample the better ones."""
    best = stated[np.argsort(-log_odds, kind="stable")[:_FACTS_ASKED]]
    both_ends = Queries.from_facts(context.graph, best)
    sources, relations = np.unique([both_ends.sources, both_ends.relations], axis=1)
    facts = [np.empty((0, 3), np.int64)]
    counts = [np.empty(0)]
    for row, candidates in context.candidates(Queries.ask(sources, relations)):
        rivals, _ = candidates.best(_RANKS_LOOKED_AT)
        ranks = _draw_ranks(len(rivals.entities), _RIVALS_A_QUERY, rng)
        answered = Queries.ask(sources[row], relations[row], rivals.entities[ranks.items])
        facts.append(facts_asked(context.graph, answered))
        counts.append(ranks.counts)
    return np.concatenate(facts), np.concatenate(counts)


def favoured_pairs(
    context: Context, relation: int, as_head: np.ndarray, as_tail: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample pairs mostly of the entities to which a fit gives the highest terms, `as_head` [N] and `as_tail` [N]."""
    head_ranks = _draw_ranks(len(as_head), _ENTITIES_AN_END, rng)
    tail_ranks = _draw_ranks(len(as_tail), _ENTITIES_AN_END, rng)
    heads = np.argsort(-as_head, kind="stable")[head_ranks.items]
    tails = np.argsort(-as_tail, kind="stable")[tail_ranks.items]
    facts = np.stack(np.broadcast_arrays(heads[:, None], relation, tails), axis=-1).reshape(-1, 3)
    counts = np.outer(head_ranks.counts, tail_ranks.counts).ravel()
    is_unstated = ~context.stated.holds(facts)
    return facts[is_unstated], counts[is_unstated]
