"""The rules behind one score, each with its contribution and its strongest paths of real facts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.commands.context import Context
from nsrules.graph.queries import Queries
from nsrules.predictors.reasons import Fact, Reason
from nsrules.util.display import Result

ENOUGH = 0.05  # of the score, that the remainder may be by default
_MOST_REASONS = 2000  # by default; on a dense graph there can be millions
_ROUNDING = 1e-9  # a smaller remainder is shown as 0


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """A fact's score as a tail, taken apart."""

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
        heading = f"{self.shown}: score {self.score:.4g}, rank {self.rank:,} among the candidate tails"
        if self.known == "graph":
            heading += "; in the graph, and hidden for this"
        elif self.known:
            heading += f"; in the {self.known} split"
        lines = [heading, *map(str, self.reasons)]
        remainder = self.remainder if abs(self.remainder) > _ROUNDING else 0
        if not remainder and not any(reason.paths for reason in self.reasons):
            lines.append(f"{'':11}No rule has a path between the two.")
        lines.append(f"{remainder:+9.4g}  remainder")
        return "\n".join(lines)


def explain(context: Context, fact: Fact, top: int | None, paths: int, whole: bool = False) -> Explanation:
    """Give the `top` largest contributions, or all if `whole`, or else as many as leave a small remainder.

    Each reason cites at most `paths` paths.
    """
    ranked = context.rank_answers(Queries.ask(*fact))
    score = float(ranked.score[0])
    negligible = ENOUGH * abs(score)
    stops_by_itself = top is None and not whole
    remainder = score
    reasons: list[Reason] = []
    for contribution in context.reasons(fact, paths):
        if len(reasons) == top:
            break
        if stops_by_itself and reasons:
            explained = abs(remainder) <= negligible or len(reasons) == _MOST_REASONS
            # A large contribution is shown even when a later one happens to cancel it.
            if explained and abs(contribution.amount) <= negligible:
                break
        reasons.append(contribution.make_reason())
        remainder -= contribution.amount
    head, relation, tail = context.graph.named(fact)
    return Explanation(
        head=head,
        relation=relation,
        tail=tail,
        known=context.data.holders(np.array([fact]))[0],
        score=score,
        rank=int(ranked.rank[0]),
        remainder=remainder,
        reasons=reasons,
        shown=context.graph.shown(fact),
    )
