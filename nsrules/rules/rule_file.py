"""Reading a file of rules: in AnyBURL's format, written by a user, or printed by `rules` as text or JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nsrules.data.formats.text import read_text
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.kernels.clauses import SELF
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause
from nsrules.rules.parsing import ARROWS, ParsedRule, RuleParser, clause_of
from nsrules.rules.premise_parsing import premise_of
from nsrules.util.display import counted
from nsrules.util.progress import Progress, log

# Lines that only a printed listing has: a relation's heading, the header of a table, an example, a prior term.
_HEADING = re.compile(r".* \([\d,]+ facts?\)(?:, approximately)?(?:, cut at hubs of more than (\d{1,18}) facts)?")
_NOT_A_RULE = re.compile(rf"{_HEADING.pattern}|[\w ]+  rule|e\.g\. .*|(?:\w{{10}} +)?[-+][\d.e+-]+  (?:if|×) .*")
_TABLE_ROW = re.compile(r"[-+~<]?[\d.,]+%? {2,}")
_SHARE_AND_SUPPORT = re.compile(r"%\s+~?[\d,]+\s+<?[\d.]+%")  # only a plain rule has a percentage before its support
# In such a listing, a rule is a line with a confidence, with an arrow after an atom, or that ends in an atom.
_RULE = re.compile(rf"\d%  |\)\s*(?:{ARROWS})|(?:\([A-Z],.+|\(.+, ?[A-Z])\)$")


class RuleLine(NamedTuple):
    """A rule, with what the file says about how it was counted."""

    number: int
    rule: ParsedRule
    is_plain: bool  # it comes from a listing of plain rules
    counts: tuple[int, int] | None = None  # predictions and correct ones, if the line is in AnyBURL's format
    identity: bool = True
    widest: int | None = None
    excluded: tuple[str, ...] = ()


@contextmanager
def errors_at(path: Path, number: int) -> Iterator[None]:
    """Prefix any `InputError` raised in this block with the file and the line number."""
    try:
        yield
    except InputError as error:
        reason = str(error)
        raise InputError(f"{path}, line {number}: {reason}{'' if reason[-1] in '.?' else '.'}") from error


def read_rule_file(path: Path, graph: Graph) -> tuple[list[RuleLine], Graph]:
    """Return a file's rules in their order, and the graph with any names added that only the file has."""
    lines = _parse_lines(path, RuleParser(graph, lenient=True))
    if not lines:
        raise InputError(f"{path} holds no rules.")
    links = [link for line in lines for link in (line.rule.head, *line.rule.links)]
    relations = _with_unknown(path, graph.relations, (link.relation for link in links if link.relation is not None))
    terms = (term for link in links for term in (link.head, link.tail))
    entities = _with_unknown(path, graph.entities, (term.name for term in terms if not term.is_variable))
    return lines, Graph(entities, relations, graph.stated.facts, graph.attributes).excluding(graph.excluded)


def _parse_lines(path: Path, parser: RuleParser) -> list[RuleLine]:
    """In a printed listing, skip the lines that are not rules. In any other file, every line must be a rule."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    is_listing = any(_NOT_A_RULE.fullmatch(line) or _TABLE_ROW.match(line) for line in lines if line[:1] != "#")
    parsed = []
    widest = None  # of the latest heading
    progress = Progress("Reading lines of rules", len(lines))
    for number, line in enumerate(lines, start=1):
        progress.advance()
        if not line or line.startswith("#"):
            continue
        with errors_at(path, number):
            if line.startswith('{"'):
                parsed += _parse_json(number, line, parser)
            elif heading := _HEADING.fullmatch(line):
                widest = int(heading[1]) if heading[1] else None
            elif not is_listing or (_RULE.search(line) and not _NOT_A_RULE.fullmatch(line)):
                text, counts = _split_off_counts(line)
                rule = parser.parse(text)
                has_a_share = bool(_SHARE_AND_SUPPORT.search(rule.columns))
                parsed.append(RuleLine(number, rule, is_plain=has_a_share, counts=counts, widest=widest))
    return parsed


def _split_off_counts(line: str) -> tuple[str, tuple[int, int] | None]:
    """Split a line into the rule and, if it is in AnyBURL's format, the counts (predictions, correct)."""
    *numbers, text = (cell.strip() for cell in line.split("\t"))
    if text.startswith('"') and text.endswith('"'):  # as a spreadsheet saves it
        text = text[1:-1]
    if not numbers or not numbers[0].isdecimal():
        return text, None
    if len(numbers) != 3 or not numbers[1].isdecimal() or int(numbers[1]) > int(numbers[0]):
        raise InputError("expected predictions, correct predictions, their ratio and the rule, separated by tabs")
    return text, (int(numbers[0]), int(numbers[1]))


