"""`nsrules.learn`: from a user's data and settings to a model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import load_data
from nsrules.data.extra_facts import with_extra_facts
from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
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

_SAMPLE_SIZES = (2, 50)  # facts tried for each relation: most are cleared by the first few
_ADVICE = (
    "A rule needs other facts that link a fact's head to its tail more often than chance would. Try a greater "
    "--length, more --seconds, more facts about these entities, or --method anyburl, whose rules may name an entity."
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

    `settings` are the fields of `Settings`, such as method, length, rank, seconds and seed; they override those of
    the `config` file. `names` is a file of display labels, and `attributes` a table of the entities' values,
    as a file or a DataFrame. Without `measure`, the final validation and test metrics are left out. Ctrl-C ends
    training early with the best model so far. With the path of a `checkpoint`, a killed run can `resume`. The keywords
    of `load_data` are passed on.
    """
    reading = {name: settings.pop(name, None) for name in READING_OPTIONS}
    chosen = Settings.parse(with_config(config, settings))
    device_for(chosen)  # an unusable device is refused before the data is read
    dataset = load_data(data, names, attributes=attributes, **reading)
    prepared = prepare(with_extra_facts(dataset, chosen.extra_fact), chosen.relation)
    prepared = prepared.excluding(chosen.exclude)
    checkpoint_path = None if checkpoint is None else Path(checkpoint)
    outcome = run_method(prepared, chosen, measure=measure, checkpoint_path=checkpoint_path, resume=resume)
    model = Model(Contents(outcome.predictor, prepared.dataset, prepared.relations, outcome.settings, outcome.record))
    if process_group().leads and not model.record["interrupted"]:  # an interrupted run may lack nothing but time
        try:
            _warn_of_relations_without_rules(model)
        except KeyboardInterrupt:  # as during training, Ctrl-C marks the run as interrupted and keeps the model
            model.record["interrupted"] = True
    return model


def _warn_of_relations_without_rules(model: Model) -> None:
    """Name the relations that have no rule, and say what to try. `list_rules` lists the rules of a relation."""
    contents = model.contents
    ruleless = _relations_without_rules(model)
    if not ruleless:
        return
    names = abridged([contents.data.relations.shown(relation) for relation in ruleless])
    finding = f"Found no rule for {counted(len(ruleless), 'relation')}: {names}."
    if len(ruleless) == len(contents.learned):
        finding += " So this model has no rules at all, and its answers are little better than guesses."
    log.warning("%s %s", finding, _ADVICE)


def _relations_without_rules(model: Model) -> list[int]:
    """Return the ids of the learned relations of which no rule derives a training fact.

    One fact that the rules speak for clears a relation. Only where a sample holds none, and there are facts beyond
    it, is `list_rules` asked for that relation's rules.
    """
    contents = model.contents
    data = contents.data
    facts = data.train[np.argsort(data.train[:, 1], kind="stable")]
    by_relation = np.split(facts, facts[:, 1].searchsorted(np.arange(1, len(data.relations))))

    suspects = contents.learned.tolist()
    for size in _SAMPLE_SIZES:
        if suspects:
            sample = np.concatenate([sample_of(by_relation[relation], size) for relation in suspects])
            cleared = _relations_with_evidence(contents, sample)
            suspects = [relation for relation in suspects if relation not in cleared]

    ruleless = []
    for relation in suspects:
        all_were_tried = len(by_relation[relation]) <= _SAMPLE_SIZES[-1]
        if all_were_tried or not _derive_a_fact(model.rules(data.relations[relation])):
            ruleless.append(relation)
    return ruleless


def _derive_a_fact(rules: HornRules) -> bool:
    return any(rule.support and not rule.exception for rule in rules)


def _relations_with_evidence(contents: Contents, facts: np.ndarray) -> set[int]:
    """Ask for both ends of each of the [F, 3] facts, with the fact hidden, and see where rules speak for the answer."""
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
