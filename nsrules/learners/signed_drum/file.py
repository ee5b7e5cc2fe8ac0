"""Reading and writing the rulebook's JSON file, which users may edit. docs/research/rulebook.md gives the format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.learners.signed_drum.sections import RulebookSection
from nsrules.predictors.chains import ChainRule, Step
from nsrules.predictors.files import (
    check_keys,
    checked_number,
    checked_relation,
    checked_widest,
    list_text,
    numbered_items,
    parse_rules_file,
    to_json,
)
from nsrules.settings import MAX_BODY_LENGTH

RULEBOOK = "rulebook.json"
FORMAT = "nsrules-rulebook"
VERSION = 2
ASKS = ("tail", "head")
_DIRECTIONS = ("forward", "backward")
_CONDITIONS = ("if_forward", "if_backward")
_PRIOR_TERMS = ("has_forward", "has_backward", "count_forward", "count_backward")  # in the order of the features


class RulebookFields(NamedTuple):
    """The contents of the file, which are the fields of a `Rulebook`."""

    sections: Mapping[int, RulebookSection]
    damping: float
    no_return: bool
    widest: int | None


def _by_name(weights: Mapping[int, float], keys: tuple[str, ...], relations: Names) -> dict[str, Any]:
    """Put the weight at position i·R + r under keys[i] and the name of relation r, by decreasing magnitude."""
    groups: dict[str, dict[str, float]] = {key: {} for key in keys}
    for position, weight in sorted(weights.items(), key=lambda item: -abs(item[1])):
        block, relation = divmod(position, len(relations))
        groups[keys[block]][relations[relation]] = weight
    return {key: group for key, group in groups.items() if group}


def _step_text(step: Step, relations: Names) -> str:
    named = _by_name(step.named, _DIRECTIONS, relations)
    conditions = _by_name(step.conditions, _CONDITIONS, relations)
    return to_json({**named, "stay": step.stay, "other": step.other, **conditions})


def _rule_text(rule: ChainRule, relations: Names) -> str:
    steps = list_text((_step_text(step, relations) for step in rule.steps), indent=6)
    return f'{{"weight": {rule.weight}, "gain": {rule.gain}, "steps": {steps}}}'


def _section_text(asked: int, section: RulebookSection, relations: Names) -> str:
    direction, relation = divmod(asked, len(relations))
    rules = list_text((_rule_text(rule, relations) for rule in section.rules), indent=4)
    prior = {"itself": section.itself, **_by_name(section.prior, _PRIOR_TERMS, relations)}
    return (
        f'{{"relation": {to_json(relations[relation])}, "asks": "{ASKS[direction]}",\n'
        f'   "rules": {rules},\n'
        f'   "prior": {to_json(prior)}}}'
    )


def rulebook_text(rulebook: RulebookFields, relations: Names) -> str:
    """Return the file's text, with one step per line and each relation's two sections together."""
    order = sorted(rulebook.sections, key=lambda asked: (asked % len(relations), asked))
    sections = list_text((_section_text(asked, rulebook.sections[asked], relations) for asked in order), indent=2)
    cut = f' "widest": {rulebook.widest},' if rulebook.widest else ""
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION},\n'
        f' "damping": {rulebook.damping}, "no_return": {to_json(rulebook.no_return)},{cut}\n'
        f' "relations": {to_json(relations.names)},\n'
        f' "sections": {sections}}}\n'
    )


class _RulebookReader:
    """Converts parsed JSON to a rulebook's parts. Each method takes a `value` and, for errors, `where` it is."""

    def __init__(self, relations: Names) -> None:
        self.relations = relations

    def by_position(self, value: dict[str, Any], where: str, keys: tuple[str, ...], signed: bool) -> dict[int, float]:
        """Undo `_by_name`."""
        weights = {}
        for block, key in enumerate(keys):
            group = value.get(key, {})
            if not isinstance(group, dict):
                raise InputError(f"{where}, {key}: expected relations and their weights in braces, got {group!r:.60}.")
            for name, weight in group.items():
                position = block * len(self.relations) + checked_relation(name, where, self.relations)
                weights[position] = checked_number(weight, f"{where}, {name}", signed=signed)
        return weights

    def step(self, value: Any, where: str) -> Step:
        check_keys(value, where, optional=(*_DIRECTIONS, "stay", "other", *_CONDITIONS))
        return Step(
            named=self.by_position(value, where, _DIRECTIONS, signed=False),
            stay=checked_number(value.get("stay", 0.0), f"{where}, stay"),
            other=checked_number(value.get("other", 0.0), f"{where}, other"),
            conditions=self.by_position(value, where, _CONDITIONS, signed=False),
        )

    def rule(self, value: Any, where: str) -> ChainRule:
        check_keys(value, where, required=("weight", "gain", "steps"))
        steps = tuple(self.step(step, place) for step, place in numbered_items(value["steps"], where, "step"))
        if not 1 <= len(steps) <= MAX_BODY_LENGTH:
            raise InputError(f"{where}: a rule has 1 to {MAX_BODY_LENGTH} steps, not {len(steps)}.")
        weight = checked_number(value["weight"], f"{where}, weight", signed=True)
        return ChainRule(weight, checked_number(value["gain"], f"{where}, gain"), steps)

    def section(self, value: Any, where: str) -> tuple[int, RulebookSection]:
        """Return the query relation with its section."""
        check_keys(value, where, required=("relation", "asks"), optional=("rules", "prior"))
        relation = checked_relation(value["relation"], where, self.relations)
        if value["asks"] not in ASKS:
            raise InputError(f'{where}: "asks" is "tail" or "head", not {value["asks"]!r:.60}.')
        asked = relation + ASKS.index(value["asks"]) * len(self.relations)
        where = f"{where} ({value['relation']}, {value['asks']})"
        rules = tuple(self.rule(rule, place) for rule, place in numbered_items(value.get("rules", []), where, "rule"))
        prior = value.get("prior", {})
        check_keys(prior, f"{where}, prior", optional=("itself", *_PRIOR_TERMS))
        terms = self.by_position(prior, f"{where}, prior", _PRIOR_TERMS, signed=True)
        itself = checked_number(prior.get("itself", 0.0), f"{where}, itself", signed=True)
        return asked, RulebookSection(rules, terms, itself)

    def sections(self, value: Any, where: str) -> dict[int, RulebookSection]:
        sections = {}
        for item, place in numbered_items(value, where, "section"):
            asked, section = self.section(item, place)
            if asked in sections:
                raise InputError(f"{place}: an earlier section has the same relation and direction. Join the two.")
            sections[asked] = section
        return sections


def parse_rulebook(content: bytes, relations: Names) -> RulebookFields:
    """Parse the rulebook of a model with these relations. The error for an invalid value says where it is."""
    value = parse_rules_file(content, RULEBOOK, FORMAT, VERSION, relations)
    required = ("format", "version", "damping", "no_return", "relations", "sections")
    check_keys(value, RULEBOOK, required, optional=("widest",))
    if not isinstance(value["no_return"], bool):
        raise InputError(f'{RULEBOOK}: "no_return" is true or false, not {value["no_return"]!r:.60}.')
    return RulebookFields(
        sections=_RulebookReader(relations).sections(value["sections"], RULEBOOK),
        damping=checked_number(value["damping"], f"{RULEBOOK}, damping"),
        no_return=value["no_return"],
        widest=checked_widest(value, RULEBOOK),
    )
