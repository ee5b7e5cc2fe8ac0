"""A Horn clause whose body is a path, with or without constants, and its counts on a graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.paths import Body
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses import BODY, CONSTANT, END, HEAD, LENGTH, SELF, Counts, count_clauses, find_path

Atom = tuple[int, str | int, str | int]  # a relation and two terms: variables by name, constants by id
_INNER_VARIABLES = "ABCDEFGHIJKL"


class Clause(NamedTuple):
    """The body is walked from a variable V, and concludes head(V, constant); an inverse head swaps the two.

    With no constant the rule is cyclic: the head is forward, and the body ends in its second argument.
    With SELF it concludes head(V, V). Otherwise the body ends in the entity `end`, or in a free variable.
    """

    head: int
    body: Body
    constant: int = NONE
    end: int = NONE

    @classmethod
    def from_row(cls, row: Sequence[int]) -> "Clause":
        return cls(row[HEAD], tuple(row[BODY : BODY + row[LENGTH]]), row[CONSTANT], row[END])

    def terms(self, relation_count: int) -> list[str | int]:
        """What the body passes, in order."""
        terms: list[str | int] = ["X" if self.head < relation_count else "Y", *_INNER_VARIABLES[: len(self.body)]]
        if self.body and (self.constant == NONE or self.end != NONE):
            terms[-1] = "Y" if self.constant == NONE else self.end
        return terms

    def atoms(self, relation_count: int) -> list[Atom]:
        """The head, then the body."""

        def atom(source: str | int, operator: int, target: str | int) -> Atom:
            backward, relation = divmod(operator, relation_count)
            return (relation, target, source) if backward else (relation, source, target)

        terms = self.terms(relation_count)
        concluded = {NONE: "Y", SELF: terms[0]}.get(self.constant, self.constant)
        return [atom(terms[0], self.head, concluded), *map(atom, terms, self.body, terms[1:])]

    def text(
        self, entities: Names, relations: Names, labels: bool = False, head: str | None = None, verb: str = "←"
    ) -> str:
        """Such as `aunt(X, Y) ← sister(X, A) ∧ mother(A, Y)`."""

        def name(names: Names, index: int) -> str:
            return names.shown(index) if labels else names[index]

        def term(value: str | int) -> str:
            if isinstance(value, str):
                return value
            text = name(entities, value)
            return f'"{text}"' if len(text) == 1 and text.isupper() else text  # a constant must not read as a variable

        atoms = self.atoms(len(relations))
        words = [name(relations, relation) for relation, _, _ in atoms]
        words[0] = head or words[0]
        first, *rest = (f"{word}({term(h)}, {term(t)})" for word, (_, h, t) in zip(words, atoms, strict=True))
        return f"{first} {verb} {' ∧ '.join(rest)}" if rest else first


def chain_clause(relation: int, body: Body) -> Clause:
    """A chain of no steps stays where it began."""
    return Clause(relation, body, NONE if body else SELF)


def to_rows(clauses: Sequence[Clause], width: int = 0) -> np.ndarray:
    """[M, 4 + the longest body], as the kernels take them."""
    width = max(width, *(len(clause.body) for clause in clauses), 1)
    rows = [(c.head, c.constant, c.end, len(c.body), *c.body, *[NONE] * (width - len(c.body))) for c in clauses]
    return np.array(rows, np.int32).reshape(-1, BODY + width)


def count(graph: Graph, rows: np.ndarray, identity: bool = True, budget: int = 2**60, pca: bool = False) -> Counts:
    """Exact, unless a clause takes more than `budget` edges: then its counts are those of a sample."""
    return count_clauses(graph, rows, identity, budget, pca)


def pca_confidence(graph: Graph, rows: np.ndarray, counts: Counts) -> np.ndarray:
    """AMIE's measure: a prediction counts as wrong only if the graph knows another answer to it.

    "Another answer" is asked on the side where the relation is more nearly a function.
    """
    owners = np.bincount(graph.fan_operators, minlength=graph.stay)
    own, other = owners[rows[:, HEAD]], owners[graph.inverse(rows[:, HEAD])]
    from_source = (own > other) | ((own == other) & (rows[:, HEAD] < len(graph.relations)))
    return counts.correct / np.where(from_source, counts.with_known_subject, counts.with_known_object).clip(min=1)


def grounding(
    graph: Graph, clause: Clause, source: int, target: int, identity: bool = True, query: Queries | None = None
) -> list[int]:
    """The entities of one path by which the clause concludes head(source, target), which it must."""
    return find_path(graph, to_rows([clause])[0], source, target, identity, query)


def path_facts(graph: Graph, body: Body, path: Sequence[int]) -> list[tuple[int, int, int]]:
    return list(map(graph.as_fact, path, body, path[1:]))
