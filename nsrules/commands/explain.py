"""The `explain` command: the rules behind one score, each with its contribution and its strongest paths."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nsrules.graph.queries import Queries
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Fact, Reason, number_format_for
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid
from nsrules.util.display import Result, format_probability

MAX_REMAINDER_SHARE = 0.05  # by default, list reasons until at most this share of the score is unexplained
_MAX_REASONS = 2000  # by default; on a dense graph there can be millions
_DEFAULT_PATHS = 3  # per reason, by default
_BRIEF_RULES = 5
_BRIEF_SHARE = 0.03  # a brief explanation omits rules below this share of all rules' contributions
_BRIEF_PRIORS = 2
_ROUNDING = 1e-9  # a smaller remainder is shown as 0


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """A fact's score as a tail prediction, decomposed into the contributions of rules and priors."""

    head: str
    relation: str
    tail: str
    known: str | None
    score: float
    probability: float
    rank: int  # among the tails that are neither stated nor known to be false
    remainder: float  # score − Σ contributions
    reasons: list[Reason]
    shown: str = field(repr=False)
    brief: bool = field(repr=False)  # whether to print only the main reasons, in at most 15 lines
    is_impossible: bool = field(repr=False)  # whether it is a self-loop of a relation that has none
    is_reached: bool = field(repr=False)  # whether any rule has a path, including rules that are not listed

    def rows(self) -> list[dict[str, Any]]:
        return [reason.to_dict() for reason in self.reasons]

    def __str__(self) -> str:
        number_format = number_format_for([self.score, *(reason.contribution for reason in self.reasons)])
        score = format(self.score, number_format)
        heading = f"{self.shown}: probability {format_probability(self.probability)}, score {score}"
        if not self.is_impossible:
            heading += f", rank {self.rank:,}"
        if self.known == "graph":
            heading += "; in the graph, and hidden for this"
        elif self.known == "negatives":
            heading += "; known to be false"
        elif self.known:
            heading += f"; in the {self.known} split"
        if self.is_impossible:
            heading += "; impossible, since no fact of this relation links an entity to itself"
        reasons = _briefly(self.reasons, number_format) if self.brief else self.reasons
        reasons = _without_repeated_paths(reasons, number_format)
        lines = [heading, *(reason.text(number_format) for reason in reasons)]
        remainder = self.score - sum(reason.contribution for reason in reasons)
        if not self.is_reached:
            lines.append(f"{'':11}No rule has a path between the two.")
        if abs(remainder) > _ROUNDING:
            rest = "smaller terms; --top all shows them" if self.reasons else "this model gives no reasons for it"
            lines.append(f"{remainder:+9{number_format}}  {rest}")
        return "\n".join(lines)


def _briefly(reasons: list[Reason], number_format: str) -> list[Reason]:
    """Keep the main rules with their best path each, and merge all prior terms into one line."""
    rules = [reason for reason in reasons if reason.kind != "prior"]
    threshold = _BRIEF_SHARE * sum(abs(rule.contribution) for rule in rules)
    kept = [replace(rule, shown=rule.shown[:2]) for rule in rules[:_BRIEF_RULES] if abs(rule.contribution) >= threshold]
    priors = [reason for reason in reasons if reason.kind == "prior"]
    if len(priors) <= 1:
        return kept + [replace(prior, shown=prior.shown[:1]) for prior in priors]
    return [*kept, _merged(priors, number_format)]


def _merged(priors: list[Reason], number_format: str) -> Reason:
    """Merge the prior terms into one reason that names the largest terms and sums the others."""
    parts = [(prior.shown[0].removeprefix("prior: "), prior.contribution) for prior in priors[:_BRIEF_PRIORS]]
    if len(priors) > _BRIEF_PRIORS:
        parts.append(("others", sum(prior.contribution for prior in priors[_BRIEF_PRIORS:])))
    line = "prior: " + "; ".join(f"{term} ({amount:+{number_format}})" for term, amount in parts)
    return replace(priors[0], contribution=sum(prior.contribution for prior in priors), shown=[line])


def _without_repeated_paths(reasons: list[Reason], number_format: str) -> list[Reason]:
    """Where a reason's best path repeats an earlier reason's, refer to that reason by its contribution instead."""
    first_with: dict[str, Reason] = {}
    shortened = []
    for reason in reasons:
        path = reason.best_path_text
        first = first_with.setdefault(path, reason)
        if not path or first is reason:
            shortened.append(reason)
            continue
        heading, best, *others = reason.shown
        best = best.replace(path, f"the same path as above, under {first.contribution:+{number_format}}", 1)
        shortened.append(replace(reason, shown=[heading, best, *others]))
    return shortened


def explain(
    context: Context,
    calibration: Calibration,
    fact: Fact,
    top: int | None,
    paths: int | None,
    all_reasons: bool = False,
) -> Explanation:
    """Return the `top` largest contributions, or all if `all_reasons`, or else enough to leave a small remainder.

    Each reason cites at most `paths` paths. If neither number is given, the explanation prints in its brief form.
    """
    query = Queries.ask(*fact)
    ranked = context.rank_answers(query)
    (probability,) = sigmoid(calibration.log_odds_of_answers(context, query, ranked.score)).tolist()
    score = float(ranked.score[0])
    negligible = MAX_REMAINDER_SHARE * abs(score)
    uses_default_top = top is None and not all_reasons
    remainder = score
    reasons: list[Reason] = []
    for contribution in context.reasons(fact, paths or _DEFAULT_PATHS):
        if len(reasons) == top:
            break
        if uses_default_top and reasons:
            explained = abs(remainder) <= negligible or len(reasons) == _MAX_REASONS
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
        probability=probability,
        rank=int(ranked.rank[0]),
        remainder=remainder,
        reasons=reasons,
        shown=context.graph.shown(fact),
        brief=uses_default_top and paths is None,
        is_impossible=bool(context.is_impossible(np.array([fact]))[0]),
        is_reached=bool(ranked.evidence[0] != 0) or any(reason.paths for reason in reasons),
    )
