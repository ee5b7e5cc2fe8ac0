"""A self-contained HTML page about a model. It shows the same facts and rules as the commands do."""

import os
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from nsrules.commands.score import MEANINGS
from nsrules.commands.verdicts import SUPPORTED
from nsrules.errors import InputError
from nsrules.evaluation import HITS
from nsrules.model import Model
from nsrules.report import plots
from nsrules.report.filters import FILTERS
from nsrules.report.links import address_of, check_template
from nsrules.report.new_facts import explain_all
from nsrules.report.rulebooks import list_rulebooks, rule_limit
from nsrules.util.display import abridged
from nsrules.util.files import output_file

SUFFIXES = (".html", ".htm")
NEW_FACTS = 24
DOUBTFUL_FACTS = 15  # per verdict
MAX_OWN_FACTS = 5000


def write_report(
    model: Model,
    out: str | os.PathLike[str],
    *,
    facts: Any = None,
    link: str | None = None,
    force: bool = False,
    **reading: Any,
) -> None:
    """Write the page to `out`: the best new facts, the most doubtful stated ones, every relation's rules, and metrics.

    `facts` is a list to show in place of the new and the doubtful facts, as a file or rows of triples, and `reading`
    holds keywords of `load_data` for it. `link` is the web address of an entity, with {id} for its name.
    Without `force`, only an earlier report that nobody has changed is replaced.
    """
    check_template(link)
    with output_file(out, SUFFIXES, force) as path:
        about_facts = _best_and_doubtful(model) if facts is None else _own_list(model, facts, reading)
        path.write_text(_page(model, about_facts, link), encoding="utf-8", errors="replace")


def _best_and_doubtful(model: Model) -> dict[str, Any]:
    """Return the template's variables for the facts that the model chooses."""
    return {"facts": explain_all(model, model.complete(top=NEW_FACTS)), "doubts": model.score(top=DOUBTFUL_FACTS)}


def _own_list(model: Model, facts: Any, reading: dict[str, Any]) -> dict[str, Any]:
    """Return the template's variables for the user's own `facts`."""
    rows = model.score(facts, **reading)
    if not rows.judged():
        raise InputError("The list has no fact that the model can score, so there is nothing to report on.")
    if len(rows) > MAX_OWN_FACTS:
        raise InputError(
            f"The list has {len(rows):,} facts, and a page holds at most {MAX_OWN_FACTS:,}. "
            "Shorten it, or use `nsrules score`."
        )
    return {
        "is_own_list": True,
        "list_name": Path(facts).name if isinstance(facts, str | os.PathLike) else None,
        "facts": explain_all(model, rows.judged()),
        "unanswered": [row for row in rows if row.error],
    }


def _source(model: Model) -> str:
    """Name the data, as it was given or else by its files of facts. Python objects have no name."""
    files = model.record.get("files", model.contents.data.files)
    return model.record.get("data") or abridged([name for name, use in files.items() if use in ("facts", "train")])


def _metrics(model: Model) -> dict[str, dict[str, Any]]:
    """Return each held-out split's metrics: the recorded ones, or new ones if those are missing or outdated."""
    contents = model.contents
    metrics = {}
    for split in ("valid", "test"):
        recorded = model.record.get(split) or {}
        # Cross-validation is too slow to repeat here, and leaves out added facts anyway.
        is_current = not contents.edited and (recorded.get("folds") or not len(contents.data.added))
        if {"baseline_mrr", "confusion"} <= recorded.keys() and is_current:  # earlier releases recorded fewer figures
            metrics[split] = recorded
        elif len(contents.data.held_out(split, contents.learned)):
            metrics[split] = model.evaluate(split).to_dict()
    return metrics


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nsrules.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(FILTERS)
    return environment.get_template("page.html")


def _page(model: Model, about_facts: dict[str, Any], link: str | None) -> str:
    data = model.contents.data
    metrics = _metrics(model)
    limit = rule_limit(model)
    books = list_rulebooks(model, metrics, limit)
    return _template().render(
        model=model,
        data=data,
        metrics=metrics,
        hits=HITS,
        source=_source(model),
        today=date.today().isoformat(),
        address_of=partial(address_of, template=link),
        meanings=MEANINGS,
        supported=SUPPORTED,
        rulebooks=books,
        rule_limit=limit,
        listed_rules={rule.id for book in books for rule in book.rules},
        curves=plots.learning_curves(model.record.get("history", [])),
        by_relation=plots.relations_plot(metrics, data.relations),
        reliability=plots.reliability_plot(model.reliability()),
        **about_facts,
    )
