"""The hop on CUDA. Forward and both gradients are one sum, over edges in three different orders:

    out[segment, c] = Σ over the segment's edges of  value · left[row, c] · right[row, c]

A column c is a (query, chain). One program sums one *piece*: a run of a bounded number of edges from one segment, so a
hub is split over many programs. No message is stored and nothing is added atomically, so results are deterministic.
The loops are `while` because Triton's interpreter cannot run a `for` over loaded bounds.
"""

import triton
import triton.language as tl


@triton.jit
def _rescaling(
    rescalings: tl.tensor,  # [2R, B, 2]
    entities: tl.tensor,
    operators: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    queries: tl.tensor,
    query_count: tl.tensor,
    live: tl.tensor,
) -> tl.tensor:
    """Return [edges, columns] the factor on a segment's values if it loses a hidden edge; else 0."""
    at_x = live & (entities[:, None] == x[None, :])
    at_y = live & (entities[:, None] == y[None, :])
    cells = rescalings + (operators[:, None].to(tl.int64) * query_count + queries[None, :]) * 2
    return tl.maximum(tl.load(cells, mask=at_x, other=0.0), tl.load(cells + 1, mask=at_y, other=0.0))


@triton.jit
def _value_after_hiding(value: tl.tensor, leaves: tl.tensor, arrives: tl.tensor, joins_ends: tl.tensor) -> tl.tensor:
    """Return [edges, columns] the edges' values, given the rescalings of their segments and their inverses'."""
    # In a segment that loses an edge, the hidden one joins the query's ends. The others are rescaled, and are not cut.
    if_losing_an_edge = tl.where(joins_ends, 0.0, tl.abs(value)[:, None] * leaves)
    otherwise = tl.maximum(value, 0.0)[:, None]
    return tl.where(leaves > 0, if_losing_an_edge, otherwise) * tl.where(arrives > 0, arrives, 1.0)


@triton.jit
def _load_rows(matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, width: tl.tensor, live: tl.tensor) -> tl.tensor:
    cells = matrix + rows.to(tl.int64)[:, None] * width + columns[None, :]
    return tl.load(cells, mask=live, other=0.0)


@triton.jit
def sum_pieces(
    pieces: tl.tensor,  # [pieces, 3] first edge, last edge, row of `out`
    sources: tl.tensor,  # [E]
    operators: tl.tensor,
    targets: tl.tensor,
    values: tl.tensor,  # negative if the segment exceeds `widest` unless one of its edges is hidden
    left: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    out: tl.tensor,
    ends: tl.tensor,  # [B, 2]
    rescalings: tl.tensor,
    relation_count: tl.tensor,
    chains: tl.tensor,
    width: tl.tensor,  # B × J
    EDGES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sum one piece for one block of columns."""
    piece = pieces + tl.program_id(0).to(tl.int64) * 3
    first = tl.load(piece)
    last = tl.load(piece + 1)
    out_row = tl.load(piece + 2).to(tl.int64)

    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < width
    queries = columns // chains
    query_count = width // chains
    x = tl.load(ends + queries * 2, mask=inside, other=-1)
    y = tl.load(ends + queries * 2 + 1, mask=inside, other=-1)

    total = tl.zeros((EDGES, COLUMNS), out.dtype.element_ty)
    while first < last:
        edges = first + tl.arange(0, EDGES)
        real = edges < last
        live = real[:, None] & inside[None, :]
        h = tl.load(sources + edges, mask=real, other=0)
        k = tl.load(operators + edges, mask=real, other=0)
        t = tl.load(targets + edges, mask=real, other=0)
        value = tl.load(values + edges, mask=real, other=0.0)

        inverse = tl.where(k < relation_count, k + relation_count, k - relation_count)
        leaves = _rescaling(rescalings, h, k, x, y, queries, query_count, live)
        arrives = _rescaling(rescalings, t, inverse, x, y, queries, query_count, live)
        joins_ends = (h + t)[:, None] == (x + y)[None, :]  # if h is one end, then t is the other
        factor = _value_after_hiding(value, leaves, arrives, joins_ends)

        a = _load_rows(left, tl.load(left_rows + edges, mask=real, other=0), columns, width, live)
        b = _load_rows(right, tl.load(right_rows + edges, mask=real, other=0), columns, width, live)
        total += factor * a * b
        first += EDGES
    tl.store(out + out_row * width + columns, tl.sum(total, axis=0), mask=inside)


@triton.jit
def join_pieces(
    joins: tl.tensor,  # [segments, 3] first spare row, last spare row, the segment's own row
    out: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add up the pieces of one segment that has several, for one block of columns."""
    join = joins + tl.program_id(0).to(tl.int64) * 3
    first = tl.load(join)
    last = tl.load(join + 1)
    out_row = tl.load(join + 2).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < width

    total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    while first < last:
        rows = first + tl.arange(0, ROWS)
        live = (rows < last)[:, None] & inside[None, :]
        total += _load_rows(out, rows, columns, width, live)
        first += ROWS
    tl.store(out + out_row * width + columns, tl.sum(total, axis=0), mask=inside)
