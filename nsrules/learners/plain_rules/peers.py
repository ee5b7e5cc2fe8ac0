"""Evidence as counts: "22 of 22 others of French ethnicity are citizens of France, against 9% of all".

An entity's *peers* are the other entities that share one of its facts and have some answer for the relation. A rule
such as r(X, Y) ← p(X, A) ∧ p(B, A) ∧ r(B, Y) says that X's peers have Y, which is a statistic and not a story about one
path. A rule with a constant says the same for one A. The mirror forms, about the peers of Y, are alike.
"""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.premises import Premise
from nsrules.graph.steps import reverse
from nsrules.learners.plain_rules.baseline import has_an_answer
from nsrules.learners.plain_rules.paths import arrow_text, step_text
from nsrules.predictors.reasons import PeerCount
from nsrules.rules.clauses import Fact
from nsrules.rules.listing import percent

_NAMED_PEERS = 3
_MIN_SUPPORT = 2  # one agreeing peer is better shown as a path
_MIN_SIZE_FOR_PERCENT = 10


class Group(NamedTuple):
    """Those peers of an entity that share one thing with it."""

    size: int
    agreeing: np.ndarray  # those that have the answer, the best known first


def _sources(graph: Graph, asked: int) -> tuple[np.ndarray, int]:
    """Mark [N] the entities that have an answer for a query relation, and count them."""
    is_source = has_an_answer(graph, asked)
    return is_source, int(is_source.sum())


class Peers:
    """The peers of one end of a fact: its head, if `asked` is the relation, and its tail if that is the inverse."""

    def __init__(self, graph: Graph, asked: int, entity: int, answer: int) -> None:
        self.graph = graph
        self.asked = asked
        self.entity = entity
        self.answer = answer
        self.has_an_answer, source_count = graph.derived(("peers", asked), lambda: _sources(graph, asked))
        _, agreeing = graph.stated.follow(np.array([answer]), graph.inverse(asked))
        agreeing = agreeing[agreeing != entity]
        self.agrees = np.zeros(len(graph.entities), bool)  # only the pages that are written take time
        self.agrees[agreeing] = True
        self.base_rate = len(agreeing) / max(source_count - int(self.has_an_answer[entity]), 1)

    def _are_peers(self, entities: np.ndarray) -> np.ndarray:
        return self.has_an_answer[entities] & (entities != self.entity)

    @classmethod
    def of_end(cls, graph: Graph, fact: Fact, variable: int) -> "Peers":
        """Return the peers of the fact's head if `variable` is 0, and otherwise of its tail."""
        head, relation, tail = fact
        return cls(graph, graph.inverse(relation), tail, head) if variable else cls(graph, relation, head, tail)

    def group(self, entities: np.ndarray) -> Group:
        """Count the peers among these entities."""
        agreeing = entities[self.agrees[entities]]
        degrees = self.graph.starts[agreeing + 1] - self.graph.starts[agreeing]
        return Group(int(np.count_nonzero(self._are_peers(entities))), agreeing[np.argsort(-degrees, kind="stable")])

    def count(self, shared: tuple[str, str, str], description: str, group: Group) -> PeerCount:
        """Write a group's counts. `shared` is the fact or value that it shares, and `description` its text."""
        graph = self.graph
        support = len(group.agreeing)
        others = (
            f"{support:,} of {group.size:,} others that, like {graph.entities.shown(self.entity)}, have {description}"
        )
        if self.asked < len(graph.relations):
            line = f"{others} also have {step_text(graph, self.asked, self.answer)}"
        else:
            line = f"{graph.entities.shown(self.answer)} {arrow_text(graph, graph.inverse(self.asked))} {others}"
        if group.size >= _MIN_SIZE_FOR_PERCENT:
            line += f": {percent(support / group.size)}"
        line += f", against {percent(self.base_rate)} of all"
        names = [graph.entities.shown(peer) for peer in group.agreeing[:_NAMED_PEERS].tolist()]
        return PeerCount(shared, support, group.size, line, names)

    def best_groups(self, first: int, second: int, hub_limit: int | None, limit: int) -> list["SharedFact"]:
        """Return the entity's most telling facts, of those that the `first` step follows and the `second` reverses."""
        graph = self.graph
        edges = np.arange(graph.starts[self.entity], graph.starts[self.entity + 1])
        operators, targets = graph.operators[edges], graph.targets[edges]
        is_walked = (operators == first) | (first == graph.stay)
        is_walked &= (graph.inverse(operators) == second) | (second == graph.stay)
        is_walked &= (operators != self.asked) | (targets != self.answer)  # the fact itself is hidden
        if hub_limit:
            is_walked &= graph.degrees(targets, graph.inverse(operators)) <= hub_limit
        operators, targets = operators[is_walked], targets[is_walked]

        segments = graph.segment_spans(targets, graph.inverse(operators))
        rows, edges = spans(*segments)
        sizes = np.bincount(rows, self._are_peers(graph.targets[edges]), len(targets))
        supports = np.bincount(rows, self.agrees[graph.targets[edges]], len(targets))
        # The excess over the base rate, in proportion to its standard deviation.
        surprises = (supports - self.base_rate * sizes) / np.sqrt(sizes + 2) * (supports >= _MIN_SUPPORT)
        found = []
        for row in np.argsort(-surprises, kind="stable")[: min(limit, np.count_nonzero(surprises > 0))].tolist():
            group = self.group(graph.targets[segments[0][row] : segments[1][row]])
            found.append(SharedFact(self, int(operators[row]), int(targets[row]), group))
        return found


class SharedFact(NamedTuple):
    """A fact of one end, with the peers that share it."""

    peers: Peers
    operator: int
    target: int
    group: Group

    @property
    def fact(self) -> Fact:
        return self.peers.graph.as_fact(self.peers.entity, self.operator, self.target)

    def counted(self) -> PeerCount:
        """Write the group's counts."""
        graph = self.peers.graph
        description = step_text(graph, self.operator, self.target)
        return self.peers.count(graph.named(self.fact), description, self.group)

    def path(self) -> list[Fact]:
        """Return the facts of a path from X to Y through the best known of the peers."""
        graph = self.peers.graph
        peer = int(self.group.agreeing[0])
        facts = [
            self.fact,
            graph.as_fact(peer, self.operator, self.target),
            graph.as_fact(peer, self.peers.asked, self.peers.answer),
        ]
        return facts if self.peers.asked < len(graph.relations) else facts[::-1]


def shared_facts(graph: Graph, fact: Fact, premise: Premise, hub_limit: int | None, limit: int) -> list[SharedFact]:
    """Return the `limit` most telling groups of peers on a rule's paths for a fact. Most rules have none."""
    if len(premise.body) != 3 or premise.tests:
        return []
    for variable, (first, second, last) in enumerate((premise.body, reverse(graph, premise.body))):
        peers_have = graph.inverse(fact[1]) if variable else fact[1]
        if last != peers_have:
            continue
        found = Peers.of_end(graph, fact, variable).best_groups(first, second, hub_limit, limit)
        if found:
            return found
    return []
