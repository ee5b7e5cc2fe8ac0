"""A rulebook's own rules in words: path patterns in the manner of SPARQL, where ^ walks a relation backwards."""

from dataclasses import dataclass, field
from typing import Any

from nsrules.graph import Graph
from nsrules.predictors.rulebook.file import ASKS
from nsrules.predictors.rulebook.rulebook import Rule, Rulebook, Step
from nsrules.util.display import Result

_FAINT = 0.02  # of a step's strongest choice


def _name(graph: Graph, operator: int, labels: bool) -> str:
    backwards, relation = divmod(operator, len(graph.relations))
    return "^" * backwards + (graph.relations.shown(relation) if labels else graph.relations[relation])


def _choices(graph: Graph, step: Step, labels: bool) -> list[tuple[float, str]]:
    choices = [(weight, _name(graph, k, labels)) for k, weight in step.named.items()]
    return sorted([*choices, (step.stay, "stay"), (step.other, "other")], key=lambda choice: -choice[0])


def pattern_text(graph: Graph, rule: Rule, labels: bool) -> str:
    """Such as `(sister | stay | …) / mother`, without inner weights; … stands for faint choices.

    `mother[son ×3]` says that the step counts threefold where it ends on an entity from which `son` leads on.
    """
    steps = []
    for step in rule.steps:
        choices = _choices(graph, step, labels)
        clear = [name for weight, name in choices if weight >= _FAINT * choices[0][0]]
        names = clear + ["…"] * any(weight for weight, _ in choices[len(clear) :])
        conditions = ", ".join(f"{_name(graph, k, labels)} ×{factor:.2g}" for k, factor in step.conditions.items())
        steps.append((names[0] if len(names) == 1 else f"({' | '.join(names)})") + f"[{conditions}]" * bool(conditions))
    return " / ".join(steps)


def prior_term_text(graph: Graph, operator: int, entity: str) -> str:
    name = graph.relations.shown(operator % len(graph.relations))
    return f"{name}({entity}, _)" if operator < len(graph.relations) else f"{name}(_, {entity})"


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


def patterns(rulebook: Rulebook, graph: Graph, relation: int, asks_head: bool, top: int | None) -> Patterns:
    section = rulebook.section(graph.inverse(relation) if asks_head else relation)
    source, answer = "YX" if asks_head else "XY"
    lines = [f"{graph.relations.shown(relation)}(X, Y), asking for {answer}: paths from {source}"]
    rules = []
    for number, rule in enumerate(section.rules[:top], start=1):
        exception = rule.weight < 0
        pattern = pattern_text(graph, rule, False)
        rules.append(
            {"number": number, "weight": rule.weight, "gain": rule.gain, "exception": exception, "pattern": pattern}
        )
        lines.append(
            f"  {'exception' if exception else 'rule'} {number}: weight {rule.weight:+.3g}, gain {rule.gain:.3g}"
        )
        for i, step in enumerate(rule.steps, start=1):
            choices = " | ".join(f"{name} {weight:.2g}" for weight, name in _choices(graph, step, True) if weight)
            lines.append(f"    step {i}: {choices}")
            end = answer if i == len(rule.steps) else "Z"
            for k, factor in step.conditions.items():
                lines.append(f"      × {factor:.2g} if it ends on {end} with {prior_term_text(graph, k, end)}")
    lines.append(f"  prior: {section.itself:+.3g} if {answer} is {source}")
    for feature, weight in sorted(section.prior.items(), key=lambda term: -abs(term[1]))[:top]:
        facts = prior_term_text(graph, feature % graph.stay, answer)
        lines.append(
            f"    {weight:+.3g} " + (f"if {facts}" if feature < graph.stay else f"× log(1 + number of {facts})")
        )
    return Patterns(graph.relations[relation], ASKS[asks_head], rules, "\n".join(lines))
