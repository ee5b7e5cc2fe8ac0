"""Which paths a model walks, and what their edges are worth."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph

Body = tuple[int, ...]  # operators, in order from the source


class Paths(NamedTuple):
    length: int
    damping: float = 0.0  # an edge's value is (the size of its fan × that of its inverse's)^−damping
    no_return: bool = False  # no edge leads back onto the source
    widest: int | None = None  # no path leaves by a fan of more edges than this


def operator_columns(graph: Graph, vocabularies: np.ndarray) -> np.ndarray:
    """[U, K] each operator's column under each vocabulary: its own, that of all others, or *stay*'s."""
    named = vocabularies.shape[1]
    columns = np.full((len(vocabularies), graph.operator_count), named)
    np.put_along_axis(columns, vocabularies, np.arange(named)[None], axis=1)  # padding, −1, lands on *stay*
    columns[:, -1] = named + 1
    return columns
