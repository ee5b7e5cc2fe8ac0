"""The reasons that explain a score, and their text. Each predictor finds its own reasons."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nsrules.graph import Graph, Triple, encode
from nsrules.graph.self_loops import backtracks
from nsrules.rules.clauses import Clause, Fact
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_text import Finding
from nsrules.util.display import Result

_MIN_SHARE_SHOWN = 0.005  # anything less would print as 0%
_MIN_FOR_TWO_DECIMALS = 0.1
NO_PATH_CITED = "no path to cite: its best paths go out and back along one fact"


@dataclass(frozen=True, repr=False)
class PeerCount(Result):
    """Of the others that share one `fact` with an end of the explained fact, how many have its other end too."""

    fact: Triple  # or an entity, an attribute and a category
    support: int
    of: int
    shown: str = field(repr=False)
    names: list[str] = field(repr=False)  # the labels of a few of the supporting entities

    def __str__(self) -> str:
        return self.shown


@dataclass(frozen=True, repr=False)
class Reason(Result):
    """One rule's contribution to a score, with the facts that make the rule apply; or the prior's contribution."""

    rule: str
    kind: str  # "rule", "exception" or "prior"
    contribution: float
    paths: list[list[Triple]]  # the strongest first; each fact in the direction that the graph states it
    path_contributions: list[float]  # the rule's contribution, divided among all its paths by their mass
    path_rules: list[str]  # each path as a Horn clause
    shown: list[str] = field(repr=False)  # a heading, then details
    # For each path, the conditions that it meets: a fact with one end left open, and the factor on the path's mass.
    path_conditions: list[list[dict[str, Any]]] = field(default_factory=list)
    # For each path, what its rule's tests found there: an (entity, attribute, value) as text, or a fact.
    path_findings: list[list[Triple]] = field(default_factory=list)
    id: str | None = None  # the rule's id in the output of `rules`, if it is listed there
    path_count: int | None = None  # the total number of paths, if they were counted
    best_path_text: str = field(default="", repr=False)  # as printed in the first line of details
    # If the rule can be read as a statistic, these are its counts, with the most telling first.
    counts: list[PeerCount] = field(default_factory=list)
    is_closeness: bool = field(default=False, repr=False)  # whether the rule has wildcard steps alone

    @property
    def has_evidence(self) -> bool:
        """Whether it is a rule that applies to the fact, and not one whose absence counts."""
        return self.kind != "prior" and self.path_count != 0

    def lines(self) -> list[str]:
        """Return the lines to print. Counts come before their rule, and take the place of its paths."""
        if not self.counts:
            return self.shown
        first, *others = self.counts
        examples = [f"such as {'; '.join(first.names)}"] if first.names else []
        return [first.shown, *examples, *(f"also {count}" for count in others), f"rule: {self.shown[0]}"]

    def text(self, number_format: str) -> str:
        """Write the contribution in the `number_format`, the first line beside it, and the others below."""
        indent = " " * 13
        return f"{self.contribution:+9{number_format}}  " + f"\n{indent}".join(self.lines())

    def __str__(self) -> str:
        return self.text(number_format_for([self.contribution]))


def number_format_for(amounts: Iterable[float]) -> str:
    """Choose one format for a column of contributions: two decimals, unless all are too small for that."""
    largest = max(map(abs, amounts), default=0.0)
    return ".3g" if 0 < largest < _MIN_FOR_TWO_DECIMALS else ".2f"


class Contribution(NamedTuple):
    """A term of a score. Finding paths is expensive, so the reason is built only for the terms that are shown."""

    amount: float
    make_reason: Callable[[], Reason]
    relations: Collection[int] | None = None  # those that the rule's body names; None if only its paths can tell


class Citation(NamedTuple):
    """The rule that contributes most to a fact, and its best path."""

    rule: str  # as `rules` prints it, with names
    path: Sequence[Fact]
    findings: Sequence[Finding] = ()  # the values and facts by which the path meets the rule's tests
    peers: PeerCount | None = None  # the statistic of which the path is one case


NO_CITATION = Citation("", ())


class Condition(NamedTuple):
    """A path's mass is multiplied by `factor` because it passes an `entity` that has an edge of the `operator`."""

    entity: int
    operator: int
    factor: float


class CitedPath(NamedTuple):
    """A path of real facts that a reason cites."""

    clause: Clause  # the path as a Horn rule
    facts: list[Fact]
    share: float  # of the reason's contribution
    conditions: Sequence[Condition] = ()


