"""Spreading a list of new facts, so that no entity is the head or the tail of too many."""

from collections.abc import Callable

import numpy as np

from nsrules.commands.candidates import MAX_LISTED, TOO_MANY, CompletionScope, ScoredFacts
from nsrules.errors import InputError

_GROWTH = 8  # each search returns this many times as many facts as the one before
_MAX_SEARCHED = 2**18  # facts per search


def spread(
    search: Callable[[CompletionScope, int], ScoredFacts], scope: CompletionScope, top: int | None
) -> ScoredFacts:
    """Go down the ranked list of all new facts, and take each whose head and tail have room, until `top` are taken.

    `search` gives a number of the best facts in a scope. The whole list can be far too long to make, so it is read in
    parts. Each search leaves out the facts that are taken and the entities that are full. That covers every fact of
    the earlier parts, and of the later facts only those that would be skipped.
    """
    head_room = np.full(len(scope.settled.entities), scope.per_head or np.inf)
    tail_room = np.full(len(scope.settled.entities), scope.per_tail or np.inf)
    taken = ScoredFacts.none()
    size = top or _MAX_SEARCHED
    while True:
        size = min(_GROWTH * size, _MAX_SEARCHED)
        found = search(scope, size)
        has_room = np.zeros(len(found.facts), bool)
        for row, (head, _, tail) in enumerate(found.facts.tolist()):
            if head_room[head] and tail_room[tail]:
                head_room[head] -= 1
                tail_room[tail] -= 1
                has_room[row] = True
        taken = ScoredFacts.joined([taken, found.take(has_room)])
        if top is None and len(taken.facts) > MAX_LISTED:
            raise InputError(TOO_MANY.format(MAX_LISTED))
        if len(found.facts) < size or (top is not None and len(taken.facts) >= top):
            return taken.best(top)
        scope = scope._replace(
            settled=scope.settled.with_facts(found.facts[has_room]),
            full_heads=np.flatnonzero(head_room == 0),
            full_tails=np.flatnonzero(tail_room == 0),
        )
