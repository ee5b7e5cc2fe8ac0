"""Reading one rule, as `rules` prints it, as AnyBURL writes it, or as a person types it.

None of these quote their names, which may hold spaces, commas and brackets. So the text is cut where that gives
names or labels of the graph, and at balanced brackets where no cut does.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.graph.queries import NONE
from nsrules.kernels.clauses import SELF
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW, Clause, linked_name
from nsrules.settings import MOST_STEPS
from nsrules.util.display import printable

ITSELF = "me_myself_i"  # AnyBURL's constant for "the other argument of this atom"

ARROWS = f"<=|{ARROW}|{EXCEPTION_ARROW}"
_HEAD_END = re.compile(rf"\)\s*(?:({ARROWS})\s*|$)")
_BODY_ATOM_END = re.compile(r"\)\s*(?:([,∧])\s*|$)")
# What may stand before a rule: a figure, the mark of an exception, or any cell of a table.
_COLUMN = re.compile(r"[-+~<]?[\d.,]+%?\s+|exception:\s+|[^(]+?(?:\s{2,}|\t)")
_LABEL_AND_NAME = re.compile(r".*? \[(.+)\]")
_ATOMS_REMEMBERED = 2**16
_EXPECTED_RULE = "expected a rule such as h(X,Y) <= r(X,A), s(A,Y)"


class Term(NamedTuple):
    """An argument of an atom. A variable and an entity may have the same name."""

    name: str
    is_variable: bool


class NamedAtom(NamedTuple):
    relation: str
    head: Term
    tail: Term


class Step(NamedTuple):
    relation: str
    backward: bool


class ParsedRule(NamedTuple):
    """A `Clause` in names, which the graph may lack."""

    text: str  # as it was written, without any figures before it
    head: Step
    body: tuple[Step, ...]
    constant: str | int  # an entity's name, NONE or SELF
    end: str | int  # likewise
    exception: bool

    def relation_names(self, linked: str) -> list[str]:
        """List the relations that the rule names. In a body, `linked` stands for any relation and names none."""
        return [self.head.relation, *(step.relation for step in self.body if step.relation != linked)]

    def entity_names(self) -> list[str]:
        return [term for term in (self.constant, self.end) if isinstance(term, str)]

    def clause(self, entities: Names, relations: Names) -> Clause:
        """Turn the names into ids. A name that `entities` or `relations` lacks is refused."""

        def operator(step: Step) -> int:
            if step.relation == linked_name(relations):
                return 2 * len(relations)
            relation = relations.find(step.relation)
            return relation + len(relations) if step.backward else relation

        def entity(term: str | int) -> int:
            return entities.find(term) if isinstance(term, str) else term

        return Clause(operator(self.head), tuple(map(operator, self.body)), entity(self.constant), entity(self.end))


class WrittenNames:
    """The ways in which the names of one kind may be written."""

    def __init__(self, names: Names) -> None:
        self.names = names

    @cached_property
    def _by_printed_form(self) -> dict[str, set[str]]:
        """Map each label, and each name that prints otherwise than it is, to the names that it may stand for."""
        owners = defaultdict(set)
        for name, label in self.names.labels.items():
            owners[printable(label).strip()].add(name)
            owners[printable(f"{label} [{name}]").strip()].add(name)
        for name in self.names.names:
            printed = printable(name).strip()
            if printed != name:
                owners[printed].add(name)
        return dict(owners)

    def meanings(self, text: str) -> list[str]:
        """List the names that the text may stand for. A name comes before a label that is spelled alike."""
        stripped = text.strip()
        for name in (text, stripped):
            if name in self.names.ids:
                return [name]
        if stripped in self._by_printed_form:
            return sorted(self._by_printed_form[stripped])
        labelled = _LABEL_AND_NAME.fullmatch(stripped)  # this data may lack the label, and still have the name
        if labelled and labelled[1] in self.names.ids:
            return [labelled[1]]
        return []

    def name(self, text: str) -> str:
        """Return the name that the text stands for, or the text itself if the graph has no such name or label."""
        meanings = self.meanings(text)
        if len(meanings) > 1:
            choices = ", ".join(map(repr, meanings[:8]))
            raise InputError(f"the label {text!r} belongs to more than one {self.names.kind}; use a name: {choices}")
        return meanings[0] if meanings else text.strip()

    def unquoted(self, text: str) -> str:
        """Take off the quotes in which a constant of one capital letter is printed."""
        quoted = re.fullmatch(r'\s*"(\w)"\s*', text)
        if quoted and not self.meanings(text):
            return quoted[1]
        return text


class _WrittenAtom(NamedTuple):
    """One way to divide the text of an atom."""

    relation: str
    arguments: tuple[str, str]


class _Cut(NamedTuple):
    """An atom taken from the front of a text."""

    atom: NamedAtom
    separator: str | None  # the arrow or conjunction that follows it
    rest: str


class RuleParser:
    """Reads rules about one graph. Keep one for many rules, since it indexes the labels when it first needs them."""

    def __init__(self, entities: Names, relations: Names) -> None:
        self._entities = WrittenNames(entities)
        self._relations = WrittenNames(relations)
        self.linked = linked_name(relations)
        self._known_atom = lru_cache(_ATOMS_REMEMBERED)(self._read_known_atom)  # a file repeats the same atoms

    def parse(self, line: str) -> ParsedRule:
        """Read one rule, with names or labels, and pass over any figures that stand before it.

        The message of an `InputError` is a clause, to follow the place where the rule was found.
        """
        text, cut = self._cut_head(line.strip())
        columns = line.strip().removesuffix(text)
        exception = cut.separator == EXCEPTION_ARROW or "exception:" in columns
        head = cut.atom
        body = []
        while cut.rest:
            cut = self._cut_body_atom(cut.rest)
            body.append(cut.atom)
        return rule_from_atoms(text, head, body, exception)

    def _cut_head(self, line: str) -> tuple[str, _Cut]:
        """Find where the rule begins. Return its text and its head."""
        texts = [line]
        while column := _COLUMN.match(texts[-1]):
            texts.append(texts[-1][column.end() :])
        for text in texts:  # the longest first, because a relation's name may begin like a figure
            cut = self._known_cut(text, _HEAD_END)
            if cut:
                return text, cut
        cut = self._likeliest_cut(texts[-1], _HEAD_END)
        if cut is None:
            raise InputError(_EXPECTED_RULE)
        return texts[-1], cut

    def _cut_body_atom(self, text: str) -> _Cut:
        cut = self._known_cut(text, _BODY_ATOM_END) or self._likeliest_cut(text, _BODY_ATOM_END)
        if cut is None:
            raise InputError(f"expected an atom such as relation(X,Y), got {text!r}")
        return cut

    def _known_cut(self, text: str, atom_end: re.Pattern[str]) -> _Cut | None:
        """Take the shortest atom whose relation and constants the graph has."""
        for end in atom_end.finditer(text):
            atom = self._known_atom(text[: end.start()])
            if atom:
                return _Cut(atom, end[1], text[end.end() :])
        return None

    def _read_known_atom(self, text: str) -> NamedAtom | None:
        for written in _divisions(text):
            known_relation = self._relations.meanings(written.relation) or written.relation == self.linked
            if known_relation and all(map(self._is_known_term, written.arguments)):
                return self._atom(written)
        return None

    def _likeliest_cut(self, text: str, atom_end: re.Pattern[str]) -> _Cut | None:
        """Take the shortest atom that leaves no bracket open in a name that the graph lacks, or else the shortest."""
        candidates = [(written, end) for end in atom_end.finditer(text) for written in _divisions(text[: end.start()])]
        if not candidates:
            return None
        whole = (candidate for candidate in candidates if self._has_whole_names(candidate[0]))
        written, end = next(whole, candidates[0])
        return _Cut(self._atom(written), end[1], text[end.end() :])

    def _has_whole_names(self, written: _WrittenAtom) -> bool:
        if not (self._relations.meanings(written.relation) or _is_balanced(written.relation)):
            return False
        return all(self._is_known_term(term) or _is_balanced(term) for term in written.arguments)

    def _is_known_term(self, text: str) -> bool:
        return (
            is_variable(text) or text.strip() == ITSELF or bool(self._entities.meanings(self._entities.unquoted(text)))
        )

    def _term(self, text: str) -> Term:
        if is_variable(text):
            return Term(text.strip(), is_variable=True)
        return Term(self._entities.name(self._entities.unquoted(text)), is_variable=False)

    def _atom(self, written: _WrittenAtom) -> NamedAtom:
        head, tail = map(self._term, written.arguments)
        if ITSELF not in self._entities.names.ids:
            if head.name == ITSELF:
                head = tail
            elif tail.name == ITSELF:
                tail = head
        return NamedAtom(self._relations.name(written.relation), head, tail)


def is_variable(text: str) -> bool:
    """Tell whether an argument is a variable, which is one capital letter."""
    letter = text.strip()
    return len(letter) == 1 and "A" <= letter <= "Z"


def _is_balanced(text: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            return False
    return depth == 0


def _divisions(text: str) -> Iterator[_WrittenAtom]:
    """Yield every way to read the text as `relation(first, second`, which is an atom up to its closing bracket."""
    opening = text.find("(", 1)
    while opening >= 0:
        for arguments in _argument_pairs(text[opening + 1 :]):
            yield _WrittenAtom(text[:opening], arguments)
        opening = text.find("(", opening + 1)


def _argument_pairs(text: str) -> list[tuple[str, str]]:
    """Split at the first comma or at the last: one argument must be a variable, so no other comma can part them."""
    pairs = []
    for first, _, second in (text.partition(","), text.rpartition(",")):
        if first.strip() and second.strip():
            pairs.append((first, second.removeprefix(" ")))
    with_variable = [pair for pair in pairs if any(map(is_variable, pair))]
    return with_variable or pairs


def rule_from_atoms(text: str, head: NamedAtom, body: Sequence[NamedAtom], exception: bool) -> ParsedRule:
    """Check that the body is a path from a variable of the head, and put its steps in order."""
    if not (head.head.is_variable or head.tail.is_variable):
        raise InputError("the head needs a variable, which is one capital letter")
    backward = not head.head.is_variable
    start, concluded = (head.tail, head.head) if backward else (head.head, head.tail)
    steps, last_term, ends_in_loop = _path(start, body)

    constant: str | int
    if concluded == start:
        constant = SELF
    elif not concluded.is_variable:
        constant = concluded.name
    elif not body:
        raise InputError(_EXPECTED_RULE)
    elif last_term != concluded or ends_in_loop:
        raise InputError(f"the body must lead from {start.name} to {concluded.name}")
    else:
        constant = NONE

    end: str | int
    if ends_in_loop:
        end = SELF
    elif last_term.is_variable:
        end = NONE
    else:
        end = last_term.name
    return ParsedRule(text, Step(head.relation, backward), tuple(steps), constant, end, exception)


def _path(start: Term, body: Sequence[NamedAtom]) -> tuple[list[Step], Term, bool]:
    """Walk the body from `start`, in whatever order it is written.

    Return its steps, the term where it ends, and whether its last step is a self-loop such as r(A, A).
    """
    steps = []
    passed = [start]
    remaining = list(body)
    while remaining:
        here = passed[-1]
        touching = [atom for atom in remaining if here in (atom.head, atom.tail)]
        if len(touching) != 1 or not here.is_variable:
            raise InputError(f"the body must be one path from {start.name}, through variables")
        atom = touching[0]
        remaining.remove(atom)
        backward = atom.head != here
        steps.append(Step(atom.relation, backward))
        passed.append(atom.head if backward else atom.tail)

    ends_in_loop = bool(steps) and passed[-1] == passed[-2]
    if ends_in_loop:
        passed.pop()
    if len(set(passed)) < len(passed) or len(steps) > MOST_STEPS:
        raise InputError(f"the body must be a path of at most {MOST_STEPS} atoms that passes each variable once")
    return steps, passed[-1], ends_in_loop
