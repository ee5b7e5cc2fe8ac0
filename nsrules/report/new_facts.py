"""The facts of the page, each with the rules behind it and a drawing of its best path."""

from collections.abc import Sequence
from typing import NamedTuple

from nsrules.commands.complete import NewFact, reversals
from nsrules.commands.score import Judgement
from nsrules.graph import Graph, Triple, encode
from nsrules.model import Model
from nsrules.predictors.reasons import Reason, named_rule_first
from nsrules.util.progress import Progress

_RULES_PER_FACT = 3  # besides exceptions
_KNOWN = {
    "graph": "already in the graph, and scored without itself",
    "valid": "already among the validation facts",
    "test": "already among the test facts",
    "negatives": "known to be false",
}

Listed = NewFact | Judgement  # from `complete`, or from the user's own list


class Arrow(NamedTuple):
    """A fact, drawn between two positions in a row of entities."""

    head: int
    tail: int
    relation: str


class Drawing(NamedTuple):
    """Entities in a row along a path. The browser lays it out, so a label of any length is shown whole."""

    entities: list[str]  # their names
    known: list[Arrow]  # between neighbours
    new: Arrow


class ExplainedFact(NamedTuple):
    """A fact with its drawing and its main reasons."""

    fact: Listed
    note: str
    drawing: Drawing
    reasons: list[Reason]  # the largest contribution first
    remainder: float  # the rest of the score: prior terms and smaller rules


def _entities_in_a_row(fact: Listed, path: list[Triple]) -> list[str]:
    """Return the entities along the path, then the fact's head and tail if the path does not include them."""
    row = [fact.head]
    if path:
        first_head, _, first_tail = path[0]
        if fact.head not in (first_head, first_tail):  # a rule with a constant may be walked from the tail
            row = [fact.tail]
    for head, _, tail in path:
        row.append(tail if head == row[-1] else head)
    for name in (fact.head, fact.tail):
        if name not in row:
            row.append(name)
    return row


def draw(graph: Graph, fact: Listed, path: list[Triple]) -> Drawing:
    """Lay out a fact with the path behind it."""

    def arrow(head: int, tail: int, relation: str) -> Arrow:
        return Arrow(head, tail, graph.relations.shown(graph.relations.ids[relation]))

    row = _entities_in_a_row(fact, path)
    known = []
    for place, (head, relation, _) in enumerate(path):
        if head == row[place]:
            known.append(arrow(place, place + 1, relation))
        else:
            known.append(arrow(place + 1, place, relation))
    # A path may pass its last entity earlier too.
    tail_place = len(row) - 1 if row[-1] == fact.tail else row.index(fact.tail)
    new = arrow(row.index(fact.head), tail_place, fact.relation)
    return Drawing(row, known, new)


def _main_reasons(model: Model, fact: Listed) -> list[Reason]:
    """Return the few rules that contribute most to a fact, and any exception that outweighs the last of them."""
    reasons = []
    for reason in model.reasons(fact.head, fact.relation, fact.tail):
        if reason.contribution == 0:  # so are all later ones, and a mined model has thousands of them
            break
        if reason.has_evidence and (reason.contribution > 0 or reason.kind == "exception"):
            reasons.append(reason)
        if sum(reason.kind == "rule" for reason in reasons) == _RULES_PER_FACT:
            break
    return named_rule_first(sorted(reasons, key=lambda reason: -reason.contribution))


def _note(graph: Graph, fact: Listed) -> str:
    """Say what the data already holds about a fact, if anything."""
    if isinstance(fact, Judgement) and fact.known:
        return _KNOWN[fact.known]
    ids = encode([(fact.head, fact.relation, fact.tail)], graph.entities, graph.relations)
    return "the graph has it the other way round" if reversals(graph.stated).holds(ids)[0] else ""


def _explained(model: Model, fact: Listed) -> ExplainedFact:
    graph = model.contents.data.graph
    reasons = _main_reasons(model, fact)
    if isinstance(fact, NewFact):
        path = fact.evidence
    else:
        path = next((reason.paths[0] for reason in reasons if reason.kind == "rule" and reason.paths), [])
    remainder = fact.score - sum(reason.contribution for reason in reasons)
    return ExplainedFact(fact, _note(graph, fact), draw(graph, fact, path), reasons, remainder)


def explain_all(model: Model, facts: Sequence[Listed]) -> list[ExplainedFact]:
    """Find the reasons of each fact, and draw its best path."""
    explained = []
    progress = Progress("Explaining facts", len(facts))
    for fact in facts:
        explained.append(_explained(model, fact))
        progress.advance()
    return explained
