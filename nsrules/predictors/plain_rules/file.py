"""Plain rules as one JSON file, laid out for people to edit. docs/plain-rules.md describes it."""

from collections.abc import Mapping

from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.graph.steps import Feature
from nsrules.predictors.edited_json import (
    check_keys,
    checked_number,
    checked_relation,
    checked_widest,
    list_text,
    numbered_items,
    parse_rules_file,
    to_json,
)
from nsrules.predictors.plain_rules.rules import ENDS, Family, Prior, RelationRules, Rule
from nsrules.settings import MOST_STEPS

RULES_FILE = "rules.json"
FORMAT, VERSION = "nsrules-plain-rules", 1
_LINKED = "linked"
_DIRECTIONS = ("forward", "backward")
_FEATURES = ("has", "count")  # by `Feature.counts`


def _step_json(step: int, relations: Names) -> object:
    if step == 2 * len(relations):
        return _LINKED
    direction, relation = divmod(step, len(relations))
    return {_DIRECTIONS[direction]: relations[relation]}


def section_text(relation: int, rules: RelationRules, relations: Names) -> str:
    """Write one relation's rules, a rule or a prior term to a line."""

    def rule_text(rule: Rule) -> str:
        return to_json({"gain": rule.gain, "body": [_step_json(step, relations) for step in rule.body]})

    def family_text(family: Family) -> str:
        return f'{{"weight": {family.weight}, "rules": {list_text(map(rule_text, family.rules), 6)}}}'

    def prior_text(prior: Prior) -> str:
        step = _step_json(prior.feature.step, relations)
        return to_json({"weight": prior.weight, "of": prior.end, _FEATURES[prior.feature.counts]: step})

    return (
        f'{{"relation": {to_json(relations[relation])},\n'
        f'   "families": {list_text(map(family_text, rules.families), 4)},\n'
        f'   "priors": {list_text(map(prior_text, rules.priors), 4)},\n'
        f'   "itself": {rules.itself}}}'
    )


def rules_text(sections: Mapping[int, RelationRules], widest: int | None, relations: Names) -> str:
    """Write the whole file."""
    texts = (section_text(relation, rules, relations) for relation, rules in sections.items())
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION}, "widest": {widest or 0},\n'
        f' "relations": {to_json(relations.names)},\n'
        f' "sections": {list_text(texts, 2)}}}\n'
    )


def _read_step(value: object, where: str, relations: Names) -> int:
    if value == _LINKED:
        return 2 * len(relations)
    if not isinstance(value, dict) or len(value) != 1:
        raise InputError(f'{where}: expected {{"forward": NAME}}, {{"backward": NAME}} or "linked", got {value!r:.60}.')
    ((direction, name),) = check_keys(value, where, (), _DIRECTIONS).items()
    return _DIRECTIONS.index(direction) * len(relations) + checked_relation(name, where, relations)


def _read_rule(value: object, where: str, relations: Names) -> Rule:
    rule = check_keys(value, where, ("gain", "body"))
    body = tuple(_read_step(step, place, relations) for step, place in numbered_items(rule["body"], where, "step"))
    if not 1 <= len(body) <= MOST_STEPS:
        raise InputError(f"{where}: a rule has 1 to {MOST_STEPS} steps, not {len(body)}.")
    return Rule(body, checked_number(rule["gain"], f"{where}, gain", signed=False))


def _read_family(value: object, where: str, relations: Names) -> Family:
    family = check_keys(value, where, ("weight", "rules"))
    rules = tuple(_read_rule(rule, place, relations) for rule, place in numbered_items(family["rules"], where, "rule"))
    return Family(checked_number(family["weight"], f"{where}, weight", signed=True), rules)


def _read_prior(value: object, where: str, relations: Names) -> Prior:
    prior = check_keys(value, where, ("weight", "of"), _FEATURES)
    kinds = [kind for kind in _FEATURES if kind in prior]
    if prior["of"] not in ENDS or len(kinds) != 1:
        raise InputError(f'{where}: a prior term is "of" X or Y, and has either "has" or "count".')
    feature = Feature(_read_step(prior[kinds[0]], where, relations), counts=kinds[0] == "count")
    return Prior(prior["of"], feature, checked_number(prior["weight"], f"{where}, weight", signed=True))


def _read_section(value: object, where: str, relations: Names) -> tuple[int, RelationRules]:
    section = check_keys(value, where, ("relation",), ("families", "priors", "itself"))
    relation = checked_relation(section["relation"], where, relations)
    where = f"{where} ({section['relation']})"
    families = numbered_items(section.get("families", []), where, "family")
    priors = numbered_items(section.get("priors", []), where, "prior term")
    rules = RelationRules(
        families=tuple(_read_family(family, place, relations) for family, place in families),
        priors=tuple(_read_prior(prior, place, relations) for prior, place in priors),
        itself=checked_number(section.get("itself", 0.0), f"{where}, itself", signed=True),
    )
    terms = [member.body for member in rules.members()] + [(prior.end, prior.feature) for prior in rules.priors]
    if len(set(terms)) < len(terms):
        raise InputError(f"{where}: a body or a prior term stands twice. Keep one of the two.")
    return relation, rules


def parse_rules(content: bytes, relations: Names) -> tuple[dict[int, RelationRules], int | None]:
    """Read the file of a model with these relations. Returns each relation's rules, and the cut at hubs."""
    document = parse_rules_file(content, RULES_FILE, FORMAT, VERSION, relations)
    check_keys(document, RULES_FILE, ("format", "version", "relations", "sections"), ("widest",))
    sections: dict[int, RelationRules] = {}
    for value, where in numbered_items(document["sections"], RULES_FILE, "section"):
        relation, rules = _read_section(value, where, relations)
        if relation in sections:
            raise InputError(f"{where}: an earlier section has the same relation. Join the two.")
        sections[relation] = rules
    return sections, checked_widest(document, RULES_FILE)
