"""What the writers of Prolog, SPARQL and Cypher have in common."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from nsrules.graph import Graph, Triple
from nsrules.rules.clauses import Atom, Term
from nsrules.rules.listing import HornRule


class Language(ABC):
    """Writes one graph and its rules for another system."""

    comment_sign: ClassVar[str]
    data_model: ClassVar[str]  # a sentence on how the rules expect the facts to be stored

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abstractmethod
    def rule(self, rule: HornRule, identity: bool) -> str:
        """Write one rule, with or without object `identity`."""

    @abstractmethod
    def program(self, rules: list[str]) -> str:
        """Join the written rules into one program or query."""

    @abstractmethod
    def facts(self) -> Iterator[str]:
        """Yield the lines that load the graph."""

    def reason_to_leave_out(self, rule: HornRule) -> str | None:
        """If the language cannot express the rule, name its kind in the plural. Otherwise return None."""
        if rule.exception:
            return "exceptions"
        if rule.clause is None:
            return "rules with tests"
        if self.graph.stay in rule.clause.body:
            return "rules with a linked step"
        if not rule.clause.body:
            return "rules with no body"
        return None

    def triples(self) -> Iterator[Triple]:
        return map(self.graph.named, self.graph.facts.tolist())

    def atoms(self, rule: HornRule) -> list[Atom]:
        assert rule.clause is not None  # see `reason_to_leave_out`
        return rule.clause.atoms(len(self.graph.relations))

    def differences(self, rule: HornRule, identity: bool) -> list[tuple[Term, Term]]:
        """List the pairs of terms that must differ under object identity. Self-loop rules are exempt from it."""
        atoms = self.atoms(rule)
        if not identity or atoms[0].head == atoms[0].tail:
            return []
        terms = dict.fromkeys(term for atom in atoms for term in atom.terms)
        pairs = itertools.combinations(terms, 2)
        return [(first, second) for first, second in pairs if isinstance(first, str) or isinstance(second, str)]
