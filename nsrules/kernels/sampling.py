"""Sampling ground paths, and telling new rules from those seen before."""

from typing import Any

import numpy as np

from nsrules.graph import Graph
from nsrules.kernels.hop import helper, kernel
from nsrules.kernels.lanes import claim
from nsrules.util.parallel import share_out

PATHS_A_FACT = 4
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def _mix(value: Any) -> Any:
    """The finaliser of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@helper
def _below(state: Any, bound: int) -> int:
    state[0] += _GOLDEN
    return np.int64(((_mix(state[0]) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@helper
def _may_take(edges: Any, fact: Any, h: int, e: int) -> bool:
    """Whether a body may walk edge e from h: never the fact being explained, either way round."""
    _, operators, targets, walkable, relation_count = edges
    x, k, y = fact
    if h == x and targets[e] == y and operators[e] == k:
        return False
    return walkable[operators[e]] and not (h == y and targets[e] == x and abs(operators[e] - k) == relation_count)


@helper
def _is_among(path: Any, count: int, entity: int) -> bool:
    found = False
    for i in range(count):
        found |= path[i] == entity
    return found


@kernel
def _sample(ticket: Any, edges: Any, facts: Any, seeds: Any, options: Any, out: Any) -> None:
    """For each fact, as an edge (x, k, y), a few paths from x: their operators and then their end, or −1 for failure.

    A closed path walks at random until two steps remain, and then draws among the ways to y: a blind walk would
    seldom hit it. Each fact has its own random stream, so threads change nothing.
    """
    starts, operators, targets, _, relation_count = edges
    closed, identity = options
    paths, work = out
    length = paths.shape[2] - 1
    stamps, ways, way_back = np.zeros((3, len(starts) - 1), np.int64)
    state, path = np.empty(1, np.uint64), np.empty(length + 1, np.int64)
    while True:
        i = claim(ticket)
        if i >= len(facts):
            break
        fact = x, _, y = facts[i, 0], facts[i, 1], facts[i, 2]
        state[0], path[0] = seeds[i], x
        for e in range(starts[y], starts[y + 1] if closed else 0):
            if _may_take(edges, fact, y, e):
                t = targets[e]
                stamps[t], ways[t] = i + 1, ways[t] + 1 if stamps[t] == i + 1 else 1
                if _below(state, ways[t]) == 0:
                    way_back[t] = (operators[e] + relation_count) % (2 * relation_count)
        work[i] = 40 * length + (starts[y + 1] - starts[y] if closed else 0)
        for body in paths[i]:
            at = x
            for step in range(length):
                edge = -1
                if closed and step == length - 1:
                    body[step], at = way_back[at], y if stamps[at] == i + 1 else -1
                    break
                if closed and step == length - 2:
                    options_seen = 0
                    work[i] += starts[at + 1] - starts[at]
                    for e in range(starts[at], starts[at + 1]):
                        t = targets[e]
                        if stamps[t] != i + 1 or (identity and (t == y or _is_among(path, step + 1, t))):
                            continue
                        if _may_take(edges, fact, at, e):
                            options_seen += ways[t]
                            edge = e if _below(state, options_seen) < ways[t] else edge
                else:
                    e = starts[at] + _below(state, starts[at + 1] - starts[at])
                    repeats = identity and x != y and (targets[e] == y or _is_among(path, step + 1, targets[e]))
                    edge = e if _may_take(edges, fact, at, e) and not repeats else -1
                if edge < 0:
                    at = -1
                    break
                body[step], at = operators[edge], np.int64(targets[edge])
                path[step + 1] = at
            body[length] = at


def sample_paths(
    graph: Graph,
    walkable: np.ndarray,
    edges: np.ndarray,
    length: int,
    closed: bool,
    identity: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Paths beside the given edges: each one's edge as (x, k, y) [P, 3], body [P, length] and end [P]; the work."""
    facts = np.c_[graph.sources[edges], graph.operators[edges], graph.targets[edges]].astype(np.int64)
    paths, work = np.empty((len(facts), PATHS_A_FACT, length + 1), np.int32), np.zeros(len(facts), np.int64)
    arrays = graph.starts, graph.operators, graph.targets, walkable, len(graph.relations)
    seeds = rng.integers(2**64, size=len(facts), dtype=np.uint64)
    share_out(_sample, 50 * len(facts), arrays, facts, seeds, (closed, identity), (paths, work))
    which, attempt = np.nonzero(paths[:, :, -1] >= 0)
    return facts[which], paths[which, attempt, :-1], paths[which, attempt, -1], int(work.sum())


@kernel
def _hashes(rows: Any) -> Any:
    hashes = np.empty(len(rows), np.uint64)
    for m in range(len(rows)):
        value = _GOLDEN
        for number in rows[m]:
            value = _mix(value + np.uint64(number + 3)) + _GOLDEN
        hashes[m] = value | np.uint64(1)  # 0 marks an empty slot
    return hashes


@kernel
def _insert(table: Any, hashes: Any) -> Any:
    fresh, mask = np.zeros(len(hashes), np.bool_), np.uint64(len(table) - 1)
    for m in range(len(hashes)):
        slot = (hashes[m] >> np.uint64(1)) & mask
        while table[slot] and table[slot] != hashes[m]:
            slot = (slot + np.uint64(1)) & mask
        fresh[m], table[slot] = table[slot] == 0, hashes[m]
    return fresh


class Seen:
    """A set of rows that costs 16 to 32 bytes each: it holds their 63-bit hashes."""

    def __init__(self) -> None:
        self.table, self.size = np.zeros(1024, np.uint64), 0

    def add(self, rows: np.ndarray) -> np.ndarray:
        """Add the rows, and return those that were new, each once."""
        if 2 * (self.size + len(rows)) > len(self.table):
            old, self.table = self.table, np.zeros(2 ** (2 * (self.size + len(rows))).bit_length(), np.uint64)
            _insert(self.table, old[old != 0])
        rows = rows[_insert(self.table, _hashes(rows))]
        self.size += len(rows)
        return rows
