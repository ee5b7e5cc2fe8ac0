"""Rules and facts in the part of Cypher that Neo4j and LadybugDB share."""

import re
from collections.abc import Iterator

from nsrules.rules.clauses import Term
from nsrules.rules.exports.language import Language
from nsrules.rules.listing import HornRule
from nsrules.util.progress import log

_UNWRITABLE = re.compile(r"[`\\\x00-\x1f]")  # engines disagree on escapes inside a quoted identifier


def _string(name: str) -> str:
    escaped = name.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


class Cypher(Language):
    comment_sign = "//"
    data_model = "An entity is a node with its name in the property `name`; a relation is an edge's type."

    def reason_to_leave_out(self, rule: HornRule) -> str | None:
        if reason := super().reason_to_leave_out(rule):
            return reason
        _, *body = self.atoms(rule)
        if any(_UNWRITABLE.search(self.graph.relations[atom.relation]) for atom in body):
            return "rules over a relation with a backtick, backslash or control character"
        return None

    def _name(self, term: Term) -> str:
        return f"{term}.name" if isinstance(term, str) else _string(self.graph.entities[term])

    def _node(self, term: Term) -> str:
        return f"({term})" if isinstance(term, str) else f"({{name: {self._name(term)}}})"

    def _differs(self, first: Term, second: Term) -> str:
        """Compare nodes and not their names: a comparison with a missing name is null, which would drop the row."""
        if isinstance(first, str) and isinstance(second, str):
            return f"{first} <> {second}"
        variable, constant = (first, second) if isinstance(first, str) else (second, first)
        return f"({variable}.name IS NULL OR {variable}.name <> {self._name(constant)})"

    def rule(self, rule: HornRule, identity: bool) -> str:
        head, *body = self.atoms(rule)
        # Each atom has a MATCH of its own, since within one MATCH no edge may be used twice.
        parts = [
            f"MATCH {self._node(atom.head)}-[:`{self.graph.relations[atom.relation]}`]->{self._node(atom.tail)}"
            for atom in body
        ]
        conditions = [self._differs(first, second) for first, second in self.differences(rule, identity)]
        if conditions:
            parts.append("WHERE " + " AND ".join(conditions))
        columns = [
            f"{self._name(head.head)} AS head",
            f"{_string(self.graph.relations[head.relation])} AS relation",
            f"{self._name(head.tail)} AS tail",
            f"{rule.weight:.6f} AS weight",
        ]
        parts.append("RETURN DISTINCT " + ", ".join(columns))
        return " ".join(parts)

    def program(self, rules: list[str]) -> str:
        return "\nUNION\n".join(rules)

    def facts(self) -> Iterator[str]:
        unwritable = {name for name in self.graph.relations.names if _UNWRITABLE.search(name)}
        for name in sorted(unwritable):
            log.warning("Left out the facts of %r, a name that Cypher engines would read differently", name)
        # Without the index, Neo4j scans all nodes to find the two ends of each fact.
        yield "CREATE INDEX entity_name IF NOT EXISTS FOR (e:Entity) ON (e.name);"
        for name in self.graph.entities.names:
            yield f"CREATE (:Entity {{name: {_string(name)}}});"
        for head, relation, tail in self.triples():
            if relation not in unwritable:
                ends = f"(h:Entity {{name: {_string(head)}}}), (t:Entity {{name: {_string(tail)}}})"
                yield f"MATCH {ends} CREATE (h)-[:`{relation}`]->(t);"
