"""The rules behind one score, each with its contribution and its strongest paths of real facts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.commands.context import Context
from nsrules.graph.queries import Queries
from nsrules.predictors.reasons import Reason
from nsrules.util.display import Result

ENOUGH = 0.05  # of the score, that the remainder may be by default
_MOST_BODIES = 2000  # by default; on a dense graph there can be millions


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    head: str
    relation: str
    tail: str
    known: str | None
    score: float
    rank: int  # among the tails that the graph does not hold
    remainder: float  # score − Σ contributions
    reasons: list[Reason]
    shown: str = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        return [reason.to_dict() for reason in self.reasons]

    def __str__(self) -> str:
        known = {None: "", "graph": "; in the graph, and hidden for this"}.get(
            self.known, f"; in the {self.known} split"
        )
        lines = [
            f"{self.shown}: score {self.score:.4g}, rank {self.rank:,} among the candidate tails{known}",
            *map(str, self.reasons),
        ]
        if not any(reason.paths for reason in self.reasons) and abs(self.remainder) < 1e-9:
            lines.append(f"{'':11}No rule has a path between the two.")
        return "\n".join([*lines, f"{self.remainder if abs(self.remainder) > 1e-9 else 0:+9.4g}  remainder"])


def explain(
    context: Context, fact: tuple[int, int, int], top: int | None, paths: int, whole: bool = False
) -> Explanation:
    """The `top` largest contributions, or all if `whole`, or else as many as leave a small remainder."""
    graph, query = context.graph, Queries.ask(*fact)
    standing = context.standing(query)
    score = remainder = float(standing.score[0])
    reasons: list[Reason] = []
    for contribution, make_reason in context.reasons(fact, paths):
        enough = reasons and (abs(remainder) <= ENOUGH * abs(score) or len(reasons) == _MOST_BODIES)
        # A large contribution is shown even when a later one happens to cancel it.
        if len(reasons) == top or (not top and not whole and enough and abs(contribution) <= ENOUGH * abs(score)):
            break
        reasons.append(make_reason())
        remainder -= contribution
    known = context.data.holders(np.array([fact]))[0]
    return Explanation(*graph.named(fact), known, score, int(standing.rank[0]), remainder, reasons, graph.shown(fact))
