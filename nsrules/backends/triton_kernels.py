"""The hop on CUDA. Forward and both gradients are one sum, over edges in three different orders:

    out[segment, c] = Σ over the segment's edges of  value · left[row, c] · right[row, c]

A column c is a (query, chain). One program sums one *piece*: a run of a bounded number of edges from one segment, so a
hub is shared among many. No message is stored and nothing is added atomically, so each run gives the same bits.
The loops are `while` because Triton's interpreter cannot run a `for` over loaded bounds.
"""

import triton
import triton.language as tl


@triton.jit
def _gain(
    gains: tl.tensor,
    entities: tl.tensor,
    operators: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    queries: tl.tensor,
    query_count: tl.tensor,
    live: tl.tensor,
) -> tl.tensor:
    """[edges, columns] how a fan's values grow if it loses a hidden edge; else 0. `gains` is [2R, B, 2]."""
    at_x, at_y = live & (entities[:, None] == x[None, :]), live & (entities[:, None] == y[None, :])
    cells = gains + (operators[:, None].to(tl.int64) * query_count + queries[None, :]) * 2
    return tl.maximum(tl.load(cells, mask=at_x, other=0.0), tl.load(cells + 1, mask=at_y, other=0.0))


@triton.jit
def sum_pieces(
    pieces: tl.tensor,  # [pieces, 3] first edge, last edge, row of `out`
    sources: tl.tensor,  # [E]
    operators: tl.tensor,
    targets: tl.tensor,
    values: tl.tensor,  # negative where the edge is cut unless hiding narrows its fan
    left: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    out: tl.tensor,
    ends: tl.tensor,  # [B, 2]
    gains: tl.tensor,
    relation_count: tl.tensor,
    chains: tl.tensor,
    width: tl.tensor,  # B × J
    EDGES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    piece = pieces + tl.program_id(0).to(tl.int64) * 3
    first, last = tl.load(piece), tl.load(piece + 1)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside, queries = columns < width, columns // chains
    x, y = tl.load(ends + queries * 2, mask=inside, other=-1), tl.load(ends + queries * 2 + 1, mask=inside, other=-1)
    total = tl.zeros((EDGES, COLUMNS), out.dtype.element_ty)
    while first < last:
        edges = first + tl.arange(0, EDGES)
        real = edges < last
        live = real[:, None] & inside[None, :]
        h, t = tl.load(sources + edges, mask=real, other=0), tl.load(targets + edges, mask=real, other=0)
        k, value = tl.load(operators + edges, mask=real, other=0), tl.load(values + edges, mask=real, other=0.0)
        back = tl.where(k < relation_count, k + relation_count, k - relation_count)
        leaves = _gain(gains, h, k, x, y, queries, width // chains, live)
        arrives = _gain(gains, t, back, x, y, queries, width // chains, live)
        sibling = tl.where((h + t)[:, None] == (x + y)[None, :], 0.0, tl.abs(value)[:, None] * leaves)
        factor = tl.where(leaves > 0, sibling, tl.maximum(value, 0.0)[:, None]) * tl.where(arrives > 0, arrives, 1.0)
        a = tl.load(left_rows + edges, mask=real, other=0).to(tl.int64)[:, None] * width + columns[None, :]
        b = tl.load(right_rows + edges, mask=real, other=0).to(tl.int64)[:, None] * width + columns[None, :]
        total += factor * tl.load(left + a, mask=live, other=0.0) * tl.load(right + b, mask=live, other=0.0)
        first += EDGES
    tl.store(out + tl.load(piece + 2).to(tl.int64) * width + columns, tl.sum(total, axis=0), mask=inside)


@triton.jit
def join_pieces(joins: tl.tensor, out: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """For a segment of several pieces, `joins` [segments, 3] holds its first spare row, its last, and its own row."""
    join = joins + tl.program_id(0).to(tl.int64) * 3
    first, last = tl.load(join), tl.load(join + 1)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    while first < last:
        rows = first + tl.arange(0, ROWS)
        live = (rows < last)[:, None] & (columns < width)[None, :]
        total += tl.load(out + rows.to(tl.int64)[:, None] * width + columns[None, :], mask=live, other=0.0)
        first += ROWS
    tl.store(out + tl.load(join + 2).to(tl.int64) * width + columns, tl.sum(total, axis=0), mask=columns < width)
