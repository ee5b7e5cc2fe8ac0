"""The orders in which the Triton kernels read a list of edges. They depend on the graph alone, and are built once."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import spans

PIECE = 64  # the maximum number of edges that one lane of a kernel sums
ROWS = 4  # pieces per slice
PADDING = -1


class Slices(NamedTuple):
    """The sliced ELLPACK format of a sparse matrix, in which each edge belongs to one row of the output.

    A row's edges are cut into *pieces*, so that a hub is shared among many programs. The pieces are sorted by length,
    and `ROWS` of them are interleaved to form a *slice*. The lanes of a slice therefore have nearly equal work. Each
    piece of a row that has several is summed into a spare row, and a *join* adds those up.
    """

    edges: np.ndarray  # [depth × ROWS] the edge in each slot, or PADDING
    starts: np.ndarray  # [slices + 1] the depth at which each slice begins
    out_rows: np.ndarray  # [slices × ROWS] the row that each piece writes, or PADDING
    joins: np.ndarray  # [joins, 3] the first spare row, the end of the spare rows, and the row to write


class Runs(NamedTuple):
    """Each source's edges, grouped in *runs* that belong to one row of the output."""

    edges: np.ndarray  # [E]
    starts: np.ndarray  # [runs + 1] where each run begins
    first_runs: np.ndarray  # [N + 1] where each source's runs begin


def slices_of(order: np.ndarray, sizes: np.ndarray) -> Slices:
    """Lay out the edges `order`, which are sorted by row. `sizes` counts the edges of each row."""
    piece_counts = np.maximum((sizes + PIECE - 1) // PIECE, 1)  # an empty piece writes the zeros of an empty row
    rows, numbers = spans(np.zeros_like(piece_counts), piece_counts)  # each piece's row, and its index there
    firsts = (sizes.cumsum() - sizes)[rows] + PIECE * numbers
    lengths = np.minimum(sizes[rows] - PIECE * numbers, PIECE)

    has_siblings = piece_counts[rows] > 1
    out_rows = np.where(has_siblings, len(sizes) + has_siblings.cumsum() - 1, rows)
    opens_a_join = has_siblings & (numbers == 0)
    joined = rows[opens_a_join]
    joins = np.column_stack([out_rows[opens_a_join], out_rows[opens_a_join] + piece_counts[joined], joined])

    longest_first = np.argsort(-lengths, kind="stable")
    firsts = _in_slices(firsts[longest_first], 0)
    lengths = _in_slices(lengths[longest_first], 0)
    out_rows = _in_slices(out_rows[longest_first], PADDING)

    depths = lengths[:, 0]
    slices, steps = spans(np.zeros_like(depths), depths)
    positions = firsts[slices] + steps[:, None]  # [depth, ROWS]
    is_edge = steps[:, None] < lengths[slices]
    edges = np.where(is_edge, order.take(positions, mode="clip"), PADDING)
    return Slices(edges.ravel(), np.append(0, depths.cumsum()), out_rows.ravel(), joins)


def _in_slices(by_piece: np.ndarray, padding: int) -> np.ndarray:
    """Return [slices, ROWS]."""
    return np.pad(by_piece, (0, -len(by_piece) % ROWS), constant_values=padding).reshape(-1, ROWS)


def runs_of(sources: np.ndarray, rows: np.ndarray, source_count: int) -> Runs:
    """Group edges by their `sources`, and then by their `rows` of the output."""
    order = np.lexsort([rows, sources])
    sources, rows = sources[order], rows[order]
    is_start = np.ones(len(order) + 1, bool)
    is_start[1:-1] = (np.diff(sources) != 0) | (np.diff(rows) != 0)
    starts = np.flatnonzero(is_start)
    return Runs(order, starts, sources[starts[:-1]].searchsorted(np.arange(source_count + 1)))


def in_slots(by_edge: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return by_edge[edges], with 0 for PADDING."""
    return np.append(by_edge, 0)[edges]
