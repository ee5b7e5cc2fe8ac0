"""The CPU kernels of the hop. Each claims queries from `ticket` one at a time, and stores no per-edge message.

edges    (starts [N + 1], records [E] of target, operator and value); indices are unsigned, which spares a sign test
hiding   (sources [B], answers [B], hidden [B, H], sibling gains [B, H, 2], relation count, no return)
layout   (entities, where each query's entities begin [B + 1], its rows before the hop [B + 1], and after [B + 1])

Attention has a column for each operator. With a `vocabulary` [B, V − 2] it has V: one for each operator that the
query's vocabulary lists (−1 is padding), one for all other operators, and *stay*. Its size is then free of K.
"""

from typing import Any

import numpy as np
from numba import njit

from nsrules.hop.lanes import claim, load, prefetch, store, zeros

kernel = njit(nogil=True, cache=True, error_model="numpy")
# Without reference counts, whose atomic updates would have the threads fight over shared arrays.
helper = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)

_END = np.uint32(2**31)  # marks the slots of a query's source and answer, whose edges need `edge_factor`
_AHEAD = 6  # entities between asking for an entity's edges and walking them


@helper
def edge_factor(hiding: Any, b: int, h: int, k: int, t: int) -> float:
    """What query b makes of the edge (h, k, t): 0 if it is hidden or barred, above 1 if a sibling is hidden."""
    sources, answers, hidden, gains, relation_count, no_return = hiding
    x, y = sources[b], answers[b]
    factor = 0.0 if no_return and t == x else 1.0
    for i in range(hidden.shape[1]):
        forward = hidden[b, i]
        if forward < 0:
            break
        if k == forward:
            near, far = h == x, t == y
        elif k == (forward + relation_count if forward < relation_count else forward - relation_count):
            near, far = t == x, h == y
        else:
            continue
        if near and far:
            factor = 0.0
        elif near:
            factor *= gains[b, i, 0]
        elif far:
            factor *= gains[b, i, 1]
    return factor


@kernel
def with_room(buffer: Any, size: int) -> Any:
    """The buffer, or a longer copy of it if it is shorter than `size`."""
    if size <= len(buffer):
        return buffer
    grown = np.empty(4 * size, buffer.dtype)
    for i in range(len(buffer)):
        grown[i] = buffer[i]
    return grown


@kernel
def reach(ticket: Any, edges: Any, hiding: Any, out: Any) -> Any:
    """List each query's entities in order of distance, so that each step's frontier is a prefix of the next.

    Fills sizes [T + 1, B] and work [T, B] (edges to visit). An answer out of reach is listed last.
    Returns the queries that this thread took, and their lists end to end.
    """
    starts, records = edges
    sizes, work, answer_slots, in_reach = out
    count, length = len(starts) - 1, len(work)
    seen = np.zeros(count, np.uint8)
    queue = np.empty(count + 1, np.uint32)
    listed, used = np.empty(1024, np.uint32), 0
    taken = np.zeros(len(answer_slots), np.bool_)
    while True:
        b = claim(ticket)
        if b >= len(taken):
            break
        x, y = hiding[0][b], hiding[1][b]
        taken[b], queue[0], seen[x] = True, x, 1
        size, expanded, visits = 1, 0, 0
        sizes[0, b] = 1
        for step in range(length):
            frontier = size
            for i in range(expanded, frontier):
                h = queue[i]
                visits += np.int64(starts[h + 1] - starts[h]) + 1
                if size == count:
                    continue
                prefetch(records, starts[queue[min(i + _AHEAD, frontier - 1)]])
                for e in range(starts[h], starts[h + 1]):
                    t = records[e].target
                    if i == 0 and t == y and edge_factor(hiding, b, h, records[e].operator, t) == 0:
                        continue
                    queue[np.uint64(size)] = t  # kept only if new: a branch here would be mispredicted
                    size += 1 - np.int64(seen[t])
                    seen[t] = 1
            expanded = frontier
            sizes[step + 1, b], work[step, b] = size, visits
        in_reach[b] = y >= 0 and seen[y] == 1
        if y >= 0 and not seen[y]:
            queue[size] = y
            size += 1
            sizes[length, b] = size
        listed = with_room(listed, used + size)
        for i in range(size):
            listed[used + i] = queue[i]
            seen[queue[i]] = 0
            if queue[i] == y:
                answer_slots[b] = i
        used += size
    return taken, listed[:used]


@helper
def _assign_slots(slots: Any, listed: Any, answer: int) -> None:
    """Only the listed entities' slots are written, and only those are read."""
    for i in range(np.uint64(len(listed))):
        slots[listed[i]] = i
    slots[listed[0]] |= _END
    if answer >= 0:
        slots[answer] |= _END


@kernel
def blank_columns(hiding: Any, vocabulary: Any) -> Any:
    """Each operator's column of attention under an empty vocabulary."""
    if vocabulary is None:
        return np.empty(0, np.uint32)
    return np.full(2 * hiding[4], vocabulary.shape[1], np.uint32)


