"""One function per command, with the command's name. Each takes the parsed options."""

import shlex
from argparse import Namespace
from itertools import chain
from pathlib import Path
from typing import Any

import nsrules
from nsrules.cli.arguments import given_reading, given_settings
from nsrules.cli.learning import learn_and_report
from nsrules.cli.printing import print_json, print_json_lines, print_lines, print_text, show, show_each
from nsrules.commands import new_facts_file
from nsrules.commands.evaluate import with_evaluation_table
from nsrules.commands.score import Doubts
from nsrules.commands.update.reminders import Reminders
from nsrules.data import Dataset
from nsrules.data.candidate_lists import CandidateFile
from nsrules.errors import InputError
from nsrules.model import Model, Top, load
from nsrules.rules.exports import FORMATS
from nsrules.settings import with_config
from nsrules.util.display import Results, counted
from nsrules.util.files import check_output_file, check_output_folder, unused_name, writable_folder
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_RULES_IN_TEXT = 6  # per relation
_FACTS_IN_TEXT = 20  # new facts, or stated facts per verdict
_LEGEND = """\
{of_method}
support     the facts that the rule derives and the graph holds (~ if estimated)
confidence  their share of all that it derives
typed       the confidence among the pairs of a known head and a known tail of the relation"""


def _data(options: Namespace, like: Dataset | None = None) -> Dataset | None:
    """Read the graph that the command names, if it names one. `like` is the data of the model that will use it."""
    if options.data is None:
        return None
    attributes = getattr(options, "attributes", None)
    names = getattr(options, "names", None)
    return nsrules.load_data(options.data, names, attributes=attributes, like=like, **given_reading(options))


def _reading_of_triples(options: Namespace) -> dict[str, Any]:
    """Return the reading options for the file of triples or queries. If --data is given, they apply to it instead."""
    return given_reading(options) if options.data is None else {}


def _candidates(options: Namespace) -> CandidateFile | None:
    return None if options.candidates is None else CandidateFile(options.candidates, options.encoding)


