"""Rules with constants in SQL. They are the rows of one table, joined to the cells that pass their tests."""

from collections.abc import Mapping
from typing import NamedTuple

from nsrules.graph.premises import Test
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.learners.plain_rules.sql.literals import values_table
from nsrules.learners.plain_rules.sql.rule_tests import Guarded

# As in `PlainRules.concluded_entities`, a graph gains the answers of the rules that may fire in it.
_ENTITIES = """
  UNION SELECT r.answer FROM nsr_constants r JOIN nsr_checks k ON k.node = r.node JOIN nsr_columns c ON c.id = k.col
  WHERE c.kind = 'category' OR k.label IN (SELECT target FROM nsr_steps)"""

# A rule that tests X names the tail. One that tests Y names the head, and reaches every entity that passes.
_EVIDENCE = """
    UNION ALL SELECT q.head, q.relation, r.answer, r.weight
    FROM nsr_asked q
    JOIN nsr_cells a ON a.entity = q.head
    JOIN nsr_checks k ON k.place = 0 AND k.col = a.col AND k.label = a.label AND k.lowest <= a.amount
    JOIN nsr_constants r ON r.node = k.node AND r.relation = q.relation
    UNION ALL SELECT q.head, q.relation, a.entity, r.weight
    FROM nsr_asked q
    JOIN nsr_constants r ON r.answer = q.head AND r.relation = q.relation
    JOIN nsr_checks k ON k.place = 1 AND k.node = r.node
    JOIN nsr_cells a ON a.col = k.col AND a.label = k.label AND a.amount >= k.lowest"""


class ConstantParts(NamedTuple):
    """What the rules with constants add to the query. All parts are empty if there are no such rules."""

    tables: list[str]
    guarded: list[Guarded]  # one for each distinct test
    entities: str  # a UNION with the graph's entities
    evidence: str  # a UNION with the families' rows of (head, relation, tail, evidence)


def constant_parts(sections: Mapping[int, RelationRules], first_node: int) -> ConstantParts:
    """Write the parts. The tests are numbered as nodes from `first_node`, which is past those of the trie."""
    nodes: dict[Test, int] = {}
    rows = []
    for relation, rules in sections.items():
        for rule in rules.constants:
            rows.append((relation, nodes.setdefault(rule.test, first_node + len(nodes)), rule.answer, rule.weight))
    if not rows:
        return ConstantParts([], [], "", "")
    guarded = [Guarded(node, depth=0, tests=(test,), has_edges=True) for test, node in nodes.items()]
    table = values_table("nsr_constants", "relation, node, answer, weight", rows)
    return ConstantParts([table], guarded, _ENTITIES, _EVIDENCE)
