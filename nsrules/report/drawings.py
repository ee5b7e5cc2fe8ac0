"""The geometry of the page's plots and evidence graphs. The template draws them."""

import textwrap
from dataclasses import dataclass
from typing import Any

from nsrules.commands.complete import NewFact
from nsrules.graph import Graph

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 340, 12, 180  # of the plotting area
_NODE_GAP, _MARGIN = 170, 80
_CURVES = {"loss": "Training loss", "valid_mrr": "Validation MRR", "rules": "Rules kept"}


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _plot(
    title: str, x_label: str, points: list[tuple[float, float]], x_high: float, y_low: float, y_high: float
) -> Plot:
    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / x_high, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - y_low) / (y_high - y_low), 1)

    def ticks(low: float, high: float, place: Any) -> list[tuple[float, str]]:
        return [
            (place(value), f"{value:,.0f}" if high >= 100 else f"{value:.3g}")
            for value in (low, (low + high) / 2, high)
        ]

    return Plot(title, x_label, [(x(a), y(b)) for a, b in points], ticks(0, x_high, x), ticks(y_low, y_high, y))


def learning_curves(history: list[dict[str, Any]]) -> list[Plot]:
    plots = []
    for key, title in _CURVES.items():
        if points := [(entry["seconds"], entry[key]) for entry in history if entry.get(key) is not None]:
            values = [value for _, value in points]
            high = 1.0 if key == "valid_mrr" else max(max(values), 1e-3)
            plots.append(_plot(title, "seconds", points, max(points[-1][0], 1e-3), min(0, *values), high))
    return plots


def reliability_plot(bins: list[dict[str, float]]) -> Plot:
    return _plot("Share that is true", "stated probability", [(b["probability"], b["true"]) for b in bins], 1, 0, 1)


def evidence_graph(graph: Graph, fact: NewFact) -> dict[str, Any]:
    """Entities in a row along the path, an arrow for each known fact, and an arc for the new one."""
    row = [fact.tail if fact.evidence and fact.head not in fact.evidence[0][::2] else fact.head]
    for head, _, tail in fact.evidence:
        row.append(tail if head == row[-1] else head)
    # A rule with a constant need not pass both entities of the new fact.
    row += [name for name in dict.fromkeys([fact.head, fact.tail]) if name not in row]

    def lines(text: str) -> list[str]:
        return textwrap.wrap(text, 22, max_lines=3, placeholder="…")

    def arrow(first: int, second: int, relation: str) -> dict[str, Any]:
        name = graph.relations.shown(graph.relations.ids[relation])
        return {
            "start": _MARGIN + _NODE_GAP * first,
            "end": _MARGIN + _NODE_GAP * second,
            "name": name,
            "short": name if len(name) <= 24 else f"…{name[-23:]}",
        }

    return {
        "width": 2 * _MARGIN + _NODE_GAP * (len(row) - 1),
        "nodes": [
            {"x": _MARGIN + _NODE_GAP * i, "lines": lines(graph.entities.shown(graph.entities.ids[name]))}
            for i, name in enumerate(row)
        ],
        "known": [
            arrow(*((i, i + 1) if head == row[i] else (i + 1, i)), relation)
            for i, (head, relation, _) in enumerate(fact.evidence)
        ],
        "new": arrow(row.index(fact.head), row.index(fact.tail), fact.relation),
    }
