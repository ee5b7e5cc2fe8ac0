"""Write the whole model as one SQL query, in the dialect that DuckDB and Spark have in common.

The rules are stored as data: a table holds the trie of each relation's bodies. One join per step advances all bodies,
and masses are summed after every step, so paths are never enumerated. Names appear only in tables of constants.
`rule_tests` filters the steps that have tests, and `constants` adds the rules with constants.
"""

from collections.abc import Container, Mapping, Sequence

from nsrules.data import Dataset
from nsrules.graph.premises import Premise, Test
from nsrules.graph.self_loops import has_self_loops
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.learners.plain_rules.sql import rule_tests
from nsrules.learners.plain_rules.sql.constants import constant_parts
from nsrules.learners.plain_rules.sql.literals import Value, spellings_table, values_table
from nsrules.predictors.base import MIN_SLOPE, Curve

_ROOT = -1  # the node of the empty body; also a placeholder that matches no id

_HEADING = """\
-- Plain rules from nsrules. Reads facts(head, relation, tail) and asked(head, relation).
-- Gives the score and the probability of each tail that a rule reaches and that facts lacks.
-- It leaves out the model's negatives, and head = tail unless the relation has such a fact, here or in the model.
-- With R relations, step r walks relation r, step R + r walks it backwards, and step 2R is any of those."""

_GRAPH = """\
nsr_facts AS (SELECT head, relation, tail FROM facts WHERE head <> '' AND relation <> '' AND tail <> ''),
nsr_stated AS (
  SELECT DISTINCT f.head, r.id AS relation, f.tail
  FROM nsr_facts f JOIN nsr_relation_names r ON r.spelling = f.relation),
nsr_asked AS (
  SELECT DISTINCT a.head, r.id AS relation
  FROM asked a JOIN nsr_relation_names r ON r.spelling = a.relation WHERE a.head <> ''),
nsr_walked AS (SELECT * FROM nsr_stated{without_excluded}),
nsr_steps AS (
  SELECT head AS source, relation AS step, tail AS target, relation + {relations} AS back FROM nsr_walked
  UNION ALL SELECT tail, relation + {relations}, head, relation FROM nsr_walked
  UNION ALL SELECT head, {linked}, tail, {linked} FROM nsr_walked
  UNION ALL SELECT tail, {linked}, head, {linked} FROM nsr_walked),
nsr_degrees AS (
  SELECT source AS entity, step, CAST(COUNT(*) AS DOUBLE) AS degree FROM nsr_steps GROUP BY source, step),
nsr_edges AS (
  SELECT s.source, s.step, s.target, l.degree AS leaving, a.degree AS arriving
  FROM nsr_steps s
  JOIN nsr_degrees l ON l.entity = s.source AND l.step = s.step
  JOIN nsr_degrees a ON a.entity = s.target AND a.step = s.back),
nsr_mass_0 AS (
  SELECT head, relation, {root} AS node, head AS entity, 1E0 AS mass, 0E0 AS arriving FROM nsr_asked)"""

# A *move* is the mass that one edge carries in one step.
_MOVES = """\
SELECT m.head, m.relation, n.node, e.source, e.target, m.mass / SQRT(e.leaving * e.arriving) AS mass, e.arriving
    FROM nsr_mass_{before} m
    JOIN nsr_nodes n ON n.relation = m.relation AND n.parent = m.node
    JOIN nsr_edges e ON e.source = m.entity AND e.step = n.step{cut}"""

_STEP = """\
nsr_mass_{after} AS (
  SELECT head, relation, node, target AS entity, SUM(mass) AS mass, MAX(arriving) AS arriving
  FROM ({moves}) moves
  GROUP BY head, relation, node, target)"""

_SCORES = """\
nsr_families AS (
  SELECT m.head, m.relation, m.entity AS tail, MAX(r.weight) * LN(1 + SUM(r.gain * m.mass)) AS evidence
  FROM ({masses}) m
  JOIN nsr_rules r ON r.node = m.node
  GROUP BY m.head, m.relation, m.entity, r.family),
nsr_evidence AS (
  SELECT head, relation, tail, SUM(evidence) AS evidence
  FROM (SELECT * FROM nsr_families{constants}) terms
  GROUP BY head, relation, tail),
nsr_prior AS (
  SELECT p.relation, p.of_x, d.entity, SUM(p.weight * CASE WHEN p.counts = 1 THEN LN(1 + d.degree) ELSE 1 END) AS prior
  FROM nsr_priors p JOIN nsr_degrees d ON d.step = p.step
  WHERE p.relation IN (SELECT relation FROM nsr_asked)
  GROUP BY p.relation, p.of_x, d.entity),
nsr_scores AS (
  SELECT e.head, r.name AS relation, e.tail, r.cap,
    r.low_knot, r.high_knot, r.at_low_knot, r.slope_below, r.slope_between, r.slope_above,
    e.evidence + COALESCE(x.prior, 0) + COALESCE(y.prior, 0)
      + CASE WHEN e.head = e.tail THEN r.itself ELSE 0 END AS score
  FROM nsr_evidence e
  JOIN nsr_relations r ON r.id = e.relation
  LEFT JOIN nsr_prior x ON x.relation = e.relation AND x.of_x = 1 AND x.entity = e.head
  LEFT JOIN nsr_prior y ON y.relation = e.relation AND y.of_x = 0 AND y.entity = e.tail
  LEFT JOIN nsr_stated s ON s.head = e.head AND s.relation = e.relation AND s.tail = e.tail
  LEFT JOIN nsr_negatives n ON n.head = e.head AND n.relation = e.relation AND n.tail = e.tail
  LEFT JOIN (SELECT DISTINCT relation FROM nsr_stated WHERE head = tail) l ON l.relation = e.relation
  WHERE s.head IS NULL AND n.head IS NULL AND (e.head <> e.tail OR r.has_self_loop = 1 OR l.relation IS NOT NULL)),
nsr_log_odds AS (
  SELECT head, relation, tail, score, cap,
    at_low_knot + slope_below * LEAST(score - low_knot, 0) + slope_above * GREATEST(score - high_knot, 0)
      + slope_between * (LEAST(GREATEST(score, low_knot), high_knot) - low_knot) AS log_odds
  FROM nsr_scores)
SELECT head, relation, tail, score,
  1 / (1 + EXP(LEAST(-LEAST(log_odds, cap + {least_slope} * (log_odds - cap)), 700))) AS probability
FROM nsr_log_odds"""


