"""Rules and facts in Prolog."""

import re
from collections import Counter
from collections.abc import Iterator

from nsrules.rules.clauses import Atom, Term
from nsrules.rules.exports.language import Language
from nsrules.rules.listing import HornRule

_NEEDS_ESCAPE = re.compile(r"['\\\x00-\x1f\x7f-\x9f]")


def _quoted(name: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\x{ord(found[0]):x}\\", name)
    return f"'{escaped}'"


class Prolog(Language):
    comment_sign = "%"
    data_model = "derived(Head, Relation, Tail, Weight) follows from fact(Head, Relation, Tail)."

    def rule(self, rule: HornRule, identity: bool) -> str:
        head, *body = self.atoms(rule)
        differences = self.differences(rule, identity)
        uses = Counter(term for atom in (head, *body) for term in atom.terms)
        uses.update(term for pair in differences for term in pair)

        def term(value: Term) -> str:
            if isinstance(value, int):
                return _quoted(self.graph.entities[value])
            return value if uses[value] > 1 else "_"  # Prolog warns of a named variable that occurs once

        def arguments(atom: Atom) -> str:
            return f"{term(atom.head)}, {_quoted(self.graph.relations[atom.relation])}, {term(atom.tail)}"

        goals = [f"fact({arguments(atom)})" for atom in body]
        goals += [f"{term(first)} \\== {term(second)}" for first, second in differences]
        return f"derived({arguments(head)}, {rule.weight:.6f}) :- {', '.join(goals)}."

    def program(self, rules: list[str]) -> str:
        return ":- encoding(utf8).\n:- dynamic fact/3, derived/4.\n" + "\n".join(rules)

    def facts(self) -> Iterator[str]:
        yield ":- encoding(utf8)."
        for triple in self.triples():
            yield f"fact({', '.join(map(_quoted, triple))})."
