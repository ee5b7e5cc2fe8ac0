"""The rulebook as one JSON file, laid out for people to edit. docs/rulebook.md describes it."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nsrules.errors import InputError, suggest
from nsrules.graph.names import Names
from nsrules.predictors.rulebook.sections import Rule, Section, Step
from nsrules.settings import MOST_STEPS

RULEBOOK = "rulebook.json"
FORMAT, VERSION = "nsrules-rulebook", 2
ASKS = ("tail", "head")
_DIRECTIONS = ("forward", "backward")
_CONDITIONS = ("if_forward", "if_backward")
_PRIOR_TERMS = ("has_forward", "has_backward", "count_forward", "count_backward")  # the features' order


class Written(NamedTuple):
    """What the file says. These are the fields of a `Rulebook`."""

    sections: Mapping[int, Section]
    damping: float
    no_return: bool
    widest: int | None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _by_name(weights: Mapping[int, float], keys: tuple[str, ...], relations: Names) -> dict[str, Any]:
    """Position i·R + r goes under keys[i] and the name of relation r, the heaviest first."""
    groups: dict[str, Any] = {key: {} for key in keys}
    for position, weight in sorted(weights.items(), key=lambda item: -abs(item[1])):
        groups[keys[position // len(relations)]][relations[position % len(relations)]] = weight
    return {key: group for key, group in groups.items() if group}


def _lines(items: Iterable[str], indent: str) -> str:
    return "[" + ",".join(f"\n{indent}{item}" for item in items) + "]"


def rulebook_text(rulebook: Written, relations: Names) -> str:
    def step_text(step: Step) -> str:
        moves = {**_by_name(step.named, _DIRECTIONS, relations), "stay": step.stay, "other": step.other}
        return _json(moves | _by_name(step.conditions, _CONDITIONS, relations))

    def rule_text(rule: Rule) -> str:
        return (
            f'{{"weight": {rule.weight}, "gain": {rule.gain}, "steps": {_lines(map(step_text, rule.steps), " " * 6)}}}'
        )

    def section_text(relation: int, asks: int, section: Section) -> str:
        prior = {"itself": section.itself, **_by_name(section.prior, _PRIOR_TERMS, relations)}
        return (
            f'{{"relation": {_json(relations[relation])}, "asks": "{ASKS[asks]}",\n'
            f'   "rules": {_lines(map(rule_text, section.rules), " " * 4)},\n'
            f'   "prior": {_json(prior)}}}'
        )

    order = sorted((asked % len(relations), asked // len(relations), asked) for asked in rulebook.sections)
    sections = (section_text(relation, asks, rulebook.sections[asked]) for relation, asks, asked in order)
    cut = f' "widest": {rulebook.widest},' if rulebook.widest else ""
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION},\n'
        f' "damping": {rulebook.damping}, "no_return": {_json(rulebook.no_return)},{cut}\n'
        f' "relations": {_json(relations.names)},\n'
        f' "sections": {_lines(sections, " " * 2)}}}\n'
    )


class _Reader:
    """Checks each value as it reads, and says where a wrong one stands."""

    def __init__(self, relations: Names) -> None:
        self.relations = relations

    def fields(
        self, value: Any, where: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected an object in braces, got {value!r:.60}.")
        for key in value.keys() - {*required, *optional}:
            raise InputError(f"{where}: unknown key {key!r}.{suggest(key, required + optional)}")
        for key in set(required) - value.keys():
            raise InputError(f"{where}: {key!r} is missing.")
        return value

    def items(self, value: Any, where: str, noun: str) -> list[tuple[Any, str]]:
        if not isinstance(value, list):
            raise InputError(f"{where}: expected a list of {noun}s in brackets, got {value!r:.60}.")
        return [(item, f"{where}, {noun} {number}") for number, item in enumerate(value, start=1)]

    def number(self, value: Any, where: str, signed: bool) -> float:
        if not isinstance(value, float) or not math.isfinite(value) or (value < 0 and not signed):
            raise InputError(
                f"{where}: expected a finite number{'' if signed else ' of at least 0'}, got {value!r:.60}."
            )
        return value

    def relation(self, name: Any, where: str) -> int:
        if not isinstance(name, str) or name not in self.relations.ids:
            raise InputError(f"{where}: unknown relation {name!r}.{suggest(str(name), self.relations.names)}")
        return self.relations.ids[name]

    def by_position(self, value: dict[str, Any], where: str, keys: tuple[str, ...], signed: bool) -> dict[int, float]:
        weights = {}
        for block, key in enumerate(keys):
            if not isinstance(group := value.get(key, {}), dict):
                raise InputError(f"{where}, {key}: expected relations and their weights in braces, got {group!r:.60}.")
            for name, weight in group.items():
                position = block * len(self.relations) + self.relation(name, where)
                weights[position] = self.number(weight, f"{where}, {name}", signed)
        return weights

    def step(self, value: Any, where: str) -> Step:
        self.fields(value, where, (), (*_DIRECTIONS, "stay", "other", *_CONDITIONS))
        stay, other = (self.number(value.get(key, 0.0), f"{where}, {key}", False) for key in ("stay", "other"))
        named, conditions = (self.by_position(value, where, keys, False) for keys in (_DIRECTIONS, _CONDITIONS))
        return Step(named, stay, other, conditions)

    def rule(self, value: Any, where: str) -> Rule:
        self.fields(value, where, ("weight", "gain", "steps"))
        steps = tuple(self.step(*item) for item in self.items(value["steps"], where, "step"))
        if not 1 <= len(steps) <= MOST_STEPS:
            raise InputError(f"{where}: a rule has 1 to {MOST_STEPS} steps, not {len(steps)}.")
        weight = self.number(value["weight"], f"{where}, weight", True)
        return Rule(weight, self.number(value["gain"], f"{where}, gain", False), steps)

    def section(self, value: Any, where: str) -> tuple[int, Section]:
        self.fields(value, where, ("relation", "asks"), ("rules", "prior"))
        relation = self.relation(value["relation"], where)
        if value["asks"] not in ASKS:
            raise InputError(f'{where}: "asks" is "tail" or "head", not {value["asks"]!r:.60}.')
        where = f"{where} ({value['relation']}, {value['asks']})"
        prior = self.fields(value.get("prior", {}), f"{where}, prior", (), ("itself", *_PRIOR_TERMS))
        return relation + ASKS.index(value["asks"]) * len(self.relations), Section(
            tuple(self.rule(*item) for item in self.items(value.get("rules", []), where, "rule")),
            self.by_position(prior, f"{where}, prior", _PRIOR_TERMS, True),
            self.number(prior.get("itself", 0.0), f"{where}, itself", True),
        )


def parse_rulebook(content: bytes, relations: Names) -> Written:
    """Read the rulebook of a model with these relations."""
    where = RULEBOOK

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise InputError(f"{where}: the key {max(keys, key=keys.count)!r} stands twice in one object.")
        return found

    try:
        value = json.loads(content, object_pairs_hook=without_repeats, parse_int=float)
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{where}, line {error.lineno}: not valid JSON. {error.msg}.") from error
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        raise InputError(f'{where} is not a rulebook: it lacks "format": "{FORMAT}".')
    if value.get("version") not in range(1, VERSION + 1):
        raise InputError(f"{where} is not of version 1 to {VERSION}, which this nsrules reads. Upgrade nsrules.")
    read = _Reader(relations)
    read.fields(value, where, ("format", "version", "damping", "no_return", "relations", "sections"), ("widest",))
    if value["relations"] != relations.names:
        raise InputError(f'{where}: "relations" is not the list that this model was learned with.')
    if not isinstance(value["no_return"], bool):
        raise InputError(f'{where}: "no_return" is true or false, not {value["no_return"]!r:.60}.')
    sections: dict[int, Section] = {}
    for item, place in read.items(value["sections"], where, "section"):
        asked, section = read.section(item, place)
        if sections.setdefault(asked, section) is not section:
            raise InputError(f"{place}: an earlier section has the same relation and direction. Join the two.")
    widest = read.number(value.get("widest", 0.0), f"{where}, widest", False)
    if not widest.is_integer():
        raise InputError(f'{where}: "widest" is a whole number of facts, not {widest}.')
    damping = read.number(value["damping"], f"{where}, damping", False)
    return Written(sections, damping, value["no_return"], int(widest) or None)
