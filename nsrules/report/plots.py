"""The geometry of the page's plots. The template draws them."""

import math
from typing import Any, NamedTuple

from nsrules.graph.names import Names
from nsrules.util.display import counted

# The plotting area, in pixels. The margin on the left holds a number of nine digits.
_LEFT = 76
_RIGHT = 340
_TOP = 12
_BOTTOM = 190
_RADIUS = 3.0
_MAX_RADIUS = 9.0
_CURVES = {"valid_mrr": "Validation MRR", "loss": "Training loss", "rules": "Rules kept"}
_ROUND_MULTIPLES = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12)  # an axis ends at one of these times a power of ten
_MIN_POINTS = 3  # for a learning curve

Tick = tuple[float, str]  # a pixel and its label


class Point(NamedTuple):
    """A point of a plot, with its tooltip."""

    x: float
    y: float
    tooltip: str
    radius: float = _RADIUS


class Plot(NamedTuple):
    """A chart, in pixels."""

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


def _plot(
    title: str, x_label: str, points: list[Point], x_high: float = 1, y_low: float = 0, y_high: float = 1
) -> Plot:
    x_axis = _Axis(0, x_high, _LEFT, _RIGHT)
    y_axis = _Axis(y_low, y_high, _BOTTOM, _TOP)
    pixels = [point._replace(x=x_axis.pixel(point.x), y=y_axis.pixel(point.y)) for point in points]
    return Plot(title, x_label, pixels, x_axis.ticks(), y_axis.ticks())


def _round_above(value: float) -> float:
    """Return the smallest round number that is at least `value` > 0. Half of it is also round, for the middle tick."""
    power = 10 ** math.floor(math.log10(value))
    return next(multiple * power for multiple in _ROUND_MULTIPLES if multiple * power >= value)


def learning_curves(history: list[dict[str, Any]]) -> list[Plot]:
    """Plot each training statistic against time, if it was recorded often enough to make a curve."""
    plots = []
    for key, title in _CURVES.items():
        entries = [entry for entry in history if entry.get(key) is not None]
        if len(entries) < _MIN_POINTS:
            continue
        points = [Point(entry["seconds"], entry[key], f"{entry[key]:,.6g}") for entry in entries]
        values = [point.y for point in points]
        # No axis may be of length 0.
        duration = _round_above(max(entries[-1]["seconds"], 1e-3))
        highest = 1.0 if key == "valid_mrr" else _round_above(max(*values, 1e-3))
        plots.append(_plot(title, "seconds", points, x_high=duration, y_low=min(0, *values), y_high=highest))
    return plots


def relations_plot(metrics: dict[str, dict[str, Any]], relations: Names) -> Plot | None:
    """Plot each relation's test MRR against its validation MRR, if both exist. A dot's area shows its query count."""
    if "valid" not in metrics or "test" not in metrics:
        return None
    valid = metrics["valid"]["by_relation"]
    test = metrics["test"]["by_relation"]
    max_queries = max(figures["queries"] for figures in test.values())
    points = []
    for name, figures in test.items():
        if name in valid:
            label = relations.shown(relations.ids[name])
            tooltip = f"{label}: {counted(figures['queries'], 'test query', 'test queries')}"
            radius = max(_RADIUS / 2, _MAX_RADIUS * math.sqrt(figures["queries"] / max_queries))
            points.append(Point(valid[name]["mrr"], figures["mrr"], tooltip, round(radius, 1)))
    return _plot("Test MRR of each relation", "validation MRR", points)


def reliability_plot(bins: list[dict[str, float]]) -> Plot | None:
    """Plot the bins of `Model.reliability`, if there are any. Those of a calibrated model lie on the diagonal."""
    if not bins:
        return None
    points = [Point(part["probability"], part["true"], f"about {part['answers']:,} pairs") for part in bins]
    return _plot("Share of pairs that the graph states", "probability", points)
