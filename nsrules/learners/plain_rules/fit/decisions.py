"""Applying a user's decisions to remove or add plain rules, in an update and again in every later run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.premises import HasFact
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.fit.examples import training_queries
from nsrules.learners.plain_rules.fit.refit import refit
from nsrules.learners.plain_rules.listing import prior_texts
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import Family, PriorTerm, RelationRules
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW
from nsrules.rules.premise_parsing import WrittenRule, parse_premise
from nsrules.rules.premise_text import premise_text
from nsrules.settings import Settings
from nsrules.training.training_data import TrainingData
from nsrules.util.display import printable
from nsrules.util.progress import log

_REFITTED_FACTS = 2000  # the maximum per relation, for facts and for negatives
_PRIOR_TERM = "prior of "  # the start of a prior term's text


def rule_texts(graph: Graph, relation: int, rules: RelationRules) -> list[str]:
    """Write a relation's rules and prior terms with names, as the JSON key `rule` gives them."""
    texts = [premise_text(graph, relation, premise) for premise in rules.premises()]
    texts += [premise_text(graph, relation, rule.premise) for rule in rules.constants]
    texts += [prior_texts(graph, relation, prior)[0] for prior in rules.priors]
    if rules.itself:
        texts.append(prior_texts(graph, relation, None)[0])
    return texts


def text_of(graph: Graph, rule: WrittenRule, signed: bool = False) -> str:
    """Write a rule with names. If `signed` is true, an exception is written with the exception arrow."""
    return premise_text(
        graph, rule.relation, rule.premise, verb=EXCEPTION_ARROW if signed and rule.is_exception else ARROW
    )


def read_offered(data: TrainingData, text: str) -> WrittenRule:
    """Read a rule that is to be added, and refuse one that this model cannot have."""
    graph = data.graph
    rule = parse_premise(graph, text)
    if rule.relation not in data.relations:
        raise InputError(f"The model does not learn {graph.relations[rule.relation]!r}, so it cannot take {text!r}.")
    if rule.premise == ((rule.relation,), ()):
        raise InputError(f"The rule {text!r} only repeats its head, so it can predict nothing new.")
    steps = [
        *rule.premise.body,
        *(step for test in rule.premise.tests if isinstance(test, HasFact) for step in test.steps),
    ]
    for name in (graph.relations[step % len(graph.relations)] for step in steps if step != graph.stay):
        if name in data.dataset.excluded:
            raise InputError(f"The rule {text!r} uses {name!r}, which the setting exclude keeps out of every rule.")
    return rule


def _without(graph: Graph, relation: int, rules: RelationRules, unwanted: Collection[str]) -> RelationRules:
    """Leave out the rules and prior terms whose texts are `unwanted`."""
    families = []
    for family in rules.families:
        kept = tuple(rule for rule in family.rules if premise_text(graph, relation, rule.premise) not in unwanted)
        if kept:
            families.append(Family(family.weight, kept))
    priors = tuple(prior for prior in rules.priors if prior_texts(graph, relation, prior)[0] not in unwanted)
    itself = 0.0 if prior_texts(graph, relation, None)[0] in unwanted else rules.itself
    constants = tuple(rule for rule in rules.constants if premise_text(graph, relation, rule.premise) not in unwanted)
    return RelationRules(tuple(families), priors, itself, constants)


def _after_decisions(
    data: TrainingData,
    model: PlainRules,
    relation: int,
    unwanted: Collection[str],
    offered: Sequence[WrittenRule],
    seed: int,
) -> RelationRules:
    """Return one relation's rules after the decisions. They are unchanged unless a rule is removed or added."""
    graph = data.graph
    old = model.section(relation)
    kept = _without(graph, relation, old, unwanted)
    # A rule that is offered with the opposite sign is removed, and then added as a new rule.
    signs = {premise: weight < 0 for premise, weight in kept.weights_by_premise().items()}
    added = {rule.premise: rule.is_exception for rule in offered if signs.get(rule.premise) != rule.is_exception}
    kept = _without(graph, relation, kept, [premise_text(graph, relation, premise) for premise in added])
    has_lost = rule_texts(graph, relation, kept) != rule_texts(graph, relation, old)
    if not (has_lost or added):
        return old

    rng = np.random.default_rng([seed, relation])
    triples = [rng.permutation(facts_of(of, relation))[:_REFITTED_FACTS] for of in (graph.stated, data.negatives)]
    training = training_queries(data, graph, rng.permutation(np.concatenate(triples)), rng)
    if not len(training.queries):
        return kept

    def is_barred(prior: PriorTerm) -> bool:
        return prior_texts(graph, relation, prior)[0] in unwanted

    new = refit(model, relation, kept, added, training, model.hub_limit, rng, is_barred)
    if not has_lost and added.keys().isdisjoint(new.premises()):
        return old
    return _without(graph, relation, new, set(unwanted) - {premise_text(graph, relation, premise) for premise in added})


def apply_decisions(
    data: TrainingData, model: PlainRules, unwanted: Collection[str], offered: Sequence[WrittenRule], seed: int
) -> dict[int, RelationRules]:
    """Refit each relation that loses one of the `unwanted` texts or gains an `offered` rule, and return just those.

    The current `model` serves as the teacher.
    """
    changed = {}
    for relation in data.relations.tolist():
        own = [rule for rule in offered if rule.relation == relation]
        rules = _after_decisions(data, model, relation, unwanted, own, seed)
        if rules != model.section(relation):
            changed[relation] = rules
    return changed


def read_decisions(data: TrainingData, settings: Settings) -> tuple[Settings, list[WrittenRule]]:
    """Return the settings with their rules in canonical form, and the parsed rules that the run should add.

    A rule that names something which this data lacks stays in the settings, and has no effect.
    """
    unwanted = []
    for text in settings.without_rule:
        try:
            is_prior = text.startswith(_PRIOR_TERM)
            unwanted.append(text if is_prior else text_of(data.graph, parse_premise(data.graph, text)))
        except InputError as error:
            log.warning("Ignoring a rule of the setting without_rule. %s", error)
            unwanted.append(text)
    wanted = []
    offered = []
    for text in settings.with_rule:
        try:
            offered.append(read_offered(data, text))
            wanted.append(text_of(data.graph, offered[-1], signed=True))
        except InputError as error:
            log.warning("Ignoring a rule of the setting with_rule. %s", error)
            wanted.append(text)
    settings = replace(settings, without_rule=tuple(unwanted), with_rule=tuple(wanted))
    return settings, [rule for rule in offered if text_of(data.graph, rule) not in unwanted]


def report_left_out(graph: Graph, sections: Mapping[int, RelationRules], offered: Sequence[WrittenRule]) -> None:
    """Warn of each `offered` rule that the run did not keep."""
    for rule in offered:
        if rule.premise not in sections.get(rule.relation, RelationRules()).weights_by_premise():
            log.warning("This rule earned no weight, and is left out: %s", printable(text_of(graph, rule, signed=True)))
