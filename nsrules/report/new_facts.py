"""The best new facts, each with the rules behind it and a drawing of its best path."""

from typing import NamedTuple

from nsrules.commands.complete import NewFact
from nsrules.graph import Graph
from nsrules.model import Model
from nsrules.predictors.reasons import Reason

_RULES_PER_FACT = 3  # besides exceptions


class Arrow(NamedTuple):
    """A fact, drawn between two positions in a row of entities."""

    head: int
    tail: int
    relation: str


class Drawing(NamedTuple):
    """Entities in a row along a path. The browser lays it out, so a label of any length is shown whole."""

    entities: list[str]
    known: list[Arrow]  # between neighbours
    new: Arrow


class ExplainedFact(NamedTuple):
    """A fact from `complete`, with its drawing and its main reasons."""

    fact: NewFact
    drawing: Drawing
    reasons: list[Reason]  # the largest contribution first
    remainder: float  # the rest of the score: prior terms and smaller rules


def _entities_in_a_row(fact: NewFact) -> list[str]:
    """Return the entities along the evidence path, then the fact's head and tail if the path does not include them."""
    row = [fact.head]
    if fact.evidence:
        first_head, _, first_tail = fact.evidence[0]
        if fact.head not in (first_head, first_tail):  # a rule with a constant may be walked from the tail
            row = [fact.tail]
    for head, _, tail in fact.evidence:
        row.append(tail if head == row[-1] else head)
    for name in (fact.head, fact.tail):
        if name not in row:
            row.append(name)
    return row


def draw(graph: Graph, fact: NewFact) -> Drawing:
    """Lay out a new fact with the path behind it."""

    def arrow(head: int, tail: int, relation: str) -> Arrow:
        return Arrow(head, tail, graph.relations.shown(graph.relations.ids[relation]))

    row = _entities_in_a_row(fact)
    known = []
    for place, (head, relation, _) in enumerate(fact.evidence):
        if head == row[place]:
            known.append(arrow(place, place + 1, relation))
        else:
            known.append(arrow(place + 1, place, relation))
    # A path may pass its last entity earlier too.
    tail_place = len(row) - 1 if row[-1] == fact.tail else row.index(fact.tail)
    new = arrow(row.index(fact.head), tail_place, fact.relation)
    return Drawing([graph.entities.shown(graph.entities.ids[name]) for name in row], known, new)


def _main_reasons(model: Model, fact: NewFact) -> list[Reason]:
    """Return the few rules that contribute most to a fact, and any exception that outweighs the last of them."""
    reasons = []
    for reason in model.reasons(fact.head, fact.relation, fact.tail):
        if reason.kind != "prior":
            reasons.append(reason)
        if sum(reason.kind == "rule" for reason in reasons) == _RULES_PER_FACT:
            break
    return sorted(reasons, key=lambda reason: -reason.contribution)


def best_new_facts(model: Model, count: int) -> list[ExplainedFact]:
    """Explain the first `count` facts that `complete` gives."""
    graph = model.contents.data.graph
    explained = []
    for fact in model.complete(top=count):
        reasons = _main_reasons(model, fact)
        remainder = fact.score - sum(reason.contribution for reason in reasons)
        explained.append(ExplainedFact(fact, draw(graph, fact), reasons, remainder))
    return explained
