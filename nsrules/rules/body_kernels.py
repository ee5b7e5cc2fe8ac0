"""CPU kernels over plain rule bodies: [M, L] operators, padded with −1.

fans   (an entity's first fan [N + 1], fan operators [S], a fan's first edge [S + 1], edge targets [E])
"""

from typing import Any

import numpy as np

from nsrules.graph import Graph
from nsrules.hop.kernels import blank_columns, edge_factor, helper, kernel, set_columns
from nsrules.hop.lanes import claim
from nsrules.rules.automaton import Body


def kernel_fans(graph: Graph) -> tuple[np.ndarray, ...]:
    return graph.first_fans, graph.fan_operators, graph.fan_starts, graph.targets


def padded(bodies: list[Body]) -> np.ndarray:
    array = np.full((len(bodies), max(map(len, bodies), default=0) + 1), -1)
    for row, body in zip(array, bodies, strict=True):
        row[: len(body)] = body
    return array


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
def fan_span(fans: Any, entity: int, operator: int) -> tuple[int, int]:
    first_fans, operators, starts, _ = fans
    fan = lower_bound(operators, first_fans[entity], first_fans[entity + 1], operator)
    if fan < first_fans[entity + 1] and operators[fan] == operator:
        return starts[fan], starts[fan + 1]
    return 0, 0


@helper
def _count_paths(fans: Any, hiding: Any, b: int, body: Any, scratch: Any) -> tuple[int, int]:
    """Paths from query b's source along the body. Returns (side, size) for the result in the scratch arrays."""
    listed, counts, slots = scratch  # [2, N], [2, N], [N]; a slot is trusted only if it points back at its entity
    x, y = hiding[0][b], hiding[1][b]
    side, size = 0, 1
    listed[0, 0], counts[0, 0] = x, 1.0
    for operator in body:
        if operator < 0:
            break
        grown = 0
        for i in range(size):
            h = listed[side, i]
            first, last = fan_span(fans, h, operator)
            for e in range(first, last):
                t = fans[3][e]
                if t in (x, y) and edge_factor(hiding, b, h, operator, t) == 0:
                    continue
                if slots[t] < grown and listed[1 - side, slots[t]] == t:
                    counts[1 - side, slots[t]] += counts[side, i]
                else:
                    slots[t], listed[1 - side, grown], counts[1 - side, grown] = grown, t, counts[side, i]
                    grown += 1
        side, size = 1 - side, grown
    return side, size


@kernel
def _scratch(count: int) -> Any:
    return np.empty((2, count), np.int64), np.empty((2, count)), np.zeros(count, np.int64)


@kernel
def score_bodies(ticket: Any, fans: Any, hiding: Any, bodies: Any, weights: Any, saturating: bool, out: Any) -> None:
    """out[b, y] += Σ_m weights[m] · paths, or · log2(1 + paths) if saturating."""
    scratch = listed, counts, _ = _scratch(out.shape[1])
    while True:
        b = claim(ticket)
        if b >= len(out):
            break
        for m in range(len(bodies)):
            side, size = _count_paths(fans, hiding, b, bodies[m], scratch)
            for i in range(size):
                out[b, listed[side, i]] += weights[m] * (
                    np.log2(1 + counts[side, i]) if saturating else counts[side, i]
                )


@kernel
def paths_to(ticket: Any, fans: Any, hiding: Any, bodies: Any, candidates: Any, out: Any) -> None:
    """out[b, c, m] = the paths of body m from query b's source to candidates[b, c]."""
    scratch = listed, counts, slots = _scratch(len(fans[0]) - 1)
    while True:
        b = claim(ticket)
        if b >= len(out):
            break
        for m in range(len(bodies)):
            side, size = _count_paths(fans, hiding, b, bodies[m], scratch)
            slots[listed[side, 0] if size else 0] = 0  # an empty body sets no slot
            for c in range(candidates.shape[1]):
                slot = slots[candidates[b, c]]
                out[b, c, m] = counts[side, slot] if slot < size and listed[side, slot] == candidates[b, c] else 0.0


