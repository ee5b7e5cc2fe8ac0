"""The geometry of the page's plots and evidence graphs. The template draws them."""

import textwrap
from typing import Any, NamedTuple

from nsrules.commands.complete import NewFact
from nsrules.graph import Graph

# The plotting area, in pixels.
_LEFT = 56
_RIGHT = 340
_TOP = 12
_BOTTOM = 180
# An evidence graph, in pixels and letters.
_NODE_GAP = 170
_MARGIN = 80
_LETTERS_UNDER_A_NODE = 22
_LETTERS_OVER_AN_ARROW = 24
_CURVES = {"loss": "Training loss", "valid_mrr": "Validation MRR", "rules": "Rules kept"}

Point = tuple[float, float]
Tick = tuple[float, str]  # a pixel and its label


class Plot(NamedTuple):
    """A line chart, in pixels."""

    title: str
    x_label: str
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class _Axis(NamedTuple):
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    def pixel(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * (value - self.low) / (self.high - self.low), 1)

    def ticks(self) -> list[Tick]:
        style = ",.0f" if self.high >= 100 else ".3g"
        middle = (self.low + self.high) / 2
        return [(self.pixel(value), format(value, style)) for value in (self.low, middle, self.high)]


def _plot(title: str, x_label: str, points: list[Point], x_high: float, y_low: float, y_high: float) -> Plot:
    x_axis = _Axis(0, x_high, _LEFT, _RIGHT)
    y_axis = _Axis(y_low, y_high, _BOTTOM, _TOP)
    pixels = [(x_axis.pixel(x), y_axis.pixel(y)) for x, y in points]
    return Plot(title, x_label, pixels, x_axis.ticks(), y_axis.ticks())


def learning_curves(history: list[dict[str, Any]]) -> list[Plot]:
    """Plot each figure that a run's history has against its seconds."""
    plots = []
    for key, title in _CURVES.items():
        entries = [entry for entry in history if entry.get(key) is not None]
        if not entries:
            continue
        points = [(entry["seconds"], entry[key]) for entry in entries]
        values = [entry[key] for entry in entries]
        # No axis may be of length 0.
        duration = max(entries[-1]["seconds"], 1e-3)
        highest = 1.0 if key == "valid_mrr" else max(*values, 1e-3)
        plots.append(_plot(title, "seconds", points, x_high=duration, y_low=min(0, *values), y_high=highest))
    return plots


def reliability_plot(bins: list[dict[str, float]]) -> Plot:
    """Plot the bins of `Model.reliability`. Those of a calibrated model lie on the diagonal."""
    points = [(figures["probability"], figures["true"]) for figures in bins]
    return _plot("Share that is true", "stated probability", points, x_high=1, y_low=0, y_high=1)


class Node(NamedTuple):
    """An entity, with its label wrapped into lines."""

    x: int
    lines: list[str]


class Arrow(NamedTuple):
    """A fact, from the pixel of its head to that of its tail."""

    start: int
    end: int
    name: str
    short: str  # the end of the name, where all of it would not fit


class EvidenceGraph(NamedTuple):
    """Entities in a row along a path, an arrow for each known fact, and an arc for the new one."""

    width: int
    nodes: list[Node]
    known: list[Arrow]
    new: Arrow


def _entities_in_a_row(fact: NewFact) -> list[str]:
    """Return the entities along the evidence, and then any of the new fact's own that it does not pass."""
    row = [fact.head]
    if fact.evidence:
        first_head, _, first_tail = fact.evidence[0]
        if fact.head not in (first_head, first_tail):  # a rule with a constant may be walked from the tail
            row = [fact.tail]
    for head, _, tail in fact.evidence:
        row.append(tail if head == row[-1] else head)
    for name in (fact.head, fact.tail):
        if name not in row:
            row.append(name)
    return row


def _x(position: int) -> int:
    return _MARGIN + _NODE_GAP * position


def _arrow(graph: Graph, start: int, end: int, relation: str) -> Arrow:
    """Make the arrow between two positions in the row."""
    name = graph.relations.shown(graph.relations.ids[relation])
    short = name
    if len(name) > _LETTERS_OVER_AN_ARROW:
        short = "…" + name[-(_LETTERS_OVER_AN_ARROW - 1) :]
    return Arrow(_x(start), _x(end), name, short)


def evidence_graph(graph: Graph, fact: NewFact) -> EvidenceGraph:
    """Lay out a new fact with the path behind it."""
    row = _entities_in_a_row(fact)
    nodes = []
    for position, name in enumerate(row):
        label = graph.entities.shown(graph.entities.ids[name])
        nodes.append(Node(_x(position), textwrap.wrap(label, _LETTERS_UNDER_A_NODE, max_lines=3, placeholder="…")))
    known = []
    for position, (head, relation, _) in enumerate(fact.evidence):
        if head == row[position]:
            known.append(_arrow(graph, position, position + 1, relation))
        else:
            known.append(_arrow(graph, position + 1, position, relation))
    new = _arrow(graph, row.index(fact.head), row.index(fact.tail), fact.relation)
    return EvidenceGraph(_x(len(row) - 1) + _MARGIN, nodes, known, new)
