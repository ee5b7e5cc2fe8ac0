"""Rules in SPARQL, and facts in N-Triples."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from nsrules.graph import Triple
from nsrules.rules.clauses import Term
from nsrules.rules.exports.language import Language
from nsrules.rules.listing import HornRule

_OWN_PREFIX = "urn:nsrules:"
# A known scheme; then characters that an IRI may hold, percent escapes, and at most one #.
_IRI = re.compile(
    r"(?:https?|ftp|file|urn|mailto|tag|doi):(?:[^\x00-\x20\x7f-\x9f<>\"{}|^`\\%#\[\]]|%[0-9A-Fa-f]{2}|#(?!.*#))+"
)


def iri(name: str, kind: str) -> str:
    """Write a name of this `kind`, entity or relation. An IRI stays itself; any other name is percent-encoded."""
    if _IRI.fullmatch(name) and not name.startswith(_OWN_PREFIX):
        return f"<{name}>"
    return f"<{_OWN_PREFIX}{kind}:{quote(name, safe='')}>"


def n_triple(fact: Triple) -> str:
    head, relation, tail = fact
    return f"{iri(head, 'entity')} {iri(relation, 'relation')} {iri(tail, 'entity')} ."


def _balanced_union(groups: list[str]) -> str:
    """Nest the groups as a binary tree.

    Engines parse a flat UNION of n groups as a tree of depth n, and thousands of rules overflow their stack.
    """
    if len(groups) == 1:
        return groups[0]
    middle = len(groups) // 2
    return f"{{ {_balanced_union(groups[:middle])}\n  UNION\n  {_balanced_union(groups[middle:])} }}"


class Sparql(Language):
    comment_sign = "#"
    data_model = "A name that is no IRI stands percent-encoded after urn:nsrules:entity: or urn:nsrules:relation:."

    def _term(self, term: Term) -> str:
        return f"?{term}" if isinstance(term, str) else iri(self.graph.entities[term], "entity")

    def _relation(self, relation: int) -> str:
        return iri(self.graph.relations[relation], "relation")

    def rule(self, rule: HornRule, identity: bool) -> str:
        head, *body = self.atoms(rule)
        parts = [f"{self._term(atom.head)} {self._relation(atom.relation)} {self._term(atom.tail)} ." for atom in body]
        for first, second in self.differences(rule, identity):
            parts.append(f"FILTER({self._term(first)} != {self._term(second)})")
        parts += [
            f"BIND({self._term(head.head)} AS ?head)",
            f"BIND({self._relation(head.relation)} AS ?relation)",
            f"BIND({self._term(head.tail)} AS ?tail)",
            f"BIND({rule.weight:.6f} AS ?weight)",
        ]
        return "{ " + " ".join(parts) + " }"

    def program(self, rules: list[str]) -> str:
        pattern = _balanced_union(rules) if rules else "FILTER(false)"  # an empty pattern would give one empty row
        return f"SELECT DISTINCT ?head ?relation ?tail ?weight WHERE {{\n  {pattern}\n}}"

    def facts(self) -> Iterator[str]:
        return map(n_triple, self.triples())
