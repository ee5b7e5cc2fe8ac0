"""Removing and adding plain rules, and measuring the effect on the validation MRR."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from nsrules.commands.evaluate import without_added_facts
from nsrules.commands.update.facts import for_refitting
from nsrules.commands.update.summary import ChangedRule, RuleChanges, ValidationChange
from nsrules.errors import InputError
from nsrules.evaluation import Metrics, evaluate, fixed_sample
from nsrules.graph import Graph
from nsrules.learners.plain_rules.fit.decisions import apply_decisions, read_offered, rule_texts, text_of
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule
from nsrules.predictors.base import Origin
from nsrules.probability.calibration import without_fits
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_parsing import LINE_UNDER_A_RULE, WrittenRule, parse_premise
from nsrules.rules.premise_text import premise_text
from nsrules.storage import Contents
from nsrules.training.training_data import TrainingData
from nsrules.util.display import printable
from nsrules.util.progress import log

_ID = re.compile(r"\w+")
_IDS = re.compile(r"[0-9a-f]{10}([\s,;]+[0-9a-f]{10})+", re.IGNORECASE)
_MAX_VALIDATION_FACTS = 20_000  # facts


def _unsigned(text: str) -> str:
    """Write an exception with the ordinary arrow, as in the `rule` key of a rule listing."""
    return text.replace(f") {EXCEPTION_ARROW} ", f") {ARROW} ", 1)


def _split_id_lists(given: Sequence[str]) -> Iterator[str]:
    """Yield the texts, splitting any that is a list of rule ids."""
    for text in given:
        yield from _ID.findall(text) if _IDS.fullmatch(text.strip()) else [text]


def _named_text(graph: Graph, given: str, texts: Sequence[str]) -> str:
    """Return the one of the `texts` that `given` refers to, by its id or in any syntax that the parser accepts."""
    given = given.strip()
    by_id = {rule_id(text): text for text in texts}
    if given in texts:
        return given
    first_word = given.lower().partition(" ")[0]  # a line of `rules --ids` starts with its id
    if first_word in by_id and "\n" not in LINE_UNDER_A_RULE.sub("", given):
        return by_id[first_word]
    if _ID.fullmatch(given):
        raise InputError(f"No rule of the model has the id {given!r}. `nsrules rules --ids --top all` lists them.")
    text = text_of(graph, parse_premise(graph, given))
    if text not in texts:
        raise InputError(f"The model has no rule {given!r}. `nsrules rules --top all` lists those that it has.")
    return text


def _described(model: PlainRules, origin: Origin, relation: int, text: str) -> ChangedRule:
    rule = next(rule for rule in model.counted_rules(origin, relation, None) if rule.rule == text)
    shown = rule.shown.rule if rule.kind != "prior" else rule.rule
    figures = (rule.weight, getattr(rule, "share", 0.0), rule.support, rule.predictions, rule.confidence)
    return ChangedRule(rule.id, rule.relation, text, *figures, shown)


def _described_alone(model: PlainRules, origin: Origin, rule: WrittenRule) -> ChangedRule:
    """Return the counts of a rule that is not in the model, with a weight of 0."""
    family = Family(-1.0 if rule.is_exception else 1.0, (Rule(rule.premise.body, 1.0, rule.premise.tests),))
    alone = PlainRules({rule.relation: RelationRules((family,))}, model.hub_limit)
    return replace(_described(alone, origin, rule.relation, text_of(origin.data.graph, rule)), weight=0.0, share=0.0)


def _validated(
    data: TrainingData, old: PlainRules, new: PlainRules, refitted: list[int]
) -> tuple[ValidationChange, Metrics]:
    """Return the validation MRR before and after, and the new metrics. Only `refitted` relations are ranked twice."""
    graph = data.graph
    after = evaluate(new, graph, data.dataset.known, data.valid, _MAX_VALIDATION_FACTS)
    facts = fixed_sample(data.valid, _MAX_VALIDATION_FACTS)
    facts = facts[np.isin(facts[:, 1], refitted)]
    earlier = evaluate(old, graph, data.dataset.known, facts).by_relation if len(facts) else {}
    by_relation = {}
    gained = 0.0  # the change in reciprocal rank, summed over the queries
    for name, figures in earlier.items():
        mrr = after.by_relation[name]["mrr"]
        by_relation[name] = {"before": figures["mrr"], "after": mrr, "queries": figures["queries"]}
        gained += (mrr - figures["mrr"]) * figures["queries"]
    return ValidationChange(
        after.mrr - gained / after.queries, after.mrr, after.queries, by_relation, after.labels
    ), after


def _is_new(graph: Graph, model: PlainRules, text: str, rule: WrittenRule) -> bool:
    """Return whether the model lacks the rule. Raise an `InputError` if it has the rule with the opposite sign."""
    # Texts are compared, since r(X, c) ← p(X, c) is parsed as a path but may be stored as a rule with constants.
    by_premise = model.section(rule.relation).weights_by_premise()
    weights = {premise_text(graph, rule.relation, premise): weight for premise, weight in by_premise.items()}
    if text not in weights:
        return True
    if (weights[text] < 0) != rule.is_exception:
        kind = "a rule" if rule.is_exception else "an exception"
        raise InputError(
            f"The model has {text!r} as {kind}. To change its sign, also give --remove-rule {rule_id(text)}."
        )
    log.warning("The model has this rule already: %s", printable(text))
    return False


def _with_decisions(contents: Contents, leaving: Sequence[str], offered: Iterable[WrittenRule]) -> Contents:
    """Record the changes in the settings with_rule and without_rule. The latest change of each rule wins."""
    graph = contents.data.graph
    unwanted = dict.fromkeys([*contents.settings.get("without_rule", ()), *leaving])
    wanted = {_unsigned(text): text for text in contents.settings.get("with_rule", ())}
    for text in leaving:
        wanted.pop(text, None)
    for rule in offered:
        unwanted.pop(text_of(graph, rule), None)
        wanted[text_of(graph, rule)] = text_of(graph, rule, signed=True)

    settings = dict(contents.settings)
    moved = set(contents.new_decisions)
    for name, texts in (("without_rule", list(unwanted)), ("with_rule", list(wanted.values()))):
        moved |= set(texts) ^ set(settings.pop(name, ()))
        if texts:
            settings[name] = texts
    return replace(contents, settings=settings, new_decisions=frozenset(moved))


def _with_sections(contents: Contents, old: PlainRules, sections: dict[int, RelationRules]) -> Contents:
    """Insert the refitted relations with their counts, and drop the metrics and probability fits that are outdated."""
    if not sections:
        return contents
    counted = PlainRules.counted(sections, old.hub_limit, contents.data.graph)
    return replace(
        contents,
        predictor=replace(old, sections={**old.sections, **counted.sections}, counts=old.counts | counted.counts),
        record={**contents.record, "valid": None, "test": None},
        calibration=without_fits(contents.calibration, [contents.data.relations[relation] for relation in sections]),
    )


def change_rules(contents: Contents, to_remove: Sequence[str], to_add: Sequence[str]) -> tuple[Contents, RuleChanges]:
    """Remove rules and then add others, refit their relations, and record the changes in the settings."""
    old = contents.predictor
    if not isinstance(old, PlainRules):
        raise InputError(f"Rules can be changed only in plain-rules models; this one is {contents.settings['method']}.")
    data = TrainingData(for_refitting(contents.data), contents.learned)
    graph = contents.data.graph
    present = {
        text: relation for relation in old.sections for text in rule_texts(graph, relation, old.section(relation))
    }
    removed_earlier = [text for text in contents.settings.get("without_rule", ()) if text not in present]
    known = [*present, *removed_earlier, *map(_unsigned, contents.settings.get("with_rule", ()))]

    leaving = list(dict.fromkeys(_named_text(graph, given, known) for given in _split_id_lists(to_remove)))
    for text in (text for text in leaving if text not in present):
        log.warning("The model lacks this rule already: %s", printable(text))
    offered = {text_of(graph, rule): rule for rule in (read_offered(data, text) for text in to_add)}
    entering = {text: rule for text, rule in offered.items() if text in leaving or _is_new(graph, old, text, rule)}

    seed = contents.settings.get("seed", 0)
    sections = apply_decisions(data, old, {*leaving, *removed_earlier}, list(entering.values()), seed)
    contents = _with_sections(_with_decisions(contents, leaving, offered.values()), old, sections)
    new = cast(PlainRules, contents.predictor)

    origin = Origin(contents.data, contents.learned, contents.settings)
    removed = [_described(old, origin, present[text], text) for text in leaving if text in present]
    added = []
    without_weight = []
    for text, rule in entering.items():
        if rule.premise in new.section(rule.relation).premises():
            added.append(_described(new, origin, rule.relation, text))
        else:
            without_weight.append(_described_alone(old, origin, rule))
    if not len(data.valid):
        return contents, RuleChanges(removed, added, without_weight, validated=None)

    measured = TrainingData(without_added_facts(contents).data, contents.learned)
    validated, metrics = _validated(measured, old, new, [*sections, *(rule.relation for rule in offered.values())])
    contents = replace(contents, record={**contents.record, "valid": metrics.to_dict()})
    return contents, RuleChanges(removed, added, without_weight, validated)
