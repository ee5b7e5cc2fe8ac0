"""Drawing paths from a finished walk, in proportion to their mass."""

import numpy as np

from nsrules.hop.frontier import Frontier
from nsrules.rules import body_kernels
from nsrules.rules.automaton import Body


def draw_bodies(
    frontier: Frontier,
    attention: np.ndarray,
    states: list[np.ndarray],
    queries: np.ndarray,
    targets: np.ndarray,
    chains: np.ndarray,
    rng: np.random.Generator,
) -> list[Body | None]:
    """The body of one path for each (query, target, chain), the queries ascending. Each target must have mass.

    A path that passes an entity twice is a shorter rule's path with a detour, and gives None.
    """
    steps = np.empty((len(queries), frontier.length, 2), np.int64)
    body_kernels.draw_bodies(
        frontier.edges,
        frontier.hiding,
        (frontier.entities, frontier.offsets, np.r_[0, frontier.offsets[:-1, -1].cumsum()]),
        frontier.vocabulary,
        (np.concatenate(states), attention),
        (queries, targets, chains, rng.random(steps.shape[:2])),
        steps,
    )
    moves = ([step for step in drawn if step[0] >= 0] for drawn in steps.tolist())
    return [tuple(k for k, _ in path) if len({entity for _, entity in path}) == len(path) else None for path in moves]


def linking_bodies(frontier: Frontier, count: int, rng: np.random.Generator) -> list[tuple[int, Body]]:
    """(query, body) for up to `count` paths from each source to its answer, short ones and hub-free ones preferred.

    The frontier has an empty vocabulary: every operator counts alike.
    """
    attention = np.ones((frontier.length, len(frontier.queries), 2, 1))
    attention[:, :, 0] = 0.3
    states = [frontier.start(1)]
    for step in range(frontier.length):
        states.append(frontier.hop(step, states[-1], attention[step]))
    queries = np.flatnonzero(states[-1][frontier.answer_rows, 0]).repeat(count)
    bodies = draw_bodies(frontier, attention, states, queries, frontier.queries.answers[queries], 0 * queries, rng)
    return [(query, body) for query, body in zip(queries.tolist(), bodies, strict=True) if body is not None]
