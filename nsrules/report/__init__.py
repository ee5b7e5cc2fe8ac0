"""One HTML page about a model, which needs no network."""

import os
from typing import Any

import jinja2

from nsrules.evaluation import HITS
from nsrules.model import Model
from nsrules.report.drawings import evidence_graph, learning_curves, reliability_plot
from nsrules.util.files import output_file

SUFFIXES = (".html", ".htm")
_RULES_A_RELATION = 10
_NEW_FACTS = 24
_NEW_FACTS_SEARCHED = 20 * _NEW_FACTS  # since most may be mirrors, which are not shown
_QUERIES_FOR_NEW_FACTS = 20_000


def write_report(model: Model, out: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write the page: metrics, the learning curve, calibration, the rules, and the best new facts.

    Without `force`, only an earlier report that nobody has changed is replaced.
    """
    with output_file(out, SUFFIXES, force) as path:
        path.write_text(_page(model), encoding="utf-8")


def _metrics(model: Model) -> dict[str, dict[str, Any]]:
    """Return each held-out split's metrics: those of the run, unless the rules have changed or it measured none."""
    contents = model.contents
    metrics = {}
    for split in ("valid", "test"):
        if model.record.get(split) and not contents.edited:
            metrics[split] = model.record[split]
        elif len(contents.data.held_out(split, contents.learned)):
            metrics[split] = model.evaluate(split).to_dict()
    return metrics


def _calibration_error(bins: list[dict[str, float]]) -> float:
    """Return the expected calibration error: the mean gap between stated probability and share true, over answers."""
    answers = sum(figures["answers"] for figures in bins)
    gaps = sum(figures["answers"] * abs(figures["probability"] - figures["true"]) for figures in bins)
    return gaps / max(1, answers)


def _page(model: Model) -> str:
    data = model.contents.data
    heads = max(20, _QUERIES_FOR_NEW_FACTS // len(model.contents.learned))
    new_facts = [fact for fact in model.complete(top=_NEW_FACTS_SEARCHED, heads=heads) if not fact.mirror]
    bins = model.reliability()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nsrules.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        model=model,
        data=data,
        metrics=_metrics(model),
        hits=HITS,
        curves=learning_curves(model.record.get("history", [])),
        reliability=reliability_plot(bins) if bins else None,
        calibration_error=_calibration_error(bins),
        relations=list(model.rules_by_relation(top=_RULES_A_RELATION)),
        facts=[(fact, evidence_graph(data.graph, fact)) for fact in new_facts[:_NEW_FACTS]],
        heads=heads if heads < len(data.entities) else None,
    )
