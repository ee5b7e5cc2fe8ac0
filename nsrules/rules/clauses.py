"""A Horn clause whose body is a path, with or without constants, and its counts on a graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.paths import Body
from nsrules.graph.premises import HasFact, IsEntity, Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses import BODY, CONSTANT, END, HEAD, LENGTH, SELF, Counts, count_clauses, find_path

ARROW = "←"
EXCEPTION_ARROW = "is less likely if"
INNER_VARIABLES = "ABCDEFGHIJKL"

Fact = tuple[int, int, int]  # the ids of head, relation and tail
Term = str | int  # a variable's name, or an entity's id


class Atom(NamedTuple):
    """relation(head, tail), in the direction that the graph states facts. With R relations, R is the wildcard."""

    relation: int
    head: Term
    tail: Term

    @classmethod
    def of_step(cls, source: Term, operator: int, target: Term, relation_count: int) -> "Atom":
        """Make the atom that a step walks. An inverse operator walks it from its tail to its head."""
        if operator < relation_count:
            return cls(operator, source, target)
        if operator == 2 * relation_count:
            return cls(relation_count, source, target)
        return cls(operator - relation_count, target, source)

    @property
    def terms(self) -> tuple[Term, Term]:
        return self.head, self.tail

    def text(self, entities: Names, relations: Names, labels: bool = False, relation: str | None = None) -> str:
        """Write the atom, with labels in place of names if `labels`. `relation` overrides the relation's name."""

        def name(names: Names, index: int) -> str:
            return names.shown(index) if labels else names[index]

        def term(value: Term) -> str:
            if isinstance(value, str):
                return value
            return constant_text(name(entities, value))

        if relation is None:
            relation = linked_name(relations) if self.relation == len(relations) else name(relations, self.relation)
        return f"{relation}({term(self.head)}, {term(self.tail)})"


def constant_text(name: str) -> str:
    """Write an entity constant, in quotes if it would read as a variable."""
    if name == "_" or (len(name) == 1 and name.isupper()):
        return f'"{name}"'
    return name


def linked_name(relations: Names) -> str:
    """Return the name of the wildcard step: `linked`, with stars appended if a relation has that name."""
    name = "linked"
    while name in relations.ids or name in relations.labels.values():
        name += "*"
    return name


class Clause(NamedTuple):
    """A rule whose body is a path from a variable V, and whose head is head(V, constant).

    `head` is an operator, so an inverse head swaps the two arguments. If `constant` is NONE, the rule is *cyclic*: the
    head is not an inverse, and the body ends in the head's second argument. If it is SELF, the head is head(V, V).

    The body of a rule that is not cyclic ends in the entity `end`, in a free variable if `end` is NONE, or in a
    self-loop such as r(A, A) if `end` is SELF. Only a cyclic body may have wildcard steps, which have the operator 2R
    and follow any fact in either direction.
    """

    head: int
    body: Body
    constant: int = NONE
    end: int = NONE

    @classmethod
    def from_row(cls, row: Sequence[int]) -> "Clause":
        """Read one row of `to_rows`."""
        return cls(row[HEAD], tuple(row[BODY : BODY + row[LENGTH]]), row[CONSTANT], row[END])

    def terms(self, relation_count: int) -> list[Term]:
        """List the terms that the body passes, in order."""
        start = "X" if self.head < relation_count else "Y"
        terms: list[Term] = [start, *INNER_VARIABLES[: len(self.body)]]
        if not self.body:
            return terms
        if self.constant == NONE:
            terms[-1] = "Y"
        elif self.end == SELF:
            terms[-1] = terms[-2]
        elif self.end != NONE:
            terms[-1] = self.end
        return terms

    def atoms(self, relation_count: int) -> list[Atom]:
        """List the head, then the body."""
        terms = self.terms(relation_count)
        concluded: Term = self.constant
        if self.constant == NONE:
            concluded = "Y"
        elif self.constant == SELF:
            concluded = terms[0]

        atoms = [Atom.of_step(terms[0], self.head, concluded, relation_count)]
        for i, operator in enumerate(self.body):
            atoms.append(Atom.of_step(terms[i], operator, terms[i + 1], relation_count))
        return atoms

    def text(
        self, entities: Names, relations: Names, labels: bool = False, head: str | None = None, verb: str = ARROW
    ) -> str:
        """Write the clause, such as `aunt(X, Y) ← sister(X, A) ∧ mother(A, Y)`. `parsing.RuleParser` reads it back.

        `labels` writes labels in place of names. `head` renames the head's relation, and `verb` replaces the arrow.
        """
        head_atom, *body_atoms = self.atoms(len(relations))
        conclusion = head_atom.text(entities, relations, labels, head)
        if not body_atoms:
            return conclusion
        return f"{conclusion} {verb} {' ∧ '.join(atom.text(entities, relations, labels) for atom in body_atoms)}"


