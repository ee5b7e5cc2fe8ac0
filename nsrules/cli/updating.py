"""The command `update`, and how the other commands spell it when they recommend it."""

import shlex
from argparse import Namespace
from pathlib import Path

from nsrules.cli.arguments import given_reading
from nsrules.cli.printing import show
from nsrules.commands.update.reminders import Reminders
from nsrules.model import Model
from nsrules.util.files import unused_name, writable_folder
from nsrules.util.progress import log


def update_and_report(model: Model, options: Namespace) -> None:
    """Make the changes that the `options` name, save the result, and say what was done."""
    writable_folder(options.out)  # refused before any work is done
    updated = model.update(
        add_facts=options.add_facts,
        remove_facts=options.remove_facts,
        add_held_out=options.add_held_out,
        add_rule=options.add_rule,
        remove_rule=options.remove_rule,
        attributes=options.attributes,
        names=options.names,
        **given_reading(options),
    )
    updated.save(options.out, force=options.force)
    log.info("Saved the model in %s", options.out)
    if updated.changes:
        show(updated.changes, options.json)


def _path(path: object) -> str:
    """Write a path so that it is not taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _reading_of_data(options: Namespace) -> list[str]:
    """Repeat the options with which --data was read."""
    words = []
    for name, value in given_reading(options).items():
        words.append("--no-header" if name == "header" else f"--{name}={value}")
    if options.attributes is not None:
        words += ["--attributes", _path(options.attributes)]
    return words


def reminders_for(options: Namespace) -> Reminders:
    """Word the reminders as commands that can be pasted into the shell in which the `options` were given."""
    model = Path(options.model).expanduser()
    command = ["nsrules", "update", _path(options.model)]
    beside = _path(unused_name(model.resolve() if model.name in ("", "..") else model, "updated"))
    data = _path(options.data)
    # Held-out facts change a folder in place, since `evaluate` is none the worse. Other facts go into a copy.
    to_add_held_out = [*command, "--out", _path(options.model), "--add-held-out"]
    if model.is_file():
        to_add_held_out = [*command, "--data", data, *_reading_of_data(options), "--out", beside, "--add-held-out"]
    to_add_data = [*command, "--out", beside, "--add-facts", data, *_reading_of_data(options)]
    return Reminders(shlex.join(to_add_held_out), shlex.join(to_add_data))
