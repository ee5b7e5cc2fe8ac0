"""`nsrules.learn`: from a user's data and settings to a model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import load_data
from nsrules.data.dataset import with_extra_facts
from nsrules.evaluation import fixed_sample
from nsrules.graph.queries import Queries
from nsrules.learners.cross_validation import cross_validate
from nsrules.learners.running import run_method
from nsrules.model import Model
from nsrules.rules.listing import HornRules
from nsrules.settings import READING_OPTIONS, Settings, with_config
from nsrules.storage import Contents
from nsrules.training.device import device_for
from nsrules.training.training_data import prepare
from nsrules.util.display import abridged, counted
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_SAMPLE_SIZES = (2, 50)  # facts scored per relation, in two passes; the first settles most relations
_CROSS_VALIDATION_SHARE = 0.5  # of a time limit
_CROSS_VALIDATION_SECONDS = 60.0  # if there is no time limit
_ADVICE_WITHOUT_RULES = (
    "A rule needs other facts that link a fact's head to its tail more often than chance would. Try a greater "
    "--length, more --seconds, more facts about these entities, or another --method."
)


def learn(
    data: Any,
    *,
    config: str | Path | None = None,
    names: Any = None,
    attributes: Any = None,
    measure: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Model:
    """Learn rules from `data`: a file, a folder of splits, a built-in name, triples or a DataFrame.

    `settings` are the fields of `Settings`, such as method, length, rank, seconds and seed. They override those of the
    `config` file. `names` gives display labels and `attributes` the entities' attribute values, each as a file or a
    DataFrame. Keywords of `load_data`, such as `label_from`, are passed on to it.

    With `measure=False`, the final validation and test metrics are skipped. Ctrl-C ends training early with the best
    model so far. If a `checkpoint` path is given, a killed run can be continued with `resume=True`.
    """
    reading = {name: settings.pop(name, None) for name in READING_OPTIONS}
    chosen = Settings.parse(with_config(config, settings))
    device_for(chosen)  # reject an unusable device before the data is read
    dataset = load_data(data, names, attributes=attributes, **reading)
    # The other methods need validation facts, to stop early or to choose between runs.
    may_cross_validate = chosen.method == "plain-rules"
    prepared = prepare(with_extra_facts(dataset, chosen.extra_fact), chosen.relation, may_cross_validate)
    prepared = prepared.excluding(chosen.exclude)
    cross_validates = measure and prepared.cross_validates
    limit = chosen.seconds
    if cross_validates and limit is not None:
        chosen = replace(chosen, seconds=(1 - _CROSS_VALIDATION_SHARE) * limit)
    checkpoint_path = None if checkpoint is None else Path(checkpoint)
    outcome = run_method(prepared, chosen, measure=measure, checkpoint_path=checkpoint_path, resume=resume)
    model = Model(Contents(outcome.predictor, prepared.dataset, prepared.relations, outcome.settings, outcome.record))
    # An interrupted run may lack rules only because it stopped early.
    if not model.record["interrupted"]:
        try:
            if cross_validates:
                replay = replace(Settings.parse(outcome.settings), controller=chosen.controller)
                seconds = _CROSS_VALIDATION_SECONDS if limit is None else limit - model.record["seconds"]
                model.record["valid"] = cross_validate(prepared, replay, seconds=seconds).to_dict()
            if process_group().leads:
                _warn_of_relations_without_rules(model)
        except KeyboardInterrupt:  # as during training, Ctrl-C marks the run as interrupted and keeps the model
            model.record["interrupted"] = True
    return model


def _warn_of_relations_without_rules(model: Model) -> None:
    """Log a warning that names the relations without any rule, and says what to try."""
    contents = model.contents
    ruleless = _relations_without_rules(model)
    if not ruleless:
        return
    names = abridged([contents.data.relations.shown(relation) for relation in ruleless])
    finding = f"Found no rule for {counted(len(ruleless), 'relation')}: {names}."
    if any(model.rules(contents.data.relations[relation], top=1) for relation in ruleless):
        finding += " Any rules that are listed for them derive none of their training facts."
    elif len(ruleless) == len(contents.learned):
        finding += " So this model has no rules at all, and its answers are little better than guesses."
    log.warning("%s %s", finding, _ADVICE_WITHOUT_RULES)


def _relations_without_rules(model: Model) -> list[int]:
    """Return the ids of the learned relations for which no rule derives a training fact.

    Listing the rules of all relations can take minutes, so a sample of facts is scored first: one fact with positive
    evidence shows that its relation has a rule. A relation's rules are listed only if its sample has no such fact and
    does not cover all its facts.
    """
    contents = model.contents
    data = contents.data
    facts = data.train[np.argsort(data.train[:, 1], kind="stable")]
    by_relation = np.split(facts, facts[:, 1].searchsorted(np.arange(1, len(data.relations))))

    undecided = contents.learned.tolist()
    for size in _SAMPLE_SIZES:
        if undecided:
            sample = np.concatenate([fixed_sample(by_relation[relation], size) for relation in undecided])
            with_evidence = _relations_with_evidence(contents, sample)
            undecided = [relation for relation in undecided if relation not in with_evidence]

    ruleless = []
    for relation in undecided:
        all_were_tried = len(by_relation[relation]) <= _SAMPLE_SIZES[-1]
        if all_were_tried or not _any_derives_a_fact(model.rules(data.relations[relation])):
            ruleless.append(relation)
    return ruleless


def _any_derives_a_fact(rules: HornRules) -> bool:
    return any(rule.support and not rule.exception for rule in rules)


def _relations_with_evidence(contents: Contents, facts: np.ndarray) -> set[int]:
    """Return the relations in which some of the `facts` [F, 3], hidden, gets positive evidence as a head or a tail."""
    if not len(facts):
        return set()
    graph = contents.data.train_graph
    queries = Queries.from_facts(graph, facts).hiding(graph)
    found = set()
    all_scores = contents.predictor.score(graph, queries)
    for scores, operator, answer in zip(all_scores, queries.relations.tolist(), queries.answers.tolist(), strict=True):
        _, evidence = scores.at(answer)
        if evidence > 0:
            found.add(operator % len(graph.relations))
    return found
