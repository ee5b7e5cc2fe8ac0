"""Read and write rules.json, the editable file of a plain-rules model. docs/user/plain-rules.md gives its format."""

from collections.abc import Hashable, Mapping

from nsrules.data import Dataset
from nsrules.errors import InputError, suggest
from nsrules.graph.names import Names
from nsrules.graph.premises import HasFact, IsEntity, Test, ValueTest
from nsrules.graph.steps import Feature
from nsrules.learners.plain_rules.constants_json import constants_text, read_constants
from nsrules.learners.plain_rules.premise_json import premise_tests_json, read_premise, read_step, step_json
from nsrules.learners.plain_rules.rules import ENDS, Family, PriorTerm, RelationRules, Rule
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

RULES_FILE = "rules.json"
FORMAT = "nsrules-plain-rules"
VERSION = 2

Locations = dict[Hashable, str]  # the location in the file of each body and prior term of a section


def _feature_key(counts: bool) -> str:
    return "count" if counts else "has"


def section_text(relation: int, rules: RelationRules, relations: Names) -> str:
    """Write one relation's section, with one rule or prior term per line."""

    def rule_text(rule: Rule) -> str:
        written = {"gain": rule.gain, "body": [step_json(step, relations) for step in rule.body]}
        if rule.tests:
            written["tests"] = premise_tests_json(rule.premise, relations)
        return to_json(written)

    def family_text(family: Family) -> str:
        return f'{{"weight": {family.weight}, "rules": {list_text(map(rule_text, family.rules), 6)}}}'

    def prior_text(prior: PriorTerm) -> str:
        step = step_json(prior.feature.step, relations)
        return to_json({"weight": prior.weight, "of": prior.end, _feature_key(prior.feature.counts): step})

    return (
        f'{{"relation": {to_json(relations[relation])},\n'
        f'   "families": {list_text(map(family_text, rules.families), 4)},\n'
        f'   "constants": {constants_text(rules.constants, relations)},\n'
        f'   "priors": {list_text(map(prior_text, rules.priors), 4)},\n'
        f'   "itself": {rules.itself}}}'
    )


def rules_text(sections: Mapping[int, RelationRules], hub_limit: int | None, relations: Names) -> str:
    """Write the whole file."""
    texts = (section_text(relation, rules, relations) for relation, rules in sections.items())
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION}, "widest": {hub_limit or 0},\n'
        f' "relations": {to_json(relations.names)},\n'
        f' "sections": {list_text(texts, 2)}}}\n'
    )


def _record_location(term: Hashable, noun: str, where: str, locations: Locations) -> None:
    """Record the location of a body or a prior term. Raise an InputError if its section already has the same one."""
    if term in locations:
        raise InputError(f"{where}: the same {noun} is already at {locations[term]}. Keep one of the two.")
    locations[term] = where


def _read_rule(value: object, where: str, data: Dataset, locations: Locations) -> Rule:
    rule = check_keys(value, where, required=("gain", "body"), optional=("tests",))
    premise = read_premise(rule, where, data.relations, data.attributes)
    _record_location(premise, "body with the same tests" if premise.tests else "body", where, locations)
    return Rule(premise.body, checked_number(rule["gain"], f"{where}, gain", signed=False), premise.tests)


def _read_family(value: object, where: str, data: Dataset, locations: Locations) -> Family:
    family = check_keys(value, where, required=("weight", "rules"))
    items = numbered_items(family["rules"], where, "rule")
    rules = tuple(_read_rule(rule, location, data, locations) for rule, location in items)
    return Family(checked_number(family["weight"], f"{where}, weight", signed=True), rules)