class _BodyTrie:
    """A trie of all relations' bodies, with one node per distinct prefix of steps and their tests."""

    def __init__(self, relation_count: int) -> None:
        self.anywhere = 2 * relation_count + 1  # the pseudo-step of an empty body, which can reach any entity
        self.nodes: dict[tuple[int, int, int, tuple[Test, ...]], int] = {}  # by relation, parent, step and tests
        self.guarded: list[rule_tests.Guarded] = []

    def add(self, relation: int, premise: Premise) -> int:
        """Insert a premise, and return the node at which it ends."""
        node = _ROOT
        for depth, step in enumerate(premise.body or (self.anywhere,)):
            tests = premise.tests_of_step(depth)
            key = (relation, node, step, tests)
            if key not in self.nodes and tests:
                self.guarded.append(rule_tests.Guarded(len(self.nodes), depth, tests, has_edges=bool(premise.body)))
            node = self.nodes.setdefault(key, len(self.nodes))
        return node


def _model_tables(
    sections: Mapping[int, RelationRules], curves: Mapping[int, Curve], data: Dataset, trie: _BodyTrie
) -> list[str]:
    """Write the model's parameters, and fill the trie. VALUES cannot be empty, so some tables get a placeholder row."""
    rule_rows: list[Sequence[Value]] = [(_ROOT, 0, 0.0, 0.0)]
    prior_rows: list[Sequence[Value]] = [(_ROOT, 0, _ROOT, 0, 0.0)]
    for relation, rules in sections.items():
        for member in rules.members():
            rule_rows.append((trie.add(relation, member.premise), member.family, member.weight, member.gain))
        for end, feature, weight in rules.priors:
            prior_rows.append((relation, int(end == "X"), feature.step, int(feature.counts), weight))
    node_rows: list[Sequence[Value]] = [(_ROOT, _ROOT, _ROOT, _ROOT)]
    node_rows += [(node, relation, parent, step) for (relation, parent, step, _), node in trie.nodes.items()]
    has_self_loop = has_self_loops(data.graph.stated)
    relation_rows = [
        (relation, data.relations[relation], int(has_self_loop[relation]), rules.itself, *curves[relation])
        for relation, rules in sections.items()
    ]
    return [
        spellings_table("nsr_relation_names", data.relations),
        values_table("nsr_relations", f"id, name, has_self_loop, itself, {', '.join(Curve._fields)}", relation_rows),
        values_table("nsr_nodes", "node, relation, parent, step", node_rows),
        values_table("nsr_rules", "node, family, weight, gain", rule_rows),
        values_table("nsr_priors", "relation, of_x, step, counts, weight", prior_rows),
    ]


def _negatives_table(data: Dataset, relations: Container[int]) -> str:
    """Write the negatives of these relations, including those with an entity that is not in the model's graph."""
    triples = set(map(data.known_false.named, data.known_false.facts)).union(*data.waiting_negatives.values())
    rows = [(head, data.relations.ids.get(name, _ROOT), tail) for head, name, tail in sorted(triples)]
    wanted = [row for row in rows if row[1] in relations]
    return values_table("nsr_negatives", "head, relation, tail", [("", _ROOT, ""), *wanted])


def model_query(
    sections: Mapping[int, RelationRules], curves: Mapping[int, Curve], hub_limit: int | None, data: Dataset
) -> str:
    """Write the query that scores with these relations' rules, and maps scores to probabilities with their `curves`.

    `data` is the model's own dataset. Facts of its excluded relations are not walked and do not count towards degrees,
    but they are still treated as stated.
    """
    relations = data.relations
    excluded = data.graph.excluded
    without_excluded = f" WHERE relation NOT IN ({', '.join(map(str, excluded))})" if excluded else ""
    trie = _BodyTrie(len(relations))
    parts = _model_tables(sections, curves, data, trie)
    constants = constant_parts(sections, first_node=len(trie.nodes))
    guarded = trie.guarded + constants.guarded
    parts += constants.tables
    parts.append(_negatives_table(data, sections))
    parts.append(
        _GRAPH.format(
            relations=len(relations), linked=2 * len(relations), root=_ROOT, without_excluded=without_excluded
        )
    )
    parts += rule_tests.tables(guarded, data.attributes, constants.entities)
    max_length = max((premise.last for rules in sections.values() for premise in rules.premises()), default=1)
    for depth in range(max_length):
        cut = f"\n    WHERE m.arriving <= {hub_limit} AND e.leaving <= {hub_limit}" if hub_limit and depth else ""
        moves = rule_tests.passing(_MOVES.format(before=depth, cut=cut), trie.guarded, depth)
        parts.append(_STEP.format(after=depth + 1, moves=moves))
    masses = " UNION ALL ".join(f"SELECT * FROM nsr_mass_{depth + 1}" for depth in range(max_length))
    parts.append(_SCORES.format(masses=masses, constants=constants.evidence, least_slope=MIN_SLOPE))
    return _HEADING + rule_tests.heading(guarded) + "\nWITH\n" + ",\n".join(parts)
