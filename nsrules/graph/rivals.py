"""Samples of the entities that an answer is compared with, so that a walk's last hop need only reach those."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries

_OUTSIDERS = 0.2  # the share of a sample for the entities that never answer the relation
_GOLDEN = 0.6180339887498949  # its multiples spread evenly


class Rivals(NamedTuple):
    """A sum over a row, each entity taken `counts` times, estimates the sum over all entities without bias."""

    entities: np.ndarray  # [B, M]
    counts: np.ndarray  # [B, M]; 0 marks padding


def _chances(graph: Graph, count: int) -> tuple[np.ndarray, ...]:
    """The fans by operator: where an operator's begin, their entities, chances of being drawn, and the running sum."""
    order = np.argsort(graph.fan_operators, kind="stable")
    operators, worth = graph.fan_operators[order], np.sqrt(np.diff(graph.fan_starts)[order])
    scales = count / np.bincount(operators, worth, graph.stay).clip(min=1)
    for _ in range(6):  # what the certain ones cannot use goes to the others
        chances = np.minimum(worth * scales[operators], 1)
        scales *= count / np.bincount(operators, chances, graph.stay).clip(min=1)
    firsts = operators.searchsorted(np.arange(graph.stay + 1))
    return firsts, graph.fan_sources[order], chances, np.append(0, chances.cumsum())


def draw_rivals(graph: Graph, queries: Queries, count: int, shift: float = 0.0) -> Rivals:
    """Evenly spaced samples. An entity's chance grows with the root of how often it answers the relation."""
    entities, answering = len(graph.entities), graph.inverse(queries.relations)[:, None]
    outsiders = min(max(1, round(_OUTSIDERS * count)), entities)
    insiders = min(max(1, count - outsiders), entities)
    firsts, owners, chances, running = graph.derived(("rivals", insiders), lambda: _chances(graph, insiders))
    offsets = ((queries.sources * 7 + queries.answers) * _GOLDEN + shift + 0.5)[:, None] % 1

    points = running[firsts[answering]] + offsets + np.arange(insiders)
    fans = np.minimum(running.searchsorted(points, "right") - 1, len(owners) - 1)
    inside = (points < running[firsts[answering + 1]]) / chances[fans]
    others = np.minimum((offsets + np.arange(outsiders)) * (entities / outsiders), entities - 1).astype(np.int64)
    outside = (graph.degrees(others, answering) == 0) * (entities / outsiders)
    return Rivals(np.c_[owners[fans], others], np.c_[inside, outside])