def largest_first(contributions: Iterable[Contribution]) -> Iterator[Contribution]:
    """Sort contributions by descending absolute value."""
    return iter(sorted(contributions, key=lambda contribution: -abs(contribution.amount)))


def named_rule_first(reasons: list[Reason]) -> list[Reason]:
    """Move the first reason that names a relation and speaks for the fact to the front, if there is one."""
    for place, reason in enumerate(reasons):
        if reason.has_evidence and reason.contribution > 0 and not reason.is_closeness:
            return [reason, *reasons[:place], *reasons[place + 1 :]]
    return reasons


def _has_detour(path: list[Triple]) -> bool:
    """Return whether a path passes some entity twice."""
    entities = {entity for head, _, tail in path for entity in (head, tail)}
    return len(entities) <= len(path)


def citation_of(graph: Graph, contributions: Iterable[Contribution]) -> Citation:
    """Cite the first positive contribution that has a path, preferring a path that passes no entity twice.

    If the rule is a pattern and not a Horn rule, the path's own clause is cited in its place.
    """
    for contribution in contributions:
        if contribution.amount > 0 and (reason := contribution.make_reason()).paths:
            direct = [index for index, path in enumerate(reason.paths) if not _has_detour(path)]
            index = direct[0] if direct else 0
            facts = encode(reason.paths[index], graph.entities, graph.relations).tolist()
            return Citation(reason.rule if reason.id else reason.path_rules[index], [tuple(fact) for fact in facts])
    return NO_CITATION


def rule_reason(graph: Graph, rule: str, heading: str, contribution: float, paths: Sequence[CitedPath]) -> Reason:
    """Make a rule's reason. `rule` is its text with names, `heading` with labels; the strongest path comes first."""
    paths = [path for path in paths if not backtracks(path.facts)]
    details = []
    for path in paths:
        if path.facts and (path.share >= _MIN_SHARE_SHOWN or path.share == paths[0].share):
            details.append(_path_text(graph, path))
    uncited = 1 - sum(path.share for path in paths)
    if not paths:
        details.append(NO_PATH_CITED)
    elif uncited > _MIN_SHARE_SHOWN:
        details.append(f"{uncited:4.0%}  other paths")
    return Reason(
        rule=rule,
        kind="exception" if contribution < 0 else "rule",
        contribution=contribution,
        paths=[[graph.named(fact) for fact in path.facts] for path in paths],
        path_contributions=[contribution * path.share for path in paths],
        path_rules=[path.clause.text(graph.entities, graph.relations) for path in paths],
        shown=[heading, *details],
        path_conditions=[[_condition_json(graph, condition) for condition in path.conditions] for path in paths],
        best_path_text=_facts_text(graph, paths[0]) if paths else "",
    )


def clause_reason(
    graph: Graph, clause: Clause, contribution: float, paths: Sequence[CitedPath], suffix: str = ""
) -> Reason:
    """Make the reason of a rule that is one Horn clause. The `suffix` is printed after it."""
    with_names = clause.text(graph.entities, graph.relations)
    with_labels = clause.text(graph.entities, graph.relations, labels=True)
    reason = rule_reason(graph, with_names, with_labels + suffix, contribution, paths)
    return replace(reason, id=rule_id(with_names))


def prior_contribution(amount: float, lines: list[str]) -> Contribution:
    """Make the prior's contribution, which has no paths. `lines` are a heading and then any details."""
    reason = Reason("prior", "prior", amount, paths=[], path_contributions=[], path_rules=[], shown=lines)
    return Contribution(amount, lambda: reason)


def open_fact_text(graph: Graph, operator: int, entity: str) -> str:
    """Write that an entity has some edge of the operator, as `son(ann, _)` or `son(_, ann)`."""
    relation = graph.relations.shown(operator % len(graph.relations))
    if operator < len(graph.relations):
        return f"{relation}({entity}, _)"
    return f"{relation}(_, {entity})"


def _facts_text(graph: Graph, path: CitedPath) -> str:
    return " ∧ ".join(graph.shown(fact) for fact in path.facts)


def _path_text(graph: Graph, path: CitedPath) -> str:
    text = f"{path.share:4.0%}  {_facts_text(graph, path)}"
    for entity, operator, factor in path.conditions:
        text += f"; ×{factor:.2g} for {open_fact_text(graph, operator, graph.entities.shown(entity))}"
    return text


def _condition_json(graph: Graph, condition: Condition) -> dict[str, Any]:
    head, relation, tail = graph.as_fact(graph.entities[condition.entity], condition.operator, None)
    return {"head": head, "relation": graph.relations[relation], "tail": tail, "factor": condition.factor}
