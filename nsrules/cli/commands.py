"""One function a command."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

import nsrules
from nsrules.cli.arguments import given_settings
from nsrules.cli.running import print_json, show
from nsrules.display import Result, counted
from nsrules.errors import InputError
from nsrules.evaluation import summary
from nsrules.model import load, top_limit
from nsrules.progress import log
from nsrules.settings import with_config
from nsrules.storage import check_destination
from nsrules.tasks.judge import Doubts

_RELATIONS_AFTER_LEARNING = 12
_LEGEND = """\
weight      learned: what the rule adds to a score. More paths add more, so a rule of low confidence can still matter.
support     the pairs that the rule derives and the graph holds as facts (~ if estimated)
confidence  their share of all the pairs that it derives"""


def _show_each(results: Iterable[Result], as_json: bool) -> None:
    for index, result in enumerate(results):
        if index and not as_json:
            print()
        show(result, as_json)


def learn_and_report(options: Namespace, settings: dict[str, Any]) -> None:
    if options.out is not None:
        check_destination(options.out)
    model = nsrules.learn(options.data, names=options.names, **settings)
    if options.out is not None:
        model.save(options.out)
        log.info("Saved the model in %s", options.out)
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


def evaluate(options: Namespace) -> None:
    show(load(options.model).evaluate(options.split, options.data), options.json)


def rules(options: Namespace) -> None:
    model, as_json = load(options.model), options.json or options.format == "json"
    if options.patterns:
        _show_each(model.patterns(options.relation, options.top or "all"), as_json)
        return
    found = model.rules_by_relation(options.relation, options.top or ("all" if as_json else 6))
    _show_each((rule for some in found for rule in some) if as_json else found, as_json)
    if not as_json:
        print(f"\n{_LEGEND}")


def predict(options: Namespace) -> None:
    triple = options.head, options.relation, options.tail
    if options.queries is not None and triple != (None, None, None):
        raise InputError("Give either --queries or two of --head, --relation and --tail, not both.")
    model, common = (
        load(options.model),
        {"top": options.top, "include_known": options.include_known, "data": options.data},
    )
    _show_each(
        [model.predict(*triple, **common)]
        if options.queries is None
        else model.predict_each(options.queries, **common),
        options.json,
    )


def explain(options: Namespace) -> None:
    triple = options.head, options.relation, options.tail
    show(load(options.model).explain(*triple, top=options.top, paths=options.paths, data=options.data), options.json)


def score(options: Namespace) -> None:
    if options.triples is not None and options.top:
        raise InputError("--top is for the graph's own facts; every triple in a file is scored.")
    top = top_limit(options.top or ("all" if options.json else 20))
    judgements = load(options.model).score(options.triples, relation=options.relation, data=options.data)
    if options.json:
        shown: Counter[str] = Counter()
        for judgement in judgements:
            shown[judgement.verdict] += 1
            if top is None or shown[judgement.verdict] <= top:
                print_json(judgement)
    else:
        print(judgements.text(top) if isinstance(judgements, Doubts) else judgements)


def complete(options: Namespace) -> None:
    count, best = load(options.model).complete_to(options.out, options.relation, top=options.top, data=options.data)
    if options.json:
        print_json({"out": options.out, "facts": count})
    else:
        print(f"{best}\n\n" * bool(best) + f"Wrote {counted(count, 'new fact')} to {options.out}")


def audit(options: Namespace) -> None:
    show(load(options.model).audit(options.split, options.data), options.json)
