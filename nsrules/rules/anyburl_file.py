"""Writing AnyBURL's rule files: predictions, correct predictions, their ratio and the rule, separated by tabs."""

import re
from collections.abc import Iterable, Iterator

from nsrules.graph.names import Names
from nsrules.kernels.clauses import SELF
from nsrules.rules.clauses import Atom, Clause, Term
from nsrules.rules.part_parsing import ITSELF
from nsrules.util.display import abridged, counted
from nsrules.util.progress import log

_UNWRITABLE = re.compile(r"[\s(),]|<=")


def rule_lines(rules: Iterable[tuple[Clause, int, int]], entities: Names, relations: Names) -> Iterator[str]:
    """Write each (clause, predictions, correct). Rules that the format cannot hold are left out and reported."""
    unwritable: list[str] = []
    left_out = 0
    for clause, predictions, correct in rules:
        names = _unwritable_names(clause.atoms(len(relations)), entities, relations)
        if names:
            left_out += 1
            unwritable += names
            continue
        for form in _forms(clause, len(relations)):
            text = _rule_text(form, entities, relations)
            yield f"{predictions}\t{correct}\t{correct / max(predictions, 1)}\t{text}"
    if left_out:
        log.warning(
            "Left out %s: AnyBURL's format cannot hold the names %s. --format json can.",
            counted(left_out, "rule"),
            abridged([repr(name) for name in dict.fromkeys(unwritable)]),
        )


def _unwritable_names(atoms: list[Atom], entities: Names, relations: Names) -> list[str]:
    """List the names that AnyBURL or PyClause would misread as punctuation, a variable or a self-loop."""
    names = [relations[atom.relation] for atom in atoms if _UNWRITABLE.search(relations[atom.relation])]
    constants = [entities[term] for atom in atoms for term in atom.terms if not isinstance(term, str)]
    for name in constants:
        like_a_variable = len(name) == 1 or (name.isalpha() and name.isupper())
        if like_a_variable or name == ITSELF or _UNWRITABLE.search(name):
            names.append(name)
    return names


def _forms(clause: Clause, relation_count: int) -> list[Clause]:
    """Return both forms of a self-loop rule: h(X,me_myself_i) for tail queries, and h(me_myself_i,Y) for heads."""
    if clause.constant != SELF:
        return [clause]
    relation = clause.head % relation_count
    return [clause._replace(head=relation), clause._replace(head=relation + relation_count)]


def _rule_text(clause: Clause, entities: Names, relations: Names) -> str:
    def name(term: Term) -> str:
        return term if isinstance(term, str) else entities[term]

    texts = []
    for operator, atom in zip((clause.head, *clause.body), clause.atoms(len(relations)), strict=True):
        head, tail = name(atom.head), name(atom.tail)
        if atom.head == atom.tail:  # me_myself_i takes the place of the step's target
            if operator < len(relations):
                tail = ITSELF
            else:
                head = ITSELF
        texts.append(f"{relations[atom.relation]}({head},{tail})")
    return f"{texts[0]} <= {', '.join(texts[1:])}"