def _path_argument(path: object) -> str:
    """Format a path so that it cannot be mistaken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _reading_arguments(options: Namespace) -> list[str]:
    """Return the command-line options with which --data was read."""
    words = []
    for name, value in given_reading(options).items():
        words.append("--no-header" if name == "header" else f"--{name.replace('_', '-')}={value}")
    if options.attributes is not None:
        words += ["--attributes", _path_argument(options.attributes)]
    return words


def _reminders_for(options: Namespace) -> Reminders:
    """Return reminders whose advice is a shell command, with the same paths and reading options as in `options`."""
    model = Path(options.model).expanduser()
    command = ["nsrules", "update", _path_argument(options.model)]
    beside = _path_argument(unused_name(model.resolve() if model.name in ("", "..") else model, "updated"))
    data = _path_argument(options.data)
    # Held-out facts are added in place, since that does not affect `evaluate`. Other facts go into a copy.
    to_add_held_out = [*command, "--out", _path_argument(options.model), "--add-held-out"]
    if model.is_file():
        to_add_held_out = [*command, "--data", data, *_reading_arguments(options), "--out", beside, "--add-held-out"]
    to_add_data = [*command, "--out", beside, "--add-facts", data, *_reading_arguments(options)]
    return Reminders(shlex.join(to_add_held_out), shlex.join(to_add_data))


def _open(options: Namespace, evaluates: bool = False) -> tuple[Model, Dataset | None]:
    """Return the model, and the graph to use in place of its own, if any. For a rule file, --data is its own graph.

    For a command that `evaluates`, the table of attributes may also hold the facts to evaluate on.
    """
    if Path(options.model).expanduser().is_file():
        model, data = load(options.model, data=_data(options), aggregation=options.aggregation), None
    else:
        model = load(options.model, aggregation=options.aggregation)
        data = _data(options, like=model.contents.data)
        if data is None and options.attributes is not None:
            if evaluates:
                model = Model(
                    with_evaluation_table(model.contents, options.attributes, options.split, options.encoding)
                )
            else:
                model = model.update(
                    attributes=options.attributes, encoding=options.encoding
                )  # only for this command; nothing is saved
    model.reminders = _reminders_for(options)
    return model, data


def _show_table(results: Results, as_json: bool) -> None:
    """Show the results as one table, or as a line of JSON each."""
    if as_json:
        print_json_lines(results)
    else:
        print_text(results)


def learn(options: Namespace) -> None:
    learn_and_report(options, with_config(options.config, given_settings(options)))


def evaluate(options: Namespace) -> None:
    model, data = _open(options, evaluates=True)
    metrics = model.evaluate(options.split, data, candidates=_candidates(options), side=options.side)
    if process_group().leads:
        show(metrics, options.json)


def rules(options: Namespace) -> None:
    model, data = _open(options)
    if data is not None:
        raise InputError("`rules` counts on the model's own graph. `nsrules count` counts a rule file on any other.")
    if options.format in ("anyburl", "sql", *FORMATS) and (options.json or options.patterns):
        raise InputError(f"--format {options.format} goes with neither --json nor --patterns.")

    if options.sort != "share" and (options.patterns or options.format not in ("text", "json")):
        raise InputError("--sort is for the list of Horn rules, in text or JSON.")

    as_json = options.json or options.format == "json"
    top: Top = options.top or "all"
    if options.facts:
        print_lines(model.export_facts(options.format))
    elif options.format in ("sql", *FORMATS):
        print_text(model.export_rules(options.format, options.relation, top))
    elif options.format == "anyburl":
        print_lines(model.anyburl_lines(options.relation, top))
    elif options.patterns:
        show_each(model.patterns(options.relation, top), as_json)
    elif as_json:
        show_each(chain.from_iterable(model.rules_by_relation(options.relation, top, options.sort)), as_json)
    else:
        _print_rules(model, options.relation, options.top or _RULES_IN_TEXT, options.sort, options.ids)


def _print_rules(model: Model, relations: list[str] | None, top: Top, sort: str, ids: bool) -> None:
    """Print a table per relation, then the requested relations that have no rules, then the legend."""
    names = model.contents.data.relations
    listed = set()
    for relation_rules in model.rules_by_relation(relations, top, sort):
        print_text(f"{relation_rules.text(ids=ids)}\n")
        listed.add(names.find(relation_rules[0].relation))

    asked = dict.fromkeys(names.find(relation) for relation in relations or [])
    ruleless = [names.shown(relation) for relation in asked if relation not in listed]
    if ruleless:
        print_text(f"The model has no rule for {', '.join(ruleless)}." + ("\n" if listed else ""))
    elif not listed:
        print_text("The model has no rule.")
    if listed:
        print_text(_LEGEND.format(of_method=model.legend()))


def predict(options: Namespace) -> None:
    triple = (options.head, options.relation, options.tail)
    if options.queries is not None and triple != (None, None, None):
        raise InputError("Give either --queries or two of --head, --relation and --tail, not both.")
    model, data = _open(options)
    common = {
        "top": options.top,
        "include_known": options.include_known,
        "candidates": _candidates(options),
        "data": data,
    }
    if options.queries is None:
        show(model.predict(*triple, **common), options.json)
    else:
        show_each(model.predict_each(options.queries, **common, **_reading_of_triples(options)), options.json)


def explain(options: Namespace) -> None:
    model, data = _open(options)
    explanation = model.explain(
        options.head, options.relation, options.tail, top=options.top, paths=options.paths, via=options.via, data=data
    )
    show(explanation, options.json)


def score(options: Namespace) -> None:
    if options.triples is not None and options.top:
        raise InputError("--top is for the graph's own facts; every triple in a file is scored.")
    default_top: Top = "all" if options.json else _FACTS_IN_TEXT
    top = "all" if options.triples is not None else options.top or default_top
    model, data = _open(options)
    reading = _reading_of_triples(options)
    judgements = model.score(options.triples, relation=options.relation, top=top, data=data, **reading)
    if isinstance(judgements, Doubts) and not options.json:
        print_text(judgements.text(top=None))
    else:
        _show_table(judgements, options.json)


def complete(options: Namespace) -> None:
    if options.out is not None:
        check_output_file(options.out, new_facts_file.SUFFIXES, options.force)  # before anything large is read
    model, data = _open(options)
    names = ("relation", "except_", "top", "min_probability", "per_head", "per_tail", "heads", "side", "no_mirrors")
    wanted = {name: getattr(options, name) for name in names}
    wanted.update(candidates=_candidates(options), data=data)
    if options.out is None:
        _print_new_facts(model, wanted, options.json)
        return
    fact_count, best = model.complete_to(options.out, force=options.force, **wanted)
    if options.json:
        print_json({"out": options.out, "facts": fact_count})
        return
    if best:
        print_text(f"{best}\n")
    print_text(f"Wrote {counted(fact_count, 'new fact')} to {options.out}")


def _print_new_facts(model: Model, wanted: dict[str, Any], as_json: bool) -> None:
    """Print the result of `complete` for the keywords `wanted`. Unless they set its length, text fits on one screen."""
    is_cut = not as_json and wanted["top"] is None and wanted["min_probability"] is None
    facts = model.complete(**(wanted | {"top": _FACTS_IN_TEXT} if is_cut else wanted))
    if facts or as_json:
        _show_table(facts, as_json)
    else:
        print_text("Found no new fact.")
    if is_cut and len(facts) == _FACTS_IN_TEXT:
        print_text(f"These are the best {_FACTS_IN_TEXT}. --top N lists more, and --out FILE writes them to a file.")


def update(options: Namespace) -> None:
    if options.data is not None and not Path(options.model).expanduser().is_file():
        raise InputError("--data is for a rule file here. To add facts to a model's graph, use --add-facts.")
    model = load(options.model, data=_data(options) if options.data else None)
    writable_folder(options.out)  # fail before any work is done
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


def audit(options: Namespace) -> None:
    model, data = _open(options, evaluates=True)
    show(model.audit(options.split, data), options.json)


def count(options: Namespace) -> None:
    identity = None if options.identity is None else options.identity == "true"
    counted_rules = nsrules.count(options.rules, _data(options), identity=identity)
    _show_table(counted_rules, options.json)


def compare(options: Namespace) -> None:
    comparison = nsrules.compare(
        _data(options),
        options.method,
        options.config,
        seeds=options.seeds,
        seconds=options.seconds,
        epochs=options.epochs,
        relation=options.relation,
        threads=options.threads,
    )
    _show_table(comparison, options.json)


def report(options: Namespace) -> None:
    from nsrules.report import SUFFIXES, write_report  # no other command needs Jinja

    check_output_file(options.out, SUFFIXES, options.force)  # before anything large is read
    model, data = _open(options)
    if data is not None:
        raise InputError("A report is about the model's own graph. --data is for a rule file.")
    reading = _reading_of_triples(options)
    write_report(model, options.out, facts=options.facts, link=options.link, force=options.force, **reading)
    if options.json:
        print_json({"out": options.out})
    else:
        print_text(f"Wrote {options.out}")


def inspect(options: Namespace) -> None:
    show(nsrules.inspect(_data(options)), options.json)


def split(options: Namespace) -> None:
    check_output_folder(options.out, options.force)  # before anything large is read
    written = nsrules.split(
        _data(options),
        options.out,
        valid=options.valid,
        test=options.test,
        inductive=options.inductive,
        seed=options.seed,
        force=options.force,
    )
    show(written, options.json)