def _parse_json(number: int, line: str, parser: RuleParser) -> list[RuleLine]:
    """Read a line of `rules --json`. A prior term gives no rule."""
    try:
        row = {"identity": True, "exception": False, "widest": None, "excluded": [], **json.loads(line)}
    except (ValueError, RecursionError):
        row = {}
    match row:
        case {"kind": "prior"}:
            return []
        case {
            "rule": str(text),
            "identity": bool(identity),
            "exception": bool(is_exception),
            "widest": int() | None as widest,
            "excluded": list(excluded),
        } if (widest or 0) >= 0 and all(isinstance(name, str) for name in excluded):
            rule = parser.parse(text)
            rule = rule._replace(is_exception=rule.is_exception or is_exception)
            return [RuleLine(number, rule, "gain" in row, None, identity, widest, tuple(excluded))]
    raise InputError("expected one JSON object with a `rule`, as `rules --json` prints it")


def _with_unknown(path: Path, names: Names, used: Iterable[str]) -> Names:
    """Add those of the `used` names that are missing, with a warning."""
    unknown = [name for name in dict.fromkeys(used) if name not in names.ids]
    if unknown:
        log.warning(
            "%s names %s that the data lacks, such as %r. If it is a label, `count` takes their file as --names.",
            path,
            counted(len(unknown), f"{names.kind} name"),
            unknown[0],
        )
    return Names(names.kind, names.names + unknown, names.labels)


class RankingRules(NamedTuple):
    """M rules with the counts that rank their answers."""

    rows: np.ndarray  # [M, 4 + L], as `clauses.to_rows` gives them
    predictions: np.ndarray  # [M]
    correct: np.ndarray  # [M]
    entities: Names
    relations: Names


def read_ranking_rules(path: Path, training_graph: Graph) -> RankingRules:
    """Read a rule file that is to serve as a model.

    AnyBURL's counts are used as given. Any other rule is counted on the `training_graph`, since the counts that
    `rules` printed beside it may include facts that are now held out.
    """
    lines, graph = read_rule_file(path, training_graph)
    usable = _without_second_forms(_usable_lines(path, lines, graph))
    rows = clauses.to_rows([clause for clause, _ in usable])
    predictions, correct = np.array([line.counts or (0, 0) for _, line in usable]).T
    uncounted = np.array([line.counts is None for _, line in usable])
    if uncounted.any():
        counts = clauses.count(graph, rows[uncounted])
        predictions[uncounted] = counts.predictions
        correct[uncounted] = counts.correct
    return RankingRules(rows, predictions, correct, graph.entities, graph.relations)


def _usable_lines(path: Path, lines: list[RuleLine], graph: Graph) -> list[tuple[Clause, RuleLine]]:
    """Drop the rules that only a plain-rules model can apply, with a warning."""
    usable = []
    for line in lines:
        clause = clause_of(graph, line.rule)
        if clause is None:
            with errors_at(path, line.number):
                premise_of(graph, line.rule)  # raises if it is not a plain rule either
        elif not line.rule.is_exception and graph.stay not in clause.body:
            usable.append((clause, line))
    reason = "exceptions, tests and `linked` steps need a model folder"
    if not usable:
        raise InputError(f"No rule of {path} can rank answers: {reason}.")
    if len(usable) < len(lines):
        log.warning("Left out %s of %s: %s", counted(len(lines) - len(usable), "rule"), path, reason)
    return usable


def _without_second_forms(lines: list[tuple[Clause, RuleLine]]) -> list[tuple[Clause, RuleLine]]:
    """Keep each self-loop rule once. AnyBURL writes one line per direction, while here one rule answers both."""
    seen = set()
    kept = []
    for clause, line in lines:
        if clause not in seen:
            kept.append((clause, line))
        if clause.constant == SELF:
            seen.add(clause)
    return kept
