"""`nsrules.learn`: from a user's data and settings to a model."""

import os
from pathlib import Path
from typing import Any

from nsrules.commands.ruleless import warn_of_relations_without_rules
from nsrules.data import load_data
from nsrules.data.extra_facts import with_extra_facts
from nsrules.learners.running import run_method
from nsrules.model import Model
from nsrules.settings import READING_OPTIONS, Settings, with_config
from nsrules.storage import Contents
from nsrules.training.device import device_for
from nsrules.training.training_data import prepare
from nsrules.util.process_group import process_group


def learn(
    data: Any,
    *,
    config: str | Path | None = None,
    names: str | os.PathLike[str] | None = None,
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
        _look_over(model)
    return model


def _look_over(model: Model) -> None:
    """Warn of relations without rules. A Ctrl-C here means what it means in training, so the model is not lost."""
    try:
        warn_of_relations_without_rules(model.contents, model.rules)
    except KeyboardInterrupt:
        model.record["interrupted"] = True
