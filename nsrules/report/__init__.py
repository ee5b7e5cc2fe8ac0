"""A self-contained HTML page about a model. It shows the same facts and rules as the commands do."""

import os
from typing import Any

import jinja2

from nsrules.commands.score import MEANINGS
from nsrules.commands.verdicts import SUPPORTED
from nsrules.evaluation import HITS
from nsrules.model import Model
from nsrules.report import plots
from nsrules.report.filters import FILTERS
from nsrules.report.new_facts import best_new_facts
from nsrules.report.rulebooks import list_rulebooks, rule_limit
from nsrules.util.files import output_file

SUFFIXES = (".html", ".htm")
NEW_FACTS = 24
DOUBTFUL_FACTS = 15  # per verdict


def write_report(model: Model, out: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write the page to `out`: metrics, the best new facts, the most doubtful stated ones, and every relation's rules.

    Without `force`, only an earlier report that nobody has changed is replaced.
    """
    with output_file(out, SUFFIXES, force) as path:
        path.write_text(_page(model), encoding="utf-8")


def _metrics(model: Model) -> dict[str, dict[str, Any]]:
    """Return each held-out split's metrics: the recorded ones, or new ones if those are missing or outdated."""
    contents = model.contents
    metrics = {}
    for split in ("valid", "test"):
        if model.record.get(split) and not contents.edited and not len(contents.data.added):
            metrics[split] = model.record[split]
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


def _page(model: Model) -> str:
    data = model.contents.data
    metrics = _metrics(model)
    limit = rule_limit(model)
    books = list_rulebooks(model, metrics, limit)
    return _template().render(
        model=model,
        data=data,
        metrics=metrics,
        hits=HITS,
        new_facts=best_new_facts(model, NEW_FACTS),
        doubts=model.score(top=DOUBTFUL_FACTS),
        meanings=MEANINGS,
        supported=SUPPORTED,
        rulebooks=books,
        rule_limit=limit,
        listed_rules={rule.id for book in books for rule in book.rules},
        curves=plots.learning_curves(model.record.get("history", [])),
        by_relation=plots.relations_plot(metrics, data.relations),
        reliability=plots.reliability_plot(model.reliability()),
    )
