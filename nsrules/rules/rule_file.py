"""Reading a file of rules: AnyBURL's, a person's, or what `rules` printed as text or JSON."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsrules.data.source import read_text
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.kernels.clauses import SELF
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause, linked_name
from nsrules.rules.parsing import ARROWS, NamedAtom, ParsedRule, RuleParser, Term, rule_from_atoms
from nsrules.util.display import counted
from nsrules.util.progress import Progress, log

# Lines that only a printed listing has: a relation's heading, the header of its table, and an example.
_HEADING_OR_EXAMPLE = re.compile(r".* \([\d,]+ facts?\)(?:, approximately)?|[\w ]+  rule|e\.g\. .*")
_PRIOR_TERM = re.compile(r"(?:[0-9a-f]{10} +)?[-+][\d.e+-]+  (?:if|×) .*(?:, _\)|\(_, [XY]\))\)?")
_TABLE_ROW = re.compile(r"[-+~<]?[\d.,]+%? {2,}")
# In such a listing, a rule is a line with an arrow after an atom, or one that ends in an atom with a variable.
_RULE = re.compile(rf"\)\s*(?:{ARROWS})|(?:\([A-Z],.+|\(.+, ?[A-Z])\)$")


class RuleLine(NamedTuple):
    number: int
    text: str
    clause: Clause
    counts: tuple[int, int] | None  # predictions and correct ones, if the line is in AnyBURL's format
    exception: bool


class RuleFile(NamedTuple):
    """A file's rules in their order. The names are the graph's, followed by those that only the file has."""

    lines: list[RuleLine]
    entities: Names
    relations: Names


class _ParsedLine(NamedTuple):
    number: int
    rule: ParsedRule
    counts: tuple[int, int] | None


def read_rule_file(path: Path, entities: Names, relations: Names) -> RuleFile:
    """Read the rules of a file about the graph that has these `entities` and `relations`."""
    parsed = _parse_lines(path, RuleParser(entities, relations))
    if not parsed:
        raise InputError(f"{path} holds no rules.")

    new_entities = _unknown(entities, (name for line in parsed for name in line.rule.entity_names()))
    linked = linked_name(relations)
    new_relations = _unknown(relations, (name for line in parsed for name in line.rule.relation_names(linked)))
    _warn_of_unknown(path, "relation", new_relations)
    _warn_of_unknown(path, "entity", new_entities)
    entities = Names(entities.kind, entities.names + new_entities, entities.labels)
    relations = Names(relations.kind, relations.names + new_relations, relations.labels)

    lines = [
        RuleLine(number, rule.text, rule.clause(entities, relations), counts, rule.exception)
        for number, rule, counts in parsed
    ]
    return RuleFile(lines, entities, relations)


def _parse_lines(path: Path, parser: RuleParser) -> list[_ParsedLine]:
    """In a printed listing, pass over all that is no rule. In any other file, every line must be one."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    is_listing = any(_HEADING_OR_EXAMPLE.fullmatch(line) or _TABLE_ROW.match(line) for line in lines if line[:1] != "#")
    parsed = []
    progress = Progress("Reading lines of rules", len(lines))
    for number, line in enumerate(lines, start=1):
        progress.advance()
        if not line or line.startswith("#"):
            continue
        try:
            if line.startswith('{"'):
                if rule := _parse_json(line, parser.linked):
                    parsed.append(_ParsedLine(number, rule, None))
            elif not is_listing or _is_printed_rule(line):
                text, counts = _split_off_counts(line)
                parsed.append(_ParsedLine(number, parser.parse(text), counts))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}.") from error
    return parsed


def _is_printed_rule(line: str) -> bool:
    is_rule = _RULE.search(line) and not _PRIOR_TERM.fullmatch(line)
    return bool(is_rule) and not _HEADING_OR_EXAMPLE.fullmatch(line)


