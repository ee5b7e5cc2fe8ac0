"""Plain rules as one JSON file, laid out for people to edit. docs/user/plain-rules.md describes it."""

from collections.abc import Hashable, Mapping

from nsrules.data import Dataset
from nsrules.errors import InputError, suggest
from nsrules.graph.names import Names
from nsrules.graph.premises import HasFact, IsEntity, Test, ValueTest
from nsrules.graph.steps import Feature
from nsrules.learners.plain_rules.premise_json import premise_tests_json, read_premise, read_step, step_json
from nsrules.learners.plain_rules.rules import ENDS, Family, Prior, RelationRules, Rule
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

RULES_FILE = "rules.json"
FORMAT = "nsrules-plain-rules"
VERSION = 1

Places = dict[Hashable, str]  # where each body and each prior term of a section stands


def _feature_key(counts: bool) -> str:
    return "count" if counts else "has"


def section_text(relation: int, rules: RelationRules, relations: Names) -> str:
    """Write one relation's rules, a rule or a prior term to a line."""

    def rule_text(rule: Rule) -> str:
        written = {"gain": rule.gain, "body": [step_json(step, relations) for step in rule.body]}
        if rule.tests:
            written["tests"] = premise_tests_json(rule.premise, relations)
        return to_json(written)

    def family_text(family: Family) -> str:
        return f'{{"weight": {family.weight}, "rules": {list_text(map(rule_text, family.rules), 6)}}}'

    def prior_text(prior: Prior) -> str:
        step = step_json(prior.feature.step, relations)
        return to_json({"weight": prior.weight, "of": prior.end, _feature_key(prior.feature.counts): step})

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


def _note_place(term: Hashable, noun: str, where: str, places: Places) -> None:
    """Note where a body or a prior term stands, and refuse one that its section has already."""
    if term in places:
        raise InputError(f"{where}: the same {noun} stands at {places[term]}. Keep one of the two.")
    places[term] = where


def _read_rule(value: object, where: str, data: Dataset, places: Places) -> Rule:
    rule = check_keys(value, where, required=("gain", "body"), optional=("tests",))
    premise = read_premise(rule, where, data.relations, data.attributes)
    _note_place(premise, "body with the same tests" if premise.tests else "body", where, places)
    return Rule(premise.body, checked_number(rule["gain"], f"{where}, gain", signed=False), premise.tests)


def _read_family(value: object, where: str, data: Dataset, places: Places) -> Family:
    family = check_keys(value, where, required=("weight", "rules"))
    items = numbered_items(family["rules"], where, "rule")
    rules = tuple(_read_rule(rule, place, data, places) for rule, place in items)
    return Family(checked_number(family["weight"], f"{where}, weight", signed=True), rules)


def _read_prior(value: object, where: str, relations: Names, places: Places) -> Prior:
    prior = check_keys(value, where, required=("weight", "of"), optional=("has", "count"))
    if prior["of"] not in ENDS:
        raise InputError(f'{where}: "of" is "X" or "Y", not {prior["of"]!r:.60}.')
    if ("has" in prior) == ("count" in prior):
        raise InputError(f'{where}: a prior term has either "has" or "count".')
    counts = "count" in prior
    feature = Feature(read_step(prior[_feature_key(counts)], where, relations), counts)
    _note_place((prior["of"], feature), "term", where, places)
    return Prior(prior["of"], feature, checked_number(prior["weight"], f"{where}, weight", signed=True))


def _read_section(value: object, where: str, data: Dataset) -> tuple[int, RelationRules]:
    relations = data.relations
    section = check_keys(value, where, required=("relation",), optional=("families", "priors", "itself"))
    relation = checked_relation(section["relation"], where, relations)
    where = f"{where} ({section['relation']})"
    places: Places = {}
    family_items = numbered_items(section.get("families", []), where, "family")
    families = [_read_family(family, place, data, places) for family, place in family_items]
    prior_items = numbered_items(section.get("priors", []), where, "prior term")
    priors = [_read_prior(prior, place, relations, places) for prior, place in prior_items]
    itself = checked_number(section.get("itself", 0.0), f"{where}, itself", signed=True)
    return relation, RelationRules(tuple(families), tuple(priors), itself)


def parse_rules(content: bytes, data: Dataset) -> tuple[dict[int, RelationRules], int | None]:
    """Read the file of a model of this data. Returns each relation's rules, and the cut at hubs."""
    document = parse_rules_file(content, RULES_FILE, FORMAT, VERSION, data.relations)
    check_keys(document, RULES_FILE, required=("format", "version", "relations", "sections"), optional=("widest",))
    sections: dict[int, RelationRules] = {}
    for value, where in numbered_items(document["sections"], RULES_FILE, "section"):
        relation, rules = _read_section(value, where, data)
        if relation in sections:
            raise InputError(f"{where}: an earlier section has the same relation. Join the two.")
        sections[relation] = rules
    return sections, checked_widest(document, RULES_FILE)


def _unknown_constant(test: Test, data: Dataset) -> str | None:
    """Describe the entity or the category that a test names and the data lacks, if there is one."""
    if isinstance(test, IsEntity | HasFact) and test.entity is not None and test.entity not in data.entities.ids:
        with_that_label = [data.entities[entity] for entity in data.entities.bearers(test.entity)]
        if with_that_label:
            return f"{test.entity!r} is a label, and this file takes names. Did you mean {with_that_label[0]!r}?"
        return f"unknown entity {test.entity!r}.{suggest(test.entity, data.entities.names)}"
    if isinstance(test, ValueTest) and isinstance(test.value, str):
        categories = data.attributes[test.attribute].categories
        if test.value not in categories:
            return f"no entity has the {test.attribute} {test.value!r}.{suggest(test.value, categories)}"
    return None


def check_constants(content: bytes, data: Dataset) -> None:
    """Refuse an edited file in which a test names an entity or a category that the data lacks.

    `parse_rules` accepts those, since an update may remove an entity that a learned rule names.
    """
    sections, _ = parse_rules(content, data)
    for relation, rules in sections.items():
        for member in rules.members():
            for test in member.premise.tests:
                if fault := _unknown_constant(test, data):
                    where = f"{RULES_FILE}, section {data.relations[relation]!r}, family {member.family + 1}"
                    raise InputError(f"{where}: {fault} Correct it, or remove the rule.")
