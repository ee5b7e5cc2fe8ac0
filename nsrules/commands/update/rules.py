"""Removing and adding plain rules, and measuring what that did."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.commands.calibration import without_fits
from nsrules.commands.update.summary import ChangedRule, RuleChanges, Validated
from nsrules.errors import InputError
from nsrules.evaluation import Metrics, evaluate, sample_of
from nsrules.graph import Graph
from nsrules.predictors.base import Origin
from nsrules.predictors.plain_rules.predictor import PlainRules
from nsrules.predictors.plain_rules.rules import Family, RelationRules, Rule
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW
from nsrules.rules.listing import rule_id
from nsrules.rules.premise_parsing import WrittenRule, parse_premise
from nsrules.storage import Contents
from nsrules.training.decisions import decided_sections, read_offered, rule_texts, text_of
from nsrules.training.training_data import TrainingData
from nsrules.util.display import printable
from nsrules.util.progress import log

_ID = re.compile(r"\w+")
_MOST_VALIDATED = 20_000  # facts


class _Decisions:
    """A user's decisions so far, as the settings hold them. A later one about a rule replaces an earlier one."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.unwanted: list[str] = list(settings.get("without_rule", ()))
        self.wanted: dict[str, str] = {_unsigned(text): text for text in settings.get("with_rule", ())}

    def remove(self, text: str) -> None:
        self.wanted.pop(text, None)
        if text not in self.unwanted:
            self.unwanted.append(text)

    def add(self, graph: Graph, rule: WrittenRule) -> None:
        text = text_of(graph, rule)
        self.wanted[text] = text_of(graph, rule, signed=True)
        self.unwanted = [other for other in self.unwanted if other != text]

    def written_into(self, settings: dict[str, Any]) -> dict[str, Any]:
        decided = {**settings, "without_rule": self.unwanted, "with_rule": list(self.wanted.values())}
        return {name: value for name, value in decided.items() if value != []}


def _unsigned(text: str) -> str:
    """Write an exception's text as the key `rule` of a listing has it."""
    return text.replace(f") {EXCEPTION_ARROW} ", f") {ARROW} ", 1)


def _named_text(graph: Graph, given: str, texts: Sequence[str]) -> str:
    """Return the one of the `texts` that is `given` by its id, or written in any way that can be read."""
    given = given.strip()
    by_id = {rule_id(text): text for text in texts}
    if given in texts:
        return given
    if given.lower() in by_id:
        return by_id[given.lower()]
    if _ID.fullmatch(given):
        raise InputError(f"No rule of the model has the id {given!r}. `nsrules rules --ids --top all` lists them.")
    text = text_of(graph, parse_premise(graph, given))
    if text not in texts:
        raise InputError(f"The model has no rule {given!r}. `nsrules rules --top all` lists those that it has.")
    return text


def _described(model: PlainRules, origin: Origin, relation: int, text: str) -> ChangedRule:
    (rule,) = (rule for rule in model.counted_rules(origin, relation, None) if rule.rule == text)
    shown = rule.shown.rule if rule.kind == "path" else rule.rule
    figures = (rule.weight, getattr(rule, "share", 0.0), rule.support, rule.confidence)
    return ChangedRule(rule.id, rule.relation, text, *figures, shown)


def _described_alone(model: PlainRules, origin: Origin, rule: WrittenRule) -> ChangedRule:
    """Count a rule that the model does not have."""
    family = Family(-1.0 if rule.is_exception else 1.0, (Rule(rule.premise.body, 1.0, rule.premise.tests),))
    alone = PlainRules({rule.relation: RelationRules((family,))}, model.widest)
    return replace(_described(alone, origin, rule.relation, text_of(origin.data.graph, rule)), weight=0.0, share=0.0)


