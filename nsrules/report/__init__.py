"""One HTML page about a model, which needs no network."""

import os
from typing import Any

import jinja2

from nsrules.evaluation import HITS
from nsrules.model import Model
from nsrules.report.drawings import evidence_graph, learning_curves, reliability_plot
from nsrules.util.files import output_file

SUFFIXES = (".html", ".htm")
_RULES_A_RELATION, _NEW_FACTS = 10, 24
_QUERIES_FOR_NEW_FACTS = 20_000


def write_report(model: Model, out: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write the page: metrics, the learning curve, calibration, the rules, and the best new facts.

    Without `force`, only an earlier report that nobody has changed is replaced.
    """
    with output_file(out, SUFFIXES, force) as path:
        path.write_text(_page(model), encoding="utf-8")


def _page(model: Model) -> str:
    data, learned = model.contents.data, model.contents.learned
    metrics: dict[str, Any] = {}
    for split in ("valid", "test"):
        if model.record.get(split) and not model.contents.edited:
            metrics[split] = model.record[split]
        elif len(data.held_out(split, learned)):
            metrics[split] = model.evaluate(split).to_dict()
    heads = max(20, _QUERIES_FOR_NEW_FACTS // len(learned))
    facts = [fact for fact in model.complete(top=20 * _NEW_FACTS, heads=heads) if not fact.mirror][:_NEW_FACTS]
    bins = model.reliability()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nsrules.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        model=model,
        data=data,
        metrics=metrics,
        hits=HITS,
        curves=learning_curves(model.record.get("history", [])),
        reliability=reliability_plot(bins) if bins else None,
        calibration_error=sum(b["answers"] * abs(b["probability"] - b["true"]) for b in bins)
        / max(1, sum(b["answers"] for b in bins)),
        relations=list(model.rules_by_relation(top=_RULES_A_RELATION)),
        facts=[(fact, evidence_graph(data.graph, fact)) for fact in facts],
        heads=heads if heads < len(data.entities) else None,
    )