@helper
def set_columns(columns: Any, vocabulary: Any, b: int, named: bool) -> None:
    """Enter query b's vocabulary, or take it out again."""
    if vocabulary is not None:
        for i in range(vocabulary.shape[1]):
            if vocabulary[b, i] >= 0:
                columns[vocabulary[b, i]] = i if named else vocabulary.shape[1]


@helper
def _column(columns: Any, vocabulary: Any, operator: int) -> int:
    if vocabulary is None:  # settled when compiling
        return operator
    return columns[operator]


@helper
def _push(edges: Any, hiding: Any, b: int, listed: Any, lookups: Any, arrays: Any, chains: Any) -> None:
    (starts, records), (slots, columns, vocabulary) = edges, lookups
    state, attention, out = arrays  # of one query
    for i in range(len(out)):
        store(out, i, zeros(out, chains))
    stay = load(attention, len(attention) - 1, chains)
    for i in range(len(state)):
        prefetch(records, starts[listed[min(i + _AHEAD, len(state) - 1)]])
        h, mass = listed[i], load(state, i, chains)
        store(out, i, load(out, i, chains) + mass * stay)
        from_an_end = np.uint32(slots[h] & _END)
        for e in range(starts[h], starts[h + 1]):
            k, t, value = records[e].operator, records[e].target, records[e].value
            slot = np.uint32(slots[t] | from_an_end)
            if slot >= _END:
                slot, value = np.uint32(slot ^ _END), out.dtype.type(value * edge_factor(hiding, b, h, k, t))
                if value == 0:
                    continue
            weight = load(attention, _column(columns, vocabulary, k), chains)
            store(out, slot, load(out, slot, chains) + mass * weight * value)


@kernel
def hop_forward(ticket: Any, edges: Any, hiding: Any, layout: Any, vocabulary: Any, arrays: Any, chains: Any) -> None:
    """out[b, t, j] = Σ over edges (h, k, t) of value · attention[b, k, j] · state[b, h, j]."""
    entities, begins, before, after = layout
    state, attention, out = arrays
    slots, columns = np.empty(len(edges[0]) - 1, np.uint32), blank_columns(hiding, vocabulary)
    while True:
        b = claim(ticket)
        if b >= len(attention):
            break
        old, new = slice(before[b], before[b + 1]), slice(after[b], after[b + 1])
        listed = entities[begins[b] : begins[b] + after[b + 1] - after[b]]
        _assign_slots(slots, listed, hiding[1][b])
        set_columns(columns, vocabulary, b, True)
        _push(edges, hiding, b, listed, (slots, columns, vocabulary), (state[old], attention[b], out[new]), chains)
        set_columns(columns, vocabulary, b, False)


@helper
def _pull(edges: Any, hiding: Any, b: int, listed: Any, lookups: Any, arrays: Any, chains: Any) -> None:
    (starts, records), (slots, columns, vocabulary) = edges, lookups
    state, attention, g_out, g_state, g_attention = arrays  # of one query
    for k in range(len(attention)):
        store(g_attention, k, zeros(state, chains))
    stay, g_stay = load(attention, len(attention) - 1, chains), zeros(state, chains)
    for i in range(len(state)):
        prefetch(records, starts[listed[min(i + _AHEAD, len(state) - 1)]])
        h, mass, pulled = listed[i], load(state, i, chains), load(g_out, i, chains)
        g_mass, g_stay = pulled * stay, g_stay + pulled * mass
        from_an_end = np.uint32(slots[h] & _END)
        for e in range(starts[h], starts[h + 1]):
            k, t, value = records[e].operator, records[e].target, records[e].value
            slot = np.uint32(slots[t] | from_an_end)
            if slot >= _END:
                slot, value = np.uint32(slot ^ _END), state.dtype.type(value * edge_factor(hiding, b, h, k, t))
                if value == 0:
                    continue
            pulled, k = load(g_out, slot, chains) * value, _column(columns, vocabulary, k)
            g_mass = g_mass + pulled * load(attention, k, chains)
            store(g_attention, k, load(g_attention, k, chains) + pulled * mass)
        store(g_state, i, g_mass)
    store(g_attention, len(attention) - 1, g_stay)


@kernel
def hop_backward(ticket: Any, edges: Any, hiding: Any, layout: Any, vocabulary: Any, arrays: Any, chains: Any) -> None:
    """Each edge pulls value · g_out[t] back: times attention into g_state[h], times state into g_attention[k]."""
    entities, begins, before, after = layout
    state, attention, g_out, g_state, g_attention = arrays
    slots, columns = np.empty(len(edges[0]) - 1, np.uint32), blank_columns(hiding, vocabulary)
    while True:
        b = claim(ticket)
        if b >= len(attention):
            break
        old, new = slice(before[b], before[b + 1]), slice(after[b], after[b + 1])
        listed = entities[begins[b] : begins[b] + after[b + 1] - after[b]]
        _assign_slots(slots, listed, hiding[1][b])
        set_columns(columns, vocabulary, b, True)
        own = state[old], attention[b], g_out[new], g_state[old], g_attention[b]
        _pull(edges, hiding, b, listed, (slots, columns, vocabulary), own, chains)
        set_columns(columns, vocabulary, b, False)
