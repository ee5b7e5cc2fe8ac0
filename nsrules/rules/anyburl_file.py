"""AnyBURL's rule files: predictions, correct predictions, their ratio and the rule, separated by tabs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nsrules.data.source import read_text
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses import SELF
from nsrules.rules.clauses import Clause
from nsrules.settings import MOST_STEPS
from nsrules.util.display import counted
from nsrules.util.progress import log

_ITSELF = "me_myself_i"  # AnyBURL's constant for a self-loop
_ARROW = re.compile(r"\s*(?:<=|←)\s*")
_BETWEEN_ATOMS = re.compile(r"(?<=\))\s*[,∧]\s*(?=[^(),]+\()")
_ATOM = re.compile(r"(.+?)\((?:\s*([A-Z])\s*,\s*(.+?)|\s*(.+?)\s*,\s*([A-Z])|(.+?),(.+?))\s*\)")
_UNWRITABLE = re.compile(r"[\s(),]|<=")


@dataclass(frozen=True)
class RuleLine:
    number: int
    text: str
    clause: Clause
    counts: tuple[int, int] | None  # predictions and correct ones, if the line has them


def _is_variable(term: str) -> bool:
    return len(term) == 1 and "A" <= term <= "Z"


def _atom(text: str) -> tuple[str, str, str]:
    if not (found := _ATOM.fullmatch(text.strip())):
        raise ValueError(f"expected an atom such as relation(X,Y), got {text!r}")
    relation, first, second = (group for group in found.groups() if group is not None)
    return relation, first, second


def _path(start: str, atoms: list[tuple[str, str, str]]) -> tuple[list[tuple[str, bool]], list[str]]:
    """The body as (relation, backward) steps from `start`, in whatever order it is written, and the terms it passes."""
    steps, terms, left = [], [start], list(atoms)
    while left:
        touching = [atom for atom in left if terms[-1] in atom[1:]]
        if len(touching) != 1 or not _is_variable(terms[-1]):
            raise ValueError(f"the body must be one path from {start}, through variables")
        relation, first, second = touching[0]
        left.remove(touching[0])
        steps.append((relation, first != terms[-1]))
        terms.append(second if first == terms[-1] else first)
    if len(set(terms)) < len(terms) or len(steps) > MOST_STEPS:
        raise ValueError(f"the body must be a path of at most {MOST_STEPS} atoms that passes each variable once")
    return steps, terms


def _parse(text: str) -> tuple[list[tuple[str, bool]], str | int, str | int]:
    """The head's step and then the body's, the constant, and the body's end."""
    head, *rest = _ARROW.split(text)
    if len(rest) != 1:
        raise ValueError("expected a rule such as h(X,Y) <= r(X,A), s(A,Y)")
    relation, first, second = _atom(head)
    first, second = (second if first == _ITSELF else first), (first if second == _ITSELF else second)
    if not (_is_variable(first) or _is_variable(second)):
        raise ValueError("the head needs a variable, which is one capital letter")
    backward = not _is_variable(first)
    start, other = (second, first) if backward else (first, second)
    steps, terms = _path(start, list(map(_atom, _BETWEEN_ATOMS.split(rest[0]))) if rest[0] else [])
    steps.insert(0, (relation, backward))
    if _is_variable(other) and other != start:
        if terms[-1] != other:
            raise ValueError(f"the body must lead from {start} to {other}")
        return steps, NONE, NONE
    return steps, SELF if other == start else other, NONE if _is_variable(terms[-1]) else terms[-1]


def read_rule_file(path: Path, entities: Names, relations: Names) -> tuple[list[RuleLine], Names, Names]:
    """The rules in the file's order, and the names with those added that only the file has."""
    parsed = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        *figures, text = (cell.strip() for cell in line.strip().split("\t"))
        text = text[1:-1] if text.startswith('"') and text.endswith('"') else text  # as a spreadsheet saves it
        if not text or text.startswith("#"):
            continue
        try:
            if figures and (
                len(figures) != 3 or not all(map(str.isdecimal, figures[:2])) or int(figures[1]) > int(figures[0])
            ):
                raise ValueError(
                    "expected predictions, correct predictions, their ratio and the rule, separated by tabs"
                )
            parsed.append((number, text, _parse(text), (int(figures[0]), int(figures[1])) if figures else None))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}.") from error
    if not parsed:
        raise InputError(f"{path} holds no rules.")

    relations = _extended(relations, (name for _, _, (steps, _, _), _ in parsed for name, _ in steps), path)
    entities = _extended(
        entities, (term for _, _, (_, *terms), _ in parsed for term in terms if isinstance(term, str)), path
    )
    lines = []
    for number, text, (steps, *terms), counts in parsed:
        head, *body = (relations.ids[name] + backward * len(relations) for name, backward in steps)
        constant, end = (entities.ids[term] if isinstance(term, str) else term for term in terms)
        lines.append(RuleLine(number, text, Clause(head, tuple(body), constant, end), counts))
    return lines, entities, relations


def _extended(names: Names, used: Iterable[str], path: Path) -> Names:
    if unknown := [name for name in dict.fromkeys(used) if name not in names.ids]:
        log.warning(
            "%s names %s that the data lacks, such as %r", path, counted(len(unknown), f"{names.kind} name"), unknown[0]
        )
    return Names(names.kind, names.names + unknown, names.labels)


def rule_lines(rules: Iterable[tuple[Clause, int, int]], entities: Names, relations: Names) -> Iterator[str]:
    """Lines for (clause, predictions, correct). Rules that the format cannot hold are left out and reported."""
    bad_names: dict[str, None] = {}
    left_out = 0
    for clause, predictions, correct in rules:
        atoms = clause.atoms(len(relations))
        constants = [entities[term] for atom in atoms for term in atom[1:] if not isinstance(term, str)]
        bad = [relations[atom[0]] for atom in atoms if _UNWRITABLE.search(relations[atom[0]])]
        bad += [
            n
            for n in constants
            if _UNWRITABLE.search(n) or len(n) == 1 or (n.isalpha() and n.isupper()) or n == _ITSELF
        ]
        if bad:
            left_out += 1
            bad_names.update(dict.fromkeys(bad))
            continue
        head, *body = (
            f"{relations[r]}({','.join(term if isinstance(term, str) else entities[term] for term in terms)})"
            for r, *terms in atoms
        )
        yield f"{predictions}\t{correct}\t{correct / max(predictions, 1)}\t{head} <= {', '.join(body)}"
    if left_out:
        some = ", ".join(map(repr, list(bad_names)[:10])) + ", …" * (len(bad_names) > 10)
        log.warning(
            "Left out %s: AnyBURL's format cannot hold the names %s. --format json can.",
            counted(left_out, "rule"),
            some,
        )