@kernel
def draw_bodies(edges: Any, hiding: Any, layout: Any, vocabulary: Any, arrays: Any, draws: Any, out: Any) -> None:
    """Walk back from each (query, target, chain), each step drawn in proportion to the mass that came by it.

    `states` holds all steps' states end to end. out[d, t] is step t's operator, or −1 for a stay, and
    the entity that it arrives at.
    """
    starts, records = edges
    entities, offsets, state_starts = layout  # [P], [T + 1, B + 1], [T + 1]
    states, attention = arrays  # [ΣP_t, J], [T, B, V, J]
    queries, targets, chains, uniform = draws  # [D] sorted by query, [D], [D], [D, T]
    relation_count, slots = hiding[4], np.zeros(len(starts) - 1, np.int64)
    columns = blank_columns(hiding, vocabulary)
    for d in range(len(queries)):
        b, at, j = queries[d], np.int64(targets[d]), chains[d]
        listed = entities[offsets[-1, b] : offsets[-1, b + 1]]
        if d == 0 or queries[d - 1] != b:
            for i in range(len(listed)):
                slots[listed[i]] = i
        set_columns(columns, vocabulary, b, True)
        for step in range(len(attention) - 1, -1, -1):
            size, before = offsets[step, b + 1] - offsets[step, b], state_starts[step] + offsets[step, b]
            left = uniform[d, step] * states[state_starts[step + 1] + offsets[step + 1, b] + slots[at], j]
            came_by, came_from = -1, at
            if slots[at] < size:
                left -= states[before + slots[at], j] * attention[step, b, -1, j]
            for e in range(starts[at], starts[at + 1]):
                if left < 0:
                    break
                h, k = np.int64(records[e].target), (records[e].operator + relation_count) % (2 * relation_count)
                if slots[h] < size and listed[slots[h]] == h:
                    mass = states[before + slots[h], j] * attention[step, b, columns[k], j] * records[e].value
                    mass *= edge_factor(hiding, b, h, k, at)
                    if mass > 0:
                        left, came_by, came_from = left - mass, k, h
            out[d, step, 0], out[d, step, 1], at = came_by, at, came_from
        set_columns(columns, vocabulary, b, False)


@helper
def _on_path(path: Any, depth: int, entity: int) -> bool:
    found = False
    for i in range(depth + 1):
        found |= path[i] == entity
    return found


@kernel
def count_pairs(ticket: Any, fans: Any, relation: int, bodies: Any, order: Any, budget: int, out: Any) -> None:
    """Count the pairs (x, y) that each body links by a path of distinct entities, and those that `relation` holds.

    Sources are tried in `order` until `budget` edges have been visited, or four times that within one source.
    """
    counts, examples = out  # [M, 3] predictions, correct, sources tried; [M, L + 1] a path that ends in a fact
    targets, stamps = fans[3], np.zeros(len(order), np.int64)
    path, next_edge, last_edge = np.empty((3, bodies.shape[1]), np.int64)
    stamp = 0
    while True:
        m = claim(ticket)
        if m >= len(bodies):
            break
        body, visits = bodies[m], 0
        for x in order:
            if visits > budget:
                break
            counts[m, 2] += 1
            stamp, depth, path[0] = stamp + 1, 0, x
            next_edge[0], last_edge[0] = fan_span(fans, x, body[0])
            known_first, known_last = fan_span(fans, x, relation) if next_edge[0] < last_edge[0] else (0, 0)
            while depth >= 0 and visits <= 4 * budget:
                if next_edge[depth] == last_edge[depth]:
                    depth -= 1
                    continue
                t = targets[next_edge[depth]]
                next_edge[depth] += 1
                visits += 1
                ends = body[depth + 1] < 0
                if (ends and stamps[t] == stamp) or _on_path(path, depth, t):
                    continue
                path[depth + 1] = t
                if not ends:
                    depth += 1
                    next_edge[depth], last_edge[depth] = fan_span(fans, t, body[depth])
                    continue
                stamps[t] = stamp
                counts[m, 0] += 1
                at = lower_bound(targets, known_first, known_last, t)
                if at < known_last and targets[at] == t:
                    counts[m, 1] += 1
                    for i in range(depth + 2 if counts[m, 1] == 1 else 0):
                        examples[m, i] = path[i]
            if depth >= 0:  # cut short, so no longer exact even if this was the last source
                counts[m, 2] = min(counts[m, 2], len(order) - 1)
