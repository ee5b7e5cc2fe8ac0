"""One function a command."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import nsrules
from nsrules.cli.arguments import given_reading, given_settings
from nsrules.cli.running import print_json, show
from nsrules.commands.score import Doubts
from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import summary
from nsrules.model import Model, load, top_limit
from nsrules.rules.exports import FORMATS
from nsrules.settings import Settings, with_config
from nsrules.storage import check_destination
from nsrules.util.display import Result, Results, counted
from nsrules.util.process_group import process_group
from nsrules.util.progress import log

_RELATIONS_AFTER_LEARNING = 12
_LEGEND = """\
support     the facts that the rule derives and the graph holds (~ if estimated)
confidence  their share of all that it derives"""


def _show_each(results: Iterable[Result], as_json: bool) -> None:
    for index, result in enumerate(results):
        if index and not as_json:
            print()
        show(result, as_json)


def _data(options: Namespace) -> Dataset | None:
    return (
        None
        if options.data is None
        else nsrules.load_data(options.data, getattr(options, "names", None), **given_reading(options))
    )


def _reading_of_triples(options: Namespace) -> dict[str, Any]:
    """The reading options are for --data if there is one, and otherwise for the file of triples or queries."""
    return given_reading(options) if options.data is None else {}


def learn_and_report(options: Namespace, settings: dict[str, Any]) -> None:
    Settings.parse(settings)  # a wrong setting or folder is refused before the data is read
    checkpoint = None
    if options.out is not None:
        folder = process_group().from_leader(lambda: check_destination(options.out, force=options.force))
        checkpoint = Path(f"{folder}.checkpoint")
    model = nsrules.learn(_data(options), checkpoint=checkpoint, resume=options.resume, **settings)
    if not process_group().leads:
        return
    if checkpoint:
        model.save(options.out, force=options.force)
        log.info("Saved the model in %s", options.out)
        if model.record["interrupted"]:
            log.info("The same command with --resume goes on from %s", checkpoint)
        else:
            checkpoint.unlink(missing_ok=True)
    if options.json:
        print_json(model.record)
        return
    data, learned = model.contents.data, model.contents.learned
    sizes = np.bincount(data.train[:, 1], minlength=len(data.relations))[learned]
    largest = np.sort(learned[np.argsort(-sizes, kind="stable")[:_RELATIONS_AFTER_LEARNING]])
    for rules in model.rules_by_relation([data.relations[relation] for relation in largest], top=3):
        print(rules.text(examples=False), end="\n\n")
    if len(largest) < len(learned):
        print(f"`nsrules rules` shows all {len(learned):,} relations.\n")
    for split, name in (("valid", "Validation"), ("test", "Test")):
        print(f"{name}: {summary(model.record[split]) if model.record[split] else 'no facts are held out for it'}")


def learn(options: Namespace) -> None:
    learn_and_report(options, with_config(options.config, given_settings(options)))


def _open(options: Namespace) -> tuple[Model, Dataset | None]:
    """The model, and the graph to swap in. A rule file has no graph of its own, so --data becomes that."""
    if Path(options.model).expanduser().is_file():
        return load(options.model, data=_data(options), aggregation=options.aggregation), None
    return load(options.model, aggregation=options.aggregation), _data(options)


def evaluate(options: Namespace) -> None:
    model, data = _open(options)
    metrics = model.evaluate(options.split, data)
    if process_group().leads:
        show(metrics, options.json)


def rules(options: Namespace) -> None:
    (model, data), as_json = _open(options), options.json or options.format == "json"
    if data is not None:
        raise InputError("`rules` counts on the model's own graph. `nsrules count` counts a rule file on any other.")
    if options.format in ("anyburl", *FORMATS) and (options.json or options.patterns):
        raise InputError(f"--format {options.format} goes with neither --json nor --patterns.")
    if options.facts:
        for line in model.export_facts(options.format):
            print(line)
    elif options.format in FORMATS:
        print(model.export_rules(options.format, options.relation, options.top or "all"))
    elif options.format == "anyburl":
        for line in model.anyburl_lines(options.relation, options.top or "all"):
            print(line)
    elif options.patterns:
        _show_each(model.patterns(options.relation, options.top or "all"), as_json)
    elif as_json:
        _show_each(chain.from_iterable(model.rules_by_relation(options.relation, options.top or "all")), as_json)
    else:
        _show_each(model.rules_by_relation(options.relation, options.top or 6), as_json)
        print(f"\nweight      {model.weight_legend()}\n{_LEGEND}")


def predict(options: Namespace) -> None:
    triple = options.head, options.relation, options.tail
    if options.queries is not None and triple != (None, None, None):
        raise InputError("Give either --queries or two of --head, --relation and --tail, not both.")
    model, data = _open(options)
    common = {"top": options.top, "include_known": options.include_known, "data": data}
    if options.queries is None:
        show(model.predict(*triple, **common), options.json)
    else:
        _show_each(model.predict_each(options.queries, **common, **_reading_of_triples(options)), options.json)


def explain(options: Namespace) -> None:
    (model, data), triple = _open(options), (options.head, options.relation, options.tail)
    show(model.explain(*triple, top=options.top, paths=options.paths, data=data), options.json)


def score(options: Namespace) -> None:
    if options.triples is not None and options.top:
        raise InputError("--top is for the graph's own facts; every triple in a file is scored.")
    top = top_limit(options.top or ("all" if options.json else 20))
    model, data = _open(options)
    judgements = model.score(options.triples, relation=options.relation, data=data, **_reading_of_triples(options))
    if options.json:
        shown: Counter[str] = Counter()
        for judgement in judgements:
            shown[judgement.verdict] += 1
            if top is None or shown[judgement.verdict] <= top:
                print_json(judgement)
    else:
        print(judgements.text(top) if isinstance(judgements, Doubts) else judgements)


def complete(options: Namespace) -> None:
    model, data = _open(options)
    count, best = model.complete_to(
        options.out,
        options.relation,
        top=options.top,
        min_probability=options.min_probability,
        heads=options.heads,
        force=options.force,
        data=data,
    )
    if options.json:
        print_json({"out": options.out, "facts": count})
    else:
        print(f"{best}\n\n" * bool(best) + f"Wrote {counted(count, 'new fact')} to {options.out}")


def audit(options: Namespace) -> None:
    model, data = _open(options)
    show(model.audit(options.split, data), options.json)


def _show_table(results: Results, as_json: bool) -> None:
    _show_each(results if as_json else [results], as_json)


def count(options: Namespace) -> None:
    _show_table(nsrules.count(options.rules, _data(options), identity=options.identity == "true"), options.json)


def compare(options: Namespace) -> None:
    budget = {name: getattr(options, name) for name in ("seeds", "seconds", "epochs", "relation", "threads")}
    _show_table(nsrules.compare(_data(options), options.method, options.config, **budget), options.json)


def report(options: Namespace) -> None:
    model, data = _open(options)
    if data is not None:
        raise InputError("A report is about the model's own graph. --data is for a rule file.")
    nsrules.write_report(model, options.out, force=options.force)
    if options.json:
        print_json({"out": options.out})
    else:
        print(f"Wrote {options.out}")


def inspect(options: Namespace) -> None:
    show(nsrules.inspect(_data(options)), options.json)


def split(options: Namespace) -> None:
    choices = {name: getattr(options, name) for name in ("valid", "test", "inductive", "seed", "force")}
    show(nsrules.split(_data(options), options.out, **choices), options.json)