def _read_prior(value: object, where: str, relations: Names, locations: Locations) -> PriorTerm:
    prior = check_keys(value, where, required=("weight", "of"), optional=("has", "count"))
    if prior["of"] not in ENDS:
        raise InputError(f'{where}: "of" is "X" or "Y", not {prior["of"]!r:.60}.')
    if ("has" in prior) == ("count" in prior):
        raise InputError(f'{where}: a prior term has either "has" or "count".')
    counts = "count" in prior
    feature = Feature(read_step(prior[_feature_key(counts)], where, relations), counts)
    _record_location((prior["of"], feature), "term", where, locations)
    return PriorTerm(prior["of"], feature, checked_number(prior["weight"], f"{where}, weight", signed=True))


def _read_section(value: object, where: str, data: Dataset) -> tuple[int, RelationRules]:
    relations = data.relations
    section = check_keys(value, where, required=("relation",), optional=("families", "constants", "priors", "itself"))
    relation = checked_relation(section["relation"], where, relations)
    where = f"{where} ({section['relation']})"
    locations: Locations = {}
    family_items = numbered_items(section.get("families", []), where, "family")
    families = [_read_family(family, location, data, locations) for family, location in family_items]
    prior_items = numbered_items(section.get("priors", []), where, "prior term")
    priors = [_read_prior(prior, location, relations, locations) for prior, location in prior_items]
    itself = checked_number(section.get("itself", 0.0), f"{where}, itself", signed=True)
    constants = read_constants(section.get("constants", []), where, relation, data)
    # A rule with constants can repeat a family's rule only if that one also concludes a constant.
    if any(rule.premise.classified is not None for family in families for rule in family.rules):
        for rule in constants:
            _record_location(rule.premise, "rule", f"{where}, constants", locations)
    return relation, RelationRules(tuple(families), tuple(priors), itself, constants)


def parse_rules(content: bytes, data: Dataset) -> tuple[dict[int, RelationRules], int | None]:
    """Parse the file of a model that was learned on `data`. Return the rules by relation, and the hub limit."""
    document = parse_rules_file(content, RULES_FILE, FORMAT, VERSION, data.relations)
    check_keys(document, RULES_FILE, required=("format", "version", "relations", "sections"), optional=("widest",))
    sections: dict[int, RelationRules] = {}
    for value, where in numbered_items(document["sections"], RULES_FILE, "section"):
        relation, rules = _read_section(value, where, data)
        if relation in sections:
            raise InputError(f"{where}: an earlier section has the same relation. Merge the two.")
        sections[relation] = rules
    return sections, checked_widest(document, RULES_FILE)


def _unknown_constant(test: Test, data: Dataset) -> str | None:
    """Return an error message if the test names an entity or a category that is not in the data."""
    if isinstance(test, IsEntity | HasFact) and test.entity is not None and test.entity not in data.entities.ids:
        with_that_label = [data.entities[entity] for entity in data.entities.matching_ids(test.entity)]
        if with_that_label:
            return f"{test.entity!r} is a label, and this file takes names. Did you mean {with_that_label[0]!r}?"
        return f"unknown entity {test.entity!r}.{suggest(test.entity, data.entities.names)}"
    if isinstance(test, ValueTest) and isinstance(test.value, str):
        categories = data.attributes[test.attribute].categories
        if test.value not in categories:
            return f"no entity has the {test.attribute} {test.value!r}.{suggest(test.value, categories)}"
    return None


def check_constants(content: bytes, data: Dataset) -> None:
    """Raise an InputError if a test in an edited file names an entity or a category that is not in the data.

    `parse_rules` accepts those, since an update may remove an entity that a learned rule names.
    """
    sections, _ = parse_rules(content, data)
    for relation, rules in sections.items():
        located = [(member.premise, f"family {member.family + 1}") for member in rules.members()]
        located += [(rule.premise, "constants") for rule in rules.constants]
        for premise, place in located:
            for test in premise.tests:
                if message := _unknown_constant(test, data):
                    where = f"{RULES_FILE}, section {data.relations[relation]!r}, {place}"
                    raise InputError(f"{where}: {message} Correct it, or remove the rule.")
