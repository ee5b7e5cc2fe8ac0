"""The hop on the CPU. A kernel takes one query at a time through its whole walk, so its states stay in the cache.

`unfold` first lists the entities that the query reaches, nearest first, and renumbers the edges among them. Each
step's entities and edges are then a prefix of the next one's, and a hop is one loop without a branch. No message is
stored. A state is [entities, LANES]; more chains than that are walked in C blocks. Indices are unsigned, which spares
a sign test.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from nsrules.kernels.lanes import load, prefetch, store, zeros

kernel = njit(nogil=True, cache=True, error_model="numpy")
# Without reference counts, whose atomic updates would have the threads fight over shared arrays.
helper = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
inlined = njit(error_model="numpy", inline="always")

UNSEEN = np.uint32(2**32 - 1)
AHEAD = 6  # entities between asking for an entity's edges and walking them
_STREAMS = 4
_CACHED = 100_000  # entities; the slots of more do not stay in the cache


class Hiding(NamedTuple):
    sources: np.ndarray  # [B]
    answers: np.ndarray  # [B]
    hidden: np.ndarray  # [B, H]
    relation_count: int
    no_return: bool
    widest: int  # for the kernels that walk fans; `Batch.records` are cut already


class Batch(NamedTuple):
    """Attention has a column for each operator or, with vocabularies, for each that one lists and one for the rest."""

    starts: np.ndarray  # [N + 1] of the graph's own edges
    operators: np.ndarray  # [E]
    targets: np.ndarray  # [E]
    bounds: np.ndarray  # [2N + 1] an entity's records, then those that are cut unless hiding narrows their fan
    records: np.ndarray  # target, operator, value: one cache miss where three arrays cost three
    hiding: Hiding
    relations: np.ndarray  # [B]
    places: np.ndarray  # [B] each query's row among the U of the weights
    vocabularies: np.ndarray  # [U, V − 2] operators, −1 for padding; [0, 0] if there are none
    length: int
    damping: float


class Room(NamedTuple):
    """One thread's scratch. It outlives the call, and only the pages that walks reach are ever touched."""

    slots: np.ndarray  # [N] each listed entity's place in the list; UNSEEN between queries
    entities: np.ndarray  # the list
    edges: np.ndarray  # from, to, column, value
    columns: np.ndarray  # [2R] each operator's column
    gains: np.ndarray  # [2R, 2] of the source's and the answer's fans; 0 between queries
    firsts: np.ndarray  # [T + 2] where each step's state begins, the states lying end to end
    steps: np.ndarray  # [T, 3] each step's first and one-past-last edge, and the rows that may stay put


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
def at_least(buffer: Any, rows: int) -> Any:
    """A [rows or more, width] buffer of no particular content."""
    return buffer if rows <= len(buffer) else np.empty((rows + rows // 2, buffer.shape[1]), buffer.dtype)


@helper
def lower_bound(values: Any, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def fan_of(starts: Any, operators: Any, entity: int, operator: int) -> tuple[int, int]:
    first = lower_bound(operators, starts[entity], starts[entity + 1], operator)
    return first, lower_bound(operators, first, starts[entity + 1], operator + 1)


@helper
def _inverse(operator: int, relation_count: int) -> int:
    return operator + relation_count if operator < relation_count else operator - relation_count


@helper
def loses(hiding: Any, b: int, entity: int, operator: int) -> bool:
    """Whether query b hides an edge of this fan."""
    for i in range(hiding.hidden.shape[1]):
        forward = hiding.hidden[b, i]
        if forward < 0:
            break
        if entity == hiding.sources[b] and operator == forward:
            return True
        if entity == hiding.answers[b] and operator == _inverse(forward, hiding.relation_count):
            return True
    return False


@helper
def barred(hiding: Any, b: int, h: int, k: int, t: int) -> bool:
    """Whether the edge (h, k, t) is hidden from query b, or returns to its source when it may not."""
    x, y = hiding.sources[b], hiding.answers[b]
    return (hiding.no_return and t == x) or (h + t == x + y and loses(hiding, b, h, k))


@helper
def _find_gains(batch: Any, b: int, gains: Any) -> None:
    """How the values of a hidden fact's siblings grow, their fan having lost one edge."""
    hiding = batch.hiding
    for forward in hiding.hidden[b]:
        for side in range(2 if forward >= 0 else 0):
            end = hiding.answers[b] if side else hiding.sources[b]
            operator = _inverse(forward, hiding.relation_count) if side else forward
            first, last = fan_of(batch.starts, batch.operators, end, operator)
            gains[operator, side] = ((last - first) / max(last - first - 1, 1)) ** batch.damping
            if hiding.sources[b] == hiding.answers[b]:
                gains[operator, 1 - side] = gains[operator, side]


@inlined
def _value_at_an_end(batch: Any, b: int, gains: Any, h: int, e: int) -> float:
    """The value of a record that touches query b's source or answer. A gain of 0 marks a fan that loses nothing."""
    hiding, k, t = batch.hiding, np.int64(batch.records[e].operator), np.int64(batch.records[e].target)
    x, y = hiding.sources[b], hiding.answers[b]
    leaves = gains[k, np.int64(h == y)] if (h == x) | (h == y) else 0.0
    arrives = gains[_inverse(k, hiding.relation_count), np.int64(t == y)] if (t == x) | (t == y) else 0.0
    if h + t == x + y if leaves else e >= batch.bounds[2 * h + 1]:
        return 0.0
    return batch.records[e].value * max(leaves, 1.0) * max(arrives, 1.0)


@kernel
def pack(graph: Any, relation_count: int, damping: float, widest: int, bounds: Any, records: Any) -> int:
    """Fill `Batch.bounds` and `Batch.records`. Returns the number of records."""
    starts, operators, targets = graph
    powers = np.empty(256)
    for degree in range(1, len(powers)):
        powers[degree] = np.float64(degree) ** -damping
    used = 0
    for h in range(len(starts) - 1):
        for borderline in range(2):
            bounds[2 * h + borderline], first = used, starts[h]
            while first < starts[h + 1]:
                k = np.int64(operators[first])
                last = lower_bound(operators, first, starts[h + 1], k + 1)
                if (last - first == widest + 1) if borderline else (last - first <= widest):
                    for e in range(first, last):
                        value = 1.0
                        if damping:
                            low, high = fan_of(starts, operators, np.int64(targets[e]), _inverse(k, relation_count))
                            product = (last - first) * (high - low)
                            value = powers[product] if product < len(powers) else np.float64(product) ** -damping
                        records[used].target, records[used].operator, records[used].value = targets[e], k, value
                        used += 1
                first = last
    bounds[-1] = used
    return used


@helper
def _name_columns(batch: Any, b: int, columns: Any, named: bool) -> None:
    vocabularies = batch.vocabularies
    for i in range(vocabularies.shape[1]):
        if vocabularies[batch.places[b], i] >= 0:
            columns[vocabularies[batch.places[b], i]] = i if named else vocabularies.shape[1]


@helper
def unfold(batch: Any, b: int, room: Any, length: int) -> int:
    """Fill the room with query b's walk. An answer out of reach is listed last. Returns how many are listed."""
    bounds, records = batch.bounds, batch.records
    slots, entities, edges, columns, gains, firsts, steps = room
    x, y = np.uint32(batch.hiding.sources[b]), np.uint32(batch.hiding.answers[b])
    one, two = np.uint64(1), np.uint64(2)
    _name_columns(batch, b, columns, True)
    _find_gains(batch, b, gains)
    entities[0], slots[x], firsts[0], firsts[1] = x, 0, 0, 1
    size, expanded, used = one, np.uint64(0), np.uint64(0)
    for step in range(length):
        frontier = size
        for i in range(expanded, frontier):
            prefetch(bounds, two * entities[min(i + np.uint64(2 * AHEAD), frontier - one)])
            ahead = bounds[two * entities[min(i + np.uint64(AHEAD), frontier - one)]]
            prefetch(records, ahead)
            prefetch(records, ahead + 4)
            if len(slots) > _CACHED:
                soon = two * entities[min(i + np.uint64(AHEAD // 2), frontier - one)]
                for e in range(bounds[soon], bounds[soon + one]):
                    prefetch(slots, records[e].target)
            h = entities[i]
            from_an_end = (h == x) | (h == y)
            for e in range(bounds[two * h], bounds[two * h + one + np.uint64(from_an_end)]):
                t, value = records[e].target, records[e].value
                if from_an_end | (t == x) | (t == y):
                    value = _value_at_an_end(batch, b, gains, np.int64(h), np.int64(e))
                    if value == 0 or (t == x and batch.hiding.no_return):
                        continue
                slot = min(np.uint64(slots[t]), size)  # a branch on whether t is new would be mispredicted
                slots[t], entities[size] = slot, t
                size += np.uint64(slot == size)
                edge = edges[used]
                edge.start, edge.end, edge.column, edge.value = i, slot, columns[records[e].operator], value
                used += one
        steps[step, 0], steps[step, 1], steps[step, 2] = 0, used, frontier
        expanded, firsts[step + 2] = frontier, firsts[step + 1] + np.int64(size)
    if y != UNSEEN and slots[y] == UNSEEN:
        slots[y], entities[size] = size, y
        size += one
        firsts[length + 1] += 1
    return np.int64(size)


@helper
def meet(batch: Any, b: int, room: Any, listed: int, rivals: Any, counts: Any) -> int:
    """After `unfold` has taken all steps but the last, take that one backwards from the source, answer and rivals.

    Those are listed once more at the end, and make up the last state alone. Fills their counts; returns their number.
    """
    bounds, records, hiding, last = batch.bounds, batch.records, batch.hiding, batch.length - 1
    x, y, finals = hiding.sources[b], hiding.answers[b], room.entities[listed:]
    first_known, last_known = fan_of(batch.starts, batch.operators, x, batch.relations[b])
    size = 0
    for m in range(-2, rivals.entities.shape[1]):
        entity = x if m == -2 else y if m == -1 else rivals.entities[b, m]
        at = lower_bound(batch.targets, first_known, last_known, entity)
        known = at < last_known and batch.targets[at] == entity
        if m < 0 or not (known | (entity == x) | (entity == y) or rivals.counts[b, m] == 0):
            finals[size] = entity
            counts[size] = rivals.counts[b, m] if m >= 0 else m == -1 or not (known or x == y)
            size += 1

    stay = batch.vocabularies.shape[1] + 1 if len(batch.vocabularies) else len(room.columns)
    first = room.steps[last - 1, 1] if last else 0
    used = np.uint64(first)
    for row in range(size):
        prefetch(records, bounds[2 * finals[min(row + 2, size - 1)]])
        t = np.int64(finals[row])
        edge = room.edges[used]
        edge.start, edge.end, edge.column, edge.value = room.slots[t], row, stay, 1
        used += np.uint64(room.slots[t] != UNSEEN)
        for e in range(bounds[2 * t], bounds[2 * t + 2 * (t != x or not hiding.no_return)]):
            h, value = records[e].target, records[e].value  # an edge has the value of its inverse
            if (row < 2) | (h == x) | (h == y):
                value = _value_at_an_end(batch, b, room.gains, t, np.int64(e))
            edge, back = room.edges[used], _inverse(np.int64(records[e].operator), hiding.relation_count)
            edge.start, edge.end, edge.column, edge.value = room.slots[h], row, room.columns[np.uint64(back)], value
            used += np.uint64((room.slots[h] != UNSEEN) & (value != 0))
    room.steps[last, 0], room.steps[last, 1], room.steps[last, 2] = first, used, 0
    room.firsts[last + 2] = room.firsts[last + 1] + size
    return size


@helper
def clear(batch: Any, b: int, room: Any, listed: int) -> None:
    """Leave the room as `unfold` expects it."""
    for i in range(np.uint64(listed)):
        room.slots[room.entities[i]] = UNSEEN
    _name_columns(batch, b, room.columns, False)
    for forward in batch.hiding.hidden[b]:
        if forward >= 0:
            room.gains[forward] = room.gains[_inverse(forward, batch.hiding.relation_count)] = 0


@helper
def fill_zeros(array: Any) -> None:
    for i in range(np.uint64(array.size // array.shape[-1])):
        store(array, i, zeros(array))


@helper
def push(room: Any, step: int, state: Any, attention: Any, out: Any) -> None:
    """out[t, j] = Σ over edges (h, k, t) of value · attention[k, j] · state[h, j]."""
    edges, staying = room.edges[room.steps[step, 0] : room.steps[step, 1]], room.steps[step, 2]
    stay = load(attention, len(attention) - 1)
    for i in range(np.uint64(staying)):
        store(out, i, load(state, i) * stay)
    fill_zeros(out[staying:])
    for e in range(np.uint64(len(edges))):
        edge = edges[e]
        moved = load(state, edge.start) * load(attention, edge.column) * edge.value
        store(out, edge.end, load(out, edge.end) + moved)


@helper
def pull(room: Any, step: int, state: Any, attention: Any, g_out: Any, g_state: Any, g_attention: Any) -> None:
    """Each edge pulls value · g_out[t] back: times attention into g_state[h], times state into g_attention[k]."""
    edges, staying = room.edges[room.steps[step, 0] : room.steps[step, 1]], room.steps[step, 2]
    stay, g_stay = load(attention, len(attention) - 1), zeros(state)
    fill_zeros(g_state[staying:])
    for i in range(np.uint64(staying)):
        store(g_state, i, load(g_out, i) * stay)
        g_stay = g_stay + load(g_out, i) * load(state, i)
    fill_zeros(g_attention)
    store(g_attention, len(attention) - 1, g_stay)
    # Neighbouring edges add to the same rows and would wait for each other, so far-apart ones take turns.
    stride = np.uint64((len(edges) + _STREAMS - 1) // _STREAMS)
    for first in range(stride):
        for stream in range(np.uint64(_STREAMS)):
            e = first + stream * stride
            if e < np.uint64(len(edges)):
                h, k = edges[e].start, edges[e].column
                pulled = load(g_out, edges[e].end) * edges[e].value
                store(g_state, h, load(g_state, h) + pulled * load(attention, k))
                store(g_attention, k, load(g_attention, k) + pulled * load(state, h))


@kernel
def add_rows(places: Any, factors: Any, rows: Any, sums: Any) -> None:
    for b in range(len(rows)):
        row, total, factor = rows[b], sums[places[b]], factors[b]
        for i in range(np.uint64(len(row))):
            total[i] += factor * row[i]