def _split_off_counts(line: str) -> tuple[str, tuple[int, int] | None]:
    """Take the rule from a line, with its predictions and correct ones if the line is in AnyBURL's format."""
    *figures, text = (cell.strip() for cell in line.split("\t"))
    if text.startswith('"') and text.endswith('"'):  # as a spreadsheet saves it
        text = text[1:-1]
    if not figures or not figures[0].isdecimal():
        return text, None
    if len(figures) != 3 or not figures[1].isdecimal() or int(figures[1]) > int(figures[0]):
        raise InputError("expected predictions, correct predictions, their ratio and the rule, separated by tabs")
    return text, (int(figures[0]), int(figures[1]))


def _parse_json(line: str, linked: str) -> ParsedRule | None:
    """Read a line of `rules --json`, whose `atoms` hold every name exactly. A prior term gives None."""

    def term(value: dict[str, Any]) -> Term:
        if "variable" in value:
            return Term(str(value["variable"]), is_variable=True)
        return Term(str(value["entity"]), is_variable=False)

    try:
        rule = json.loads(line)
        if rule.get("kind") == "prior":
            return None
        atoms = rule["atoms"]
        head, *body = (NamedAtom(str(a["relation"] or linked), term(a["head"]), term(a["tail"])) for a in atoms)
        text = str(rule["rule"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError("expected an object with `rule` and `atoms`, as `rules --json` prints it") from error
    return rule_from_atoms(text, head, body, bool(rule.get("exception")))


def _unknown(names: Names, used: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(used) if name not in names.ids]


def _warn_of_unknown(path: Path, kind: str, names: list[str]) -> None:
    if names:
        log.warning(
            "%s names %s that the data lacks, such as %r. If it is a label, `count` takes their file as --names.",
            path,
            counted(len(names), f"{kind} name"),
            names[0],
        )


class RankingRules(NamedTuple):
    """M rules with the counts that rank their answers."""

    rows: np.ndarray  # [M, 4 + L], as `clauses.to_rows` gives them
    predictions: np.ndarray  # [M]
    correct: np.ndarray  # [M]
    entities: Names
    relations: Names


def read_ranking_rules(path: Path, entities: Names, relations: Names, training_facts: np.ndarray) -> RankingRules:
    """Read a rule file that is to serve as a model.

    AnyBURL's counts are used as they stand. Any other rule is counted on the `training_facts`: the figures that
    `rules` printed beside it may include facts that are now held out.
    """
    file = read_rule_file(path, entities, relations)
    lines = _without_second_forms(_usable_lines(path, file))
    rows = clauses.to_rows([line.clause for line in lines])
    predictions, correct = np.array([line.counts or (0, 0) for line in lines]).T
    uncounted = np.array([line.counts is None for line in lines])
    if uncounted.any():
        counts = clauses.count(Graph(file.entities, file.relations, training_facts), rows[uncounted])
        predictions[uncounted] = counts.predictions
        correct[uncounted] = counts.correct
    return RankingRules(rows, predictions, correct, file.entities, file.relations)


def _usable_lines(path: Path, file: RuleFile) -> list[RuleLine]:
    """Leave out what a confidence cannot stand for: exceptions, and steps along any relation."""
    usable = []
    for line in file.lines:
        if not line.exception and 2 * len(file.relations) not in line.clause.body:
            usable.append(line)
    if not usable:
        raise InputError(f"{path} holds only exceptions and rules with a `linked` step, which cannot rank answers.")
    if len(usable) < len(file.lines):
        left_out = counted(len(file.lines) - len(usable), "rule")
        log.warning("Left out %s of %s: exceptions and `linked` steps need a model folder", left_out, path)
    return usable


def _without_second_forms(lines: list[RuleLine]) -> list[RuleLine]:
    """Keep each self-loop rule once. AnyBURL has a line for each end that is asked, while here one answers both."""
    seen = set()
    kept = []
    for line in lines:
        if line.clause in seen:
            continue
        if line.clause.constant == SELF:
            seen.add(line.clause)
        kept.append(line)
    return kept
