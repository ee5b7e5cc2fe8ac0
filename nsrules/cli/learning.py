"""The `learn` command and the training scripts: learn, save without losing any work, and print a summary."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import nsrules
from nsrules.cli.arguments import given_reading
from nsrules.cli.printing import print_json, print_text
from nsrules.errors import InputError
from nsrules.evaluation import summary
from nsrules.graph.steps import largest_relations_first
from nsrules.methods import METHODS
from nsrules.model import Model
from nsrules.rules.listing import COUNT_COLUMNS
from nsrules.settings import Settings
from nsrules.storage import check_destination
from nsrules.util.display import counted, table
from nsrules.util.files import unused_name
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_RULES_SHOWN = 10  # so that the output fits on one screen


def learn_and_report(options: Namespace, settings: dict[str, Any]) -> None:
    """Learn with these `settings`, save the model if the `options` name a folder, and print its rules and metrics."""
    Settings.parse(settings)  # reject a wrong setting before the data is read
    model = _learn(options, settings) if options.out is None else _learn_and_save(options, settings)
    if not process_group().leads:
        return

    if options.json:
        print_json(model.record)
    else:
        _print_rules(model, _largest_relations(model))
        _print_metrics(model)


def _learn(options: Namespace, settings: dict[str, Any], checkpoint: Path | None = None) -> Model:
    attributes = getattr(options, "attributes", None)  # the training scripts take none
    data = nsrules.load_data(options.data, options.names, attributes=attributes, **given_reading(options))
    return nsrules.learn(data, checkpoint=checkpoint, resume=options.resume, **settings)


def _learn_and_save(options: Namespace, settings: dict[str, Any]) -> Model:
    """Learn a model and save it at --out. If Ctrl-C prevents that, the `KeyboardInterrupt` says what was kept."""
    folder = process_group().from_leader(lambda: check_destination(options.out, force=options.force))
    checkpoint = Path(f"{folder}.checkpoint")
    try:
        model = _learn(options, settings, checkpoint)
        if not process_group().leads:
            return model
        if _stopped_before_training(model):
            raise KeyboardInterrupt
        saved = _save_despite_ctrl_c(model, options, folder)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(
            f"No model was saved, and {options.out} is as it was.{_resume_hint(checkpoint)}"
        ) from None

    if saved != folder:
        raise KeyboardInterrupt(
            f"{options.out} is as it was. The model so far is in {saved}.{_resume_hint(checkpoint)}"
        )
    if model.record["interrupted"]:
        log.info("Saved the model so far in %s.%s", options.out, _resume_hint(checkpoint))
    else:
        log.info("Saved the model in %s", options.out)
        checkpoint.unlink(missing_ok=True)
    return model


def _resume_hint(checkpoint: Path) -> str:
    return f" The same command with --resume goes on from {checkpoint}" if checkpoint.exists() else ""


def _stopped_before_training(model: Model) -> bool:
    """Return whether Ctrl-C came before the first gradient step. Other methods always finish their first round."""
    takes_steps = METHODS[model.method].uses_torch
    return model.record["interrupted"] and takes_steps and not model.record["train_queries"]


def _save_despite_ctrl_c(model: Model, options: Namespace, folder: Path) -> Path:
    """Save the model. A first Ctrl-C acts as it does in training: the result is kept, but replaces nothing."""
    try:
        return _save(model, options, folder)
    except KeyboardInterrupt:
        if model.record["interrupted"]:
            raise
        log.warning("Stopping as soon as the model is saved. Ctrl-C again gives it up.")
        model.record["interrupted"] = True
        return _save(model, options, folder)


def _save(model: Model, options: Namespace, folder: Path) -> Path:
    """Save at --out. If that folder has changed during the run, save beside it and raise an error that says where."""
    try:
        return model.save(options.out, force=options.force)
    except InputError as refusal:
        try:
            kept = model.save(unused_name(folder, "new"))
        except InputError:
            raise refusal from None
        raise InputError(f"{refusal} This run's model is in {kept}.") from refusal


def _largest_relations(model: Model) -> list[str]:
    """Return the names of the learned relations with the most training facts, in the order of their ids."""
    data = model.contents.data
    largest = largest_relations_first(data.train, model.contents.learned)[:_RULES_SHOWN]
    return [data.relations[relation] for relation in np.sort(largest)]


def _print_rules(model: Model, relations: list[str]) -> None:
    """Print the strongest rules of these relations, with the same number of rows for each."""
    rows = []
    for rule in model.rules(relations, top=_RULES_SHOWN // len(relations)):
        if not rule.exception:
            rows.append([*rule.count_cells(), rule.shown.rule])
    if not rows:
        return
    print_text(table([*COUNT_COLUMNS, "rule"], rows, ">>><"))
    if len(relations) == len(model.contents.learned):
        print_text("These are the strongest rules. `nsrules rules` lists them with examples.\n")
    else:
        learned = counted(len(model.contents.learned), "relation")
        print_text(
            f"These are the strongest rules of the largest relations. `nsrules rules` lists those of all {learned}.\n"
        )


def _print_metrics(model: Model) -> None:
    validation = "Cross-validation" if model.record["cross_validated"] else "Validation"
    for split, title in (("valid", validation), ("test", "Test")):
        metrics = model.record[split]
        print_text(f"{title}: {summary(metrics) if metrics else 'no facts are held out for it'}")
