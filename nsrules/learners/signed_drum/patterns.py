"""A rulebook's rules as text: path patterns like SPARQL's property paths, where ^ follows a relation backwards."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nsrules.graph import Graph
from nsrules.learners.signed_drum.file import ASKS
from nsrules.learners.signed_drum.sections import RulebookSection
from nsrules.predictors.chains import ChainRule, Step
from nsrules.predictors.reasons import open_fact_text
from nsrules.util.display import Result

_MIN_RELATIVE_WEIGHT = 0.02  # of a choice that is shown, relative to the step's largest weight
_MAX_CHOICES_SHOWN = 8  # per step of a one-line pattern; an unpruned rulebook has a choice for every operator


@dataclass(frozen=True, repr=False)
class Patterns(Result):
    """One section of the rulebook."""

    relation: str
    asks: str
    rules: list[dict[str, Any]]  # number, weight, gain, exception, pattern
    shown: str = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        return [{"relation": self.relation, "asks": self.asks, **rule} for rule in self.rules]

    def __str__(self) -> str:
        return self.shown


class _Choice(NamedTuple):
    """One way to take a step."""

    name: str
    weight: float


def _operator_name(graph: Graph, operator: int, labels: bool) -> str:
    backwards, relation = divmod(operator, len(graph.relations))
    name = graph.relations.shown(relation) if labels else graph.relations[relation]
    return f"^{name}" if backwards else name


def _choices(graph: Graph, step: Step, labels: bool) -> list[_Choice]:
    """Return the choices of a step, by decreasing weight."""
    choices = [_Choice(_operator_name(graph, operator, labels), weight) for operator, weight in step.named.items()]
    choices += [_Choice("stay", step.stay), _Choice("other", step.other)]
    return sorted(choices, key=lambda choice: -choice.weight)


def _step_text(graph: Graph, step: Step, labels: bool) -> str:
    choices = _choices(graph, step, labels)
    threshold = _MIN_RELATIVE_WEIGHT * choices[0].weight
    names = [choice.name for choice in choices[:_MAX_CHOICES_SHOWN] if choice.weight >= threshold]
    if any(choice.weight > 0 for choice in choices[len(names) :]):
        names.append("…")
    text = names[0] if len(names) == 1 else f"({' | '.join(names)})"
    conditions = [
        f"{_operator_name(graph, operator, labels)} ×{factor:.2g}" for operator, factor in step.conditions.items()
    ]
    if conditions:
        text += f"[{', '.join(conditions)}]"
    return text


def pattern_text(graph: Graph, rule: ChainRule, labels: bool) -> str:
    """Write a rule on one line without weights, as in `(sister | stay | …) / mother`; … stands for weaker choices.

    `mother[son ×3]` is a condition: the step's mass is tripled if it ends on an entity that has a `son` edge.
    """
    return " / ".join(_step_text(graph, step, labels) for step in rule.steps)


def _rule_lines(graph: Graph, rule: ChainRule, number: int, answer: str) -> list[str]:
    """Write a rule with all its weights. `answer` is the variable that its last step ends on."""
    kind = "exception" if rule.weight < 0 else "rule"
    lines = [f"  {kind} {number}: weight {rule.weight:+.3g}, gain {rule.gain:.3g}"]
    for position, step in enumerate(rule.steps, start=1):
        choices = [f"{name} {weight:.2g}" for name, weight in _choices(graph, step, labels=True) if weight]
        lines.append(f"    step {position}: {' | '.join(choices)}")
        end = answer if position == len(rule.steps) else "Z"
        for operator, factor in step.conditions.items():
            lines.append(f"      × {factor:.2g} if it ends on {end} with {open_fact_text(graph, operator, end)}")
    return lines


def _prior_lines(graph: Graph, section: RulebookSection, source: str, answer: str, limit: int | None) -> list[str]:
    lines = [f"  prior: {section.itself:+.3g} if {answer} is {source}"]
    terms = sorted(section.prior.items(), key=lambda term: -abs(term[1]))
    for feature, weight in terms[:limit]:
        is_count, operator = divmod(feature, graph.stay)
        facts = open_fact_text(graph, operator, answer)
        if is_count:
            lines.append(f"    {weight:+.3g} × log(1 + number of {facts})")
        else:
            lines.append(f"    {weight:+.3g} if {facts}")
    return lines


def section_patterns(graph: Graph, section: RulebookSection, asked: int, limit: int | None) -> Patterns:
    """Write out the section that answers the query relation `asked`, with at most `limit` rules and prior terms."""
    asks_head, relation = divmod(asked, len(graph.relations))
    source, answer = ("Y", "X") if asks_head else ("X", "Y")
    lines = [f"{graph.relations.shown(relation)}(X, Y), asking for {answer}: paths from {source}"]
    rules = []
    for number, rule in enumerate(section.rules[:limit], start=1):
        lines += _rule_lines(graph, rule, number, answer)
        rules.append(
            {
                "number": number,
                "weight": rule.weight,
                "gain": rule.gain,
                "exception": rule.weight < 0,
                "pattern": pattern_text(graph, rule, labels=False),
            }
        )
    lines += _prior_lines(graph, section, source, answer, limit)
    return Patterns(graph.relations[relation], ASKS[asks_head], rules, "\n".join(lines))