def chain_clause(relation: int, body: Body) -> Clause:
    """Make the cyclic clause of a chain. A chain of no steps stays where it began, and so concludes a self-loop."""
    return Clause(relation, body, NONE if body else SELF)


def premise_clause(graph: Graph, relation: int, premise: Premise) -> Clause | None:
    """Return a plain rule as a clause, if it has no tests or concludes a constant from a fact with a constant."""
    match premise:
        case body, ():
            return Clause(relation, body)
        case (), (HasFact() as test, IsEntity() as answer) | (IsEntity() as answer, HasFact() as test):
            constant, end = graph.entities.encode([answer.entity, test.entity or ""]).tolist()
            if NONE not in (constant, end) and test.at_least == 1 and test.variable != answer.variable:
                return Clause(graph.inverse(relation) if test.variable else relation, test.steps, constant, end)
    return None


def to_rows(clauses: Sequence[Clause], width: int = 0) -> np.ndarray:
    """Encode M clauses as rows [M, 4 + L] for the kernels. L is the longest body's length, and at least `width`."""
    longest = max((len(clause.body) for clause in clauses), default=0)
    width = max(width, longest, 1)
    rows = []
    for clause in clauses:
        padding = [NONE] * (width - len(clause.body))
        rows.append((clause.head, clause.constant, clause.end, len(clause.body), *clause.body, *padding))
    return np.array(rows, np.int32).reshape(-1, BODY + width)


def count(graph: Graph, rows: np.ndarray, identity: bool = True, budget: int = 2**60, pca: bool = False) -> Counts:
    """Count the clauses exactly, or on a sample for a clause that would visit more than `budget` edges.

    `identity` asks for object identity, and `pca` for the counts of known subjects and objects.
    """
    return count_clauses(graph, rows, identity, budget, pca)


def pca_operators(graph: Graph, heads: np.ndarray) -> np.ndarray:
    """Return each head or its inverse, whichever has more sources and is therefore closer to a function."""
    entities_with = np.bincount(graph.segment_operators, minlength=graph.stay)  # [2R], by operator
    forward = heads % len(graph.relations)
    backward = graph.inverse(forward)
    return np.where(entities_with[forward] >= entities_with[backward], forward, backward)


def pca_judged(graph: Graph, rows: np.ndarray, counts: Counts) -> np.ndarray:
    """Return [M] the denominator of AMIE's PCA confidence: the predictions whose query has a known answer."""
    heads = rows[:, HEAD]
    return np.where(pca_operators(graph, heads) == heads, counts.with_known_subject, counts.with_known_object)


def grounding(
    graph: Graph, clause: Clause, source: int, target: int, identity: bool = True, query: Queries | None = None
) -> list[int]:
    """Find the entities of one path by which the clause concludes head(source, target). There must be such a path.

    The path avoids the fact that `query` hides.
    """
    return find_path(graph, to_rows([clause])[0], source, target, identity, query)


def path_facts(graph: Graph, body: Body, path: Sequence[int], besides: Fact | None = None) -> list[Fact]:
    """List the facts that a body walks along a path of entities. A wildcard step avoids `besides` if it can."""
    facts = []
    for source, step, target in zip(path, body, path[1:], strict=False):
        operators = graph.links(np.array([source]), np.array([target]))[1].tolist() if step == graph.stay else [step]
        links = [graph.as_fact(source, operator, target) for operator in operators]
        facts.append(next((fact for fact in links if fact != besides), links[0]))
    return facts
