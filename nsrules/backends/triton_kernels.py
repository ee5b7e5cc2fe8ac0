"""The hop on CUDA. A column c is a (query, chain), and an edge (h, k, t) has a source, an operator and a target.

The hop and both of its gradients are one sum of products, which differ in the id that they are summed `BY`:

    next[t, c]        = Σ value · factor[c] · state[h, c]  · attention[k, c]
    g_state[h, c]     = Σ value · factor[c] · g_next[t, c] · attention[k, c]
    g_attention[k, c] = Σ value · factor[c] · g_next[t, c] · state[h, c]

The factor applies a query's hiding. It differs from 1 only if h or t is the query's source x or its answer y, and is
then read from a table with 3 × 3 *cases*. A hidden edge has the factor 0, so nothing is subtracted and nothing leaks.

No message is stored and nothing is added atomically, so results are deterministic. The loops are `while` because
Triton's interpreter cannot run a `for` over loaded bounds.
"""

import triton
import triton.language as tl


@triton.jit
def _case(h: tl.tensor, t: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return 3 × the role of h + the role of t. An entity's role is 1 if it is x, else 2 if it is y, else 0."""
    return tl.where(h == x, 3, tl.where(h == y, 6, 0)) + tl.where(t == x, 1, tl.where(t == y, 2, 0))


@triton.jit
def _offset(rows: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Return rows × width, which may exceed 2³¹. With unsigned factors, the 64-bit product is one instruction."""
    return rows.to(tl.uint32).to(tl.int64) * tl.cast(width, tl.uint32).to(tl.int64)


@triton.jit
def sum_slices(
    starts: tl.tensor,
    out_rows: tl.tensor,
    sources: tl.tensor,  # [slots]
    operators: tl.tensor,
    targets: tl.tensor,
    values: tl.tensor,
    left: tl.tensor,  # [rows, width]
    right: tl.tensor,
    out: tl.tensor,
    xs: tl.tensor,  # [width]
    ys: tl.tensor,
    factors: tl.tensor,  # [9, K, width]
    operator_count: tl.tensor,
    width: tl.tensor,  # B × J
    BY: tl.constexpr,
    HIDES: tl.constexpr,  # whether there are factors
    CUTS: tl.constexpr,  # whether an edge is skipped if its value times its factor is negative
    RAGGED: tl.constexpr,  # whether the last block of columns is incomplete
    CONSTANCY: tl.constexpr,  # a power of two that divides J, so that so many adjacent columns share a query
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sum the `ROWS` pieces of one slice, for one block of columns."""
    first = tl.load(starts + tl.program_id(0))
    last = tl.load(starts + tl.program_id(0) + 1)
    lanes = tl.arange(0, ROWS)
    # As a whole tile, x and y get the layout of the sums. Otherwise the loop would convert them through shared memory.
    columns = tl.broadcast_to(tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :], (ROWS, COLUMNS))
    inside = columns < width if RAGGED else None  # a mask of constants would split the load of factors
    if HIDES:
        x = tl.max_constancy(tl.load(xs + columns, mask=inside), (1, CONSTANCY))
        y = tl.max_constancy(tl.load(ys + columns, mask=inside), (1, CONSTANCY))

    total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    while first < last:
        slots = first * ROWS + lanes
        h = tl.load(sources + slots)[:, None]
        k = tl.load(operators + slots)[:, None]
        t = tl.load(targets + slots)[:, None]
        value = tl.load(values + slots)[:, None]
        a = tl.load(left + columns + _offset(h if BY == "target" else t, width), mask=inside)
        b = tl.load(right + columns + _offset(h if BY == "operator" else k, width), mask=inside)
        if HIDES:
            case = _case(h, t, x, y)
            cells = factors + columns + _offset(case * operator_count + k, width)
            value = value * tl.load(cells, mask=inside & (case > 0) if RAGGED else case > 0, other=1.0)
        if CUTS:
            value = tl.maximum(value, 0.0)
        total += value * a * b
        first += 1
    rows = tl.load(out_rows + tl.program_id(0) * ROWS + lanes)[:, None]
    tl.store(out + columns + _offset(rows, width), total, mask=inside & (rows >= 0) if RAGGED else rows >= 0)


@triton.jit
def join_pieces(joins: tl.tensor, out: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """Add up the spare rows of one join, for one block of columns."""
    join = joins + tl.program_id(0) * 3
    first = tl.load(join)
    last = tl.load(join + 1)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < width

    total = tl.zeros((ROWS, COLUMNS), out.dtype.element_ty)
    while first < last:
        rows = first + tl.arange(0, ROWS)[:, None]
        total += tl.load(out + columns + _offset(rows, width), mask=(rows < last) & inside, other=0.0)
        first += ROWS
    tl.store(out + columns + _offset(tl.load(join + 2), width), tl.sum(total, axis=0), mask=inside)


@triton.jit
def sum_runs(
    first_runs: tl.tensor,
    starts: tl.tensor,
    operators: tl.tensor,  # [E]
    targets: tl.tensor,
    values: tl.tensor,
    given: tl.tensor,  # [rows, width] the attention, or the gradient of the next state
    out: tl.tensor,  # [rows, width] zeros
    xs: tl.tensor,
    ys: tl.tensor,
    factors: tl.tensor,
    operator_count: tl.tensor,
    width: tl.tensor,
    chain_count: tl.tensor,
    BY: tl.constexpr,  # "target" or "operator"
    RUNS: tl.constexpr,
    EDGES: tl.constexpr,
    CHAINS: tl.constexpr,
) -> None:
    """The first hop, or its gradient, for one query: the same sum over only the edges of x, whose mass is 1.

    A tile is [RUNS, EDGES, CHAINS]. The programs along the grid's second axis take turns at the blocks of runs.
    """
    first_column = tl.program_id(0) * chain_count
    chains = tl.program_id(2) * CHAINS + tl.arange(0, CHAINS)
    columns = first_column + chains
    x = tl.load(xs + first_column)
    y = tl.load(ys + first_column)
    first_run = tl.load(first_runs + x) + tl.program_id(1) * RUNS
    last_run = tl.load(first_runs + x + 1)
    while first_run < last_run:
        runs = first_run + tl.arange(0, RUNS)[:, None]
        firsts = tl.load(starts + runs, mask=runs < last_run, other=0)
        lengths = tl.load(starts + runs + 1, mask=runs < last_run, other=0) - firsts

        total = tl.zeros((RUNS, EDGES, CHAINS), out.dtype.element_ty)
        remaining = tl.max(lengths)
        while remaining > 0:
            steps = remaining - 1 - tl.arange(0, EDGES)[None, :]
            is_edge = ((steps >= 0) & (steps < lengths))[:, :, None]
            edges = (firsts + steps)[:, :, None]
            k = tl.load(operators + edges, mask=is_edge, other=0)
            t = tl.load(targets + edges, mask=is_edge, other=0)
            value = tl.load(values + edges, mask=is_edge, other=0.0)
            live = is_edge & (chains < chain_count)
            cells = factors + columns + _offset(_case(x, t, x, y) * operator_count + k, width)
            value = tl.maximum(value * tl.load(cells, mask=live, other=0.0), 0.0)
            cells = given + columns + _offset(k if BY == "target" else t, width)
            total += value * tl.load(cells, mask=live, other=0.0)
            remaining -= EDGES

        rows = tl.load((targets if BY == "target" else operators) + firsts)
        is_written = (runs < last_run) & (chains < chain_count)
        tl.store(out + columns + _offset(rows, width), tl.sum(total, axis=1), mask=is_written)
        first_run += tl.num_programs(1) * RUNS
