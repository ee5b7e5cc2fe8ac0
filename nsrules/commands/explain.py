"""The `explain` command: the rules behind one score, each with its contribution and its strongest paths."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from nsrules.commands.labels import labels_of, with_labels
from nsrules.graph import Graph, Triple
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Contribution, Fact, Reason, named_rule_first, number_format_for
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid
from nsrules.rules.listing import percent
from nsrules.util.display import Result, counted, format_probability

MAX_REMAINDER_SHARE = 0.05  # by default, list reasons until at most this share of the score is unexplained
_MAX_REASONS = 2000  # by default; on a dense graph there can be millions
_DEFAULT_PATHS = 3  # per reason, by default
_BRIEF_LINES = 12  # for the rules, so that a brief explanation has at most 15 in all
_SHARE_OF_LEAD = 0.1  # by default, also list each reason that has this share of the strongest rule's contribution
_BRIEF_SHARE = 0.03  # a brief explanation omits rules below this share of all rules' contributions
_NOTABLE_ABSENCE = 0.1  # the contribution from which an exception that does not apply is worth a line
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
    base_rate: float  # the share of the relation's other heads that have this tail
    remainder: float  # score − Σ contributions
    reasons: list[Reason]
    shown: str = field(repr=False)
    base_rate_text: str = field(repr=False)
    via_text: str = field(repr=False)  # the relations that the reasons were limited to, if they were
    labels: Triple = field(repr=False)
    brief: bool = field(repr=False)  # whether to print only the main reasons, in at most 15 lines
    is_impossible: bool = field(repr=False)  # whether it is a self-loop of a relation that has none
    is_reached: bool = field(repr=False)  # whether any rule has a path, including rules that are not listed

    def rows(self) -> list[dict[str, Any]]:
        fact = with_labels({"head": self.head, "relation": self.relation, "tail": self.tail}, self.labels)
        return [fact | reason.to_dict() | {"rule_label": reason.shown[0]} for reason in self.reasons]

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
        reasons = named_rule_first(self.reasons)
        if self.brief:
            reasons = _briefly(reasons, self.base_rate_text)
        reasons = _without_repeated_paths(reasons, number_format)
        lines = [heading, *(reason.text(number_format) for reason in reasons)]
        remainder = self.score - sum(reason.contribution for reason in reasons)
        if not self.is_reached:
            lines.append(f"{'':11}No rule has a path between the two.")
        elif self.via_text and not any(reason.has_evidence for reason in reasons):
            lines.append(f"{'':11}No rule through {self.via_text} has a path between the two.")
        if abs(remainder) > _ROUNDING:
            rest = "smaller terms; --top all shows them" if self.reasons else "this model gives no reasons for it"
            if self.via_text:
                rest = f"the prior, smaller terms, and the rules that are not through {self.via_text}"
            lines.append(f"{remainder:+9{number_format}}  {rest}")
        return "\n".join(lines)


def _is_telling(reason: Reason) -> bool:
    """Tell whether a reason is a rule that speaks for the fact, or an exception that applies or is notably absent."""
    if reason.kind == "exception":
        return reason.contribution < 0 if reason.has_evidence else reason.contribution > _NOTABLE_ABSENCE
    return reason.has_evidence and reason.contribution > 0


def _briefly(reasons: list[Reason], base_rate_text: str) -> list[Reason]:
    """Keep the main rules and exceptions, each with one new count or path, and then one line for the prior.

    That line also has the rules that fall short of their baselines, so it is about the score without any evidence.
    """
    rules = [reason for reason in reasons if _is_telling(reason)]
    threshold = _BRIEF_SHARE * sum(abs(rule.contribution) for rule in rules)
    kept: list[Reason] = []
    printed: set[Triple | str] = set()
    for rule in rules:
        counts = [count for count in rule.counts if count.fact not in printed][:1]
        repeats_counts = rule.counts and not counts
        repeats_path = not rule.counts and rule.best_path_text and rule.best_path_text in printed
        is_minor = kept and abs(rule.contribution) < threshold
        if repeats_counts or repeats_path or is_minor:
            continue
        printed.add(counts[0].fact if counts else rule.best_path_text)
        kept.append(replace(rule, shown=rule.shown[:2], counts=counts))
        if sum(len(reason.lines()) for reason in kept) > _BRIEF_LINES:
            kept.pop()
            break
    if priors := [reason for reason in reasons if reason.kind == "prior"]:
        total = sum(reason.contribution for reason in reasons) - sum(rule.contribution for rule in rules)
        kept.append(replace(priors[0], contribution=total, shown=[f"prior, without any evidence. {base_rate_text}"]))
    return kept


def _without_repeated_paths(reasons: list[Reason], number_format: str) -> list[Reason]:
    """Where a reason's best path repeats an earlier reason's, refer to that reason by its contribution instead."""
    first_with: dict[str, Reason] = {}
    shortened = []
    for reason in reasons:
        path = "" if reason.counts else reason.best_path_text
        first = first_with.setdefault(path, reason)
        if not path or first is reason:
            shortened.append(reason)
            continue
        heading, best, *others = reason.shown
        best = best.replace(path, f"the same path as above, under {first.contribution:+{number_format}}", 1)
        shortened.append(replace(reason, shown=[heading, best, *others]))
    return shortened


def _base_rate(graph: Graph, fact: Fact) -> tuple[float, str]:
    """Return the share of the relation's other heads that have the fact's tail, and a sentence about it."""
    head, relation, tail = fact
    heads, _, tails = facts_of(graph, relation).T
    others = len(np.unique(heads[heads != head]))
    support = int(np.count_nonzero((heads != head) & (tails == tail)))
    rate = support / max(others, 1)
    step = f"–{graph.relations.shown(relation)}→ {graph.entities.shown(tail)}"
    return rate, f"Base rate {percent(rate)}: {support:,} of all {counted(others, 'other')} have {step}"


def _through(graph: Graph, contributions: Iterable[Contribution], via: Collection[int]) -> Iterator[Contribution]:
    """Keep the rules that name one of the relations. A rule that is no Horn clause is judged by its cited paths."""
    for contribution in islice(contributions, _MAX_REASONS):
        named = contribution.relations
        if named is None:
            named = {graph.relations.ids[name] for path in contribution.make_reason().paths for _, name, _ in path}
        if not set(named).isdisjoint(via):
            yield contribution


def explain(
    context: Context,
    calibration: Calibration,
    fact: Fact,
    top: int | None,
    paths: int | None,
    all_reasons: bool = False,
    via: Collection[int] = (),
) -> Explanation:
    """Return the `top` largest contributions, or all if `all_reasons`, or else enough to leave a small remainder.

    Each reason cites at most `paths` paths. If neither number is given, the explanation prints in its brief form.
    With `via`, only the rules that name one of those relations are listed.
    """
    query = Queries.ask(*fact)
    ranked = context.rank_answers(query)
    (probability,) = sigmoid(calibration.log_odds_of_answers(context, query, ranked.score)).tolist()
    score = float(ranked.score[0])
    negligible = MAX_REMAINDER_SHARE * abs(score)
    uses_default_top = top is None and not all_reasons
    remainder = score
    lead = 0.0
    reasons: list[Reason] = []
    contributions = context.reasons(fact, paths or _DEFAULT_PATHS)
    for contribution in _through(context.graph, contributions, via) if via else contributions:
        if len(reasons) == top:
            break
        # A large contribution is shown even when a later one happens to cancel it, or when the prior is far larger.
        # Nothing is small until a named rule speaks for the fact, so that such a rule is found if there is one.
        is_small = abs(contribution.amount) <= min(negligible, _SHARE_OF_LEAD * lead)
        if uses_default_top and ((is_small and abs(remainder) <= negligible) or len(reasons) == _MAX_REASONS):
            break
        reasons.append(contribution.make_reason())
        remainder -= contribution.amount
        if reasons[-1].has_evidence and not reasons[-1].is_closeness:
            lead = max(lead, contribution.amount)
    head, relation, tail = context.graph.named(fact)
    base_rate, base_rate_text = _base_rate(context.graph, fact)
    return Explanation(
        head=head,
        relation=relation,
        tail=tail,
        known=context.data.holders(np.array([fact]))[0],
        score=score,
        probability=probability,
        rank=int(ranked.rank[0]),
        base_rate=base_rate,
        remainder=remainder,
        reasons=reasons,
        shown=context.graph.shown(fact),
        base_rate_text=base_rate_text,
        via_text=" or ".join(context.graph.relations.shown(relation) for relation in via),
        labels=labels_of(context.graph, fact),
        brief=uses_default_top and paths is None,
        is_impossible=bool(context.is_impossible(np.array([fact]))[0]),
        is_reached=bool(ranked.evidence[0] != 0) or any(reason.paths for reason in reasons),
    )