def _validated(data: TrainingData, old: PlainRules, new: PlainRules, refitted: list[int]) -> tuple[Validated, Metrics]:
    """Rank the validation facts by the new rules, and those of the `refitted` relations by the old ones too."""
    graph = data.graph
    after = evaluate(new, graph, data.dataset.known, data.valid, _MOST_VALIDATED)
    facts = sample_of(data.valid, _MOST_VALIDATED)
    facts = facts[np.isin(facts[:, 1], refitted)]
    earlier = evaluate(old, graph, data.dataset.known, facts).by_relation if len(facts) else {}
    by_relation = {}
    gained = 0.0  # over all queries
    for name, figures in earlier.items():
        mrr = after.by_relation[name]["mrr"]
        by_relation[name] = {"before": figures["mrr"], "after": mrr, "queries": figures["queries"]}
        gained += (mrr - figures["mrr"]) * figures["queries"]
    return Validated(after.mrr - gained / after.queries, after.mrr, after.queries, by_relation, after.labels), after


def _with_sections(model: PlainRules, sections: dict[int, RelationRules], graph: Graph) -> PlainRules:
    counted = PlainRules.counted(sections, model.widest, graph)
    return replace(model, sections={**model.sections, **counted.sections}, counts=model.counts | counted.counts)


def change_rules(contents: Contents, to_remove: Sequence[str], to_add: Sequence[str]) -> tuple[Contents, RuleChanges]:
    """Remove rules and then add others, refit their relations, and note the decisions in the settings."""
    old = contents.predictor
    if not isinstance(old, PlainRules):
        raise InputError(f"Only plain-rules models take and lose rules; this one is {contents.settings['method']}.")
    data = TrainingData(contents.data, contents.learned)
    origin = Origin(contents.data, contents.learned, contents.settings)
    graph = contents.data.graph
    decisions = _Decisions(contents.settings)
    present = {
        text: relation for relation, rules in old.sections.items() for text in rule_texts(graph, relation, rules)
    }

    known_texts = [*present, *decisions.unwanted, *decisions.wanted]
    leaving = list(dict.fromkeys(_named_text(graph, given, known_texts) for given in to_remove))
    offered = {text_of(graph, rule): rule for rule in (read_offered(data, text) for text in to_add)}
    for text in leaving:
        decisions.remove(text)
        if text not in present:
            log.warning("The model lacks this rule already: %s", printable(text))
    for rule in offered.values():
        decisions.add(graph, rule)

    # A prior term that was removed earlier must not come back with this refit.
    unwanted = {*leaving, *(text for text in decisions.unwanted if text not in present)}
    seed = contents.settings.get("seed", 0)
    sections = decided_sections(data, old, unwanted, list(offered.values()), seed)
    new = _with_sections(old, sections, graph)

    changes = RuleChanges([], [], [], None)
    changes.removed.extend(_described(old, origin, present[text], text) for text in leaving if text in present)
    for text, rule in offered.items():
        if rule.premise not in new.section(rule.relation).premises():
            changes.without_weight.append(_described_alone(old, origin, rule))
        elif text in present and rule.relation not in sections:
            log.warning("The model has this rule already: %s", printable(text))
        else:
            changes.added.append(_described(new, origin, rule.relation, text))

    settings = decisions.written_into(contents.settings)
    record = dict(contents.record)
    calibration = contents.calibration
    if sections:
        record.update(valid=None, test=None)
        calibration = without_fits(calibration, [graph.relations[relation] for relation in sections])
    if len(data.valid):
        named = {*sections, *(rule.relation for rule in offered.values())}
        validated, metrics = _validated(data, old, new, list(named))
        changes = changes._replace(validated=validated)
        record["valid"] = metrics.to_dict()
    moved = {
        text
        for name in ("with_rule", "without_rule")
        for text in set(settings.get(name, ())) ^ set(contents.settings.get(name, ()))
    }
    contents = replace(contents, settings=settings, new_decisions=contents.new_decisions | moved)
    return replace(contents, predictor=new, record=record, calibration=calibration), changes
