"""CPU kernels that ground clauses depth first, under object identity or without it.

A clause is a row of HEAD, CONSTANT, END, LENGTH and then its body; `clauses.Clause` gives their meaning.
`hidden` is one edge (source, operator, target) that, with its inverse, may not be walked.
"""

from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.kernels.bodies import fan_span, kernel_fans
from nsrules.kernels.hop import helper, kernel, lower_bound, with_room
from nsrules.kernels.lanes import claim
from nsrules.util.parallel import share_out

HEAD, CONSTANT, END, LENGTH, BODY = range(5)
NONE, SELF = -1, -2
_ANY, _ALL = -1, -2  # goals of a walk, besides one entity
_STAMP, _VISITS, _LIMIT = range(3)


@helper
def inverse(fans: Any, operator: int) -> int:
    return operator + fans[5] if operator < fans[5] else operator - fans[5]


@kernel
def _scratch(fans: Any, width: int) -> Any:
    count = len(fans[0]) - 1
    counters = np.zeros(3, np.int64)
    counters[_LIMIT] = 2**62
    # A walk's path, its next and last edge at each depth, and its operators; what it found; what it has been to.
    return np.zeros((4, width), np.int64), np.empty(count, np.int64), np.zeros((width, count), np.int32), counters


@helper
def _edge_to(fans: Any, first: int, last: int, target: int) -> tuple[int, int]:
    at = lower_bound(fans[3], first, last, target)
    return at, at + (at < last and fans[3][at] == target)


@helper
def _ground(
    fans: Any, hidden: Any, row: Any, start: int, backwards: bool, goal: int, avoid: int, identity: bool, scratch: Any
) -> int:
    """Walk the body from `start`. For _ALL, list the distinct ends and count them; else say whether a path ends so."""
    stack, found, marks, counters = scratch
    length, targets = row[LENGTH], fans[3]
    first, last = fan_span(fans, start, inverse(fans, row[BODY + length - 1]) if backwards else row[BODY])
    counters[_VISITS] += 2
    if first == last:
        return 0
    path, next_edge, last_edge, operators = stack[0], stack[1], stack[2], stack[3]
    for i in range(length):
        operators[i] = inverse(fans, row[BODY + length - 1 - i]) if backwards else row[BODY + i]
    counters[_STAMP] += 1
    stamp, visits, limit, count, depth = counters[_STAMP], counters[_VISITS], counters[_LIMIT], 0, 0
    path[0] = start
    next_edge[0], last_edge[0] = _edge_to(fans, first, last, goal) if goal >= 0 and length == 1 else (first, last)
    while depth >= 0 and visits <= limit:
        if next_edge[depth] == last_edge[depth]:
            depth -= 1
            continue
        h, t, final = path[depth], np.int64(targets[next_edge[depth]]), depth == length - 1
        next_edge[depth] += 1
        visits += 1
        if t == hidden[2] and h == hidden[0] and operators[depth] == hidden[1]:
            continue
        if t == hidden[0] and h == hidden[2] and operators[depth] == inverse(fans, hidden[1]):
            continue
        if marks[depth + 1, t] == stamp:
            continue
        if identity and not (final and goal >= 0):
            taken = (t == avoid) | (t == goal) | (t == start) | (t == h)
            for i in range(1, depth):
                if t == path[i]:
                    taken, marks[depth, h] = True, 0  # another path to h may leave t free
            if taken:
                continue
        path[depth + 1] = t
        if final:
            count += 1
            if goal != _ALL:
                break
            marks[length, t], found[count - 1] = stamp, t
            continue
        depth += 1
        # What lies beyond t depends on the way to it only through object identity, and barely at the last step.
        if not identity or depth == length - 1:
            marks[depth, t] = stamp
        first, last = fan_span(fans, t, operators[depth])
        next_edge[depth], last_edge[depth] = (
            _edge_to(fans, first, last, goal) if goal >= 0 and depth == length - 1 else (first, last)
        )
        visits += 2
    counters[_VISITS] = visits
    return count


@helper
def _holds_at(fans: Any, hidden: Any, row: Any, v: int, identity: bool, answering: bool, scratch: Any) -> bool:
    """Whether a clause with a constant, or a self-loop, has a body that holds for V = v."""
    constant, end = row[CONSTANT], row[END]
    identity = identity and constant != SELF
    if row[LENGTH] == 0:
        return True
    if identity and (v == constant) | (v == end):
        return False
    # As PyClause does, answering lets the free variable of a single atom be anything.
    loose = answering and row[LENGTH] == 1 and end == NONE
    return _ground(fans, hidden, row, v, False, end, constant, identity and not loose, scratch) > 0


@helper
def _tally(fans: Any, head: int, source: int, first: int, last: int, target: int, pca: bool, out: Any) -> None:
    out[0] += 1
    at, after = _edge_to(fans, first, last, target)
    if after > at:
        if not out[1]:
            out[7], out[8] = source, target
        out[1] += 1
    if pca:
        out[2] += last > first
        first, last = fan_span(fans, target, inverse(fans, head))
        out[3] += last > first


@helper
def _count_from_constant(fans: Any, owners: Any, hidden: Any, row: Any, identity: bool, scratch: Any, out: Any) -> None:
    """For no body, or one atom with a free variable: nearly all its owners qualify, so look only near the constant."""
    constant, operator = np.int64(row[CONSTANT]), row[BODY] if row[LENGTH] else row[HEAD]
    out[0], out[4], out[5] = owners[0][operator + 1] - owners[0][operator], 1, 1
    if identity and row[LENGTH]:
        out[0] -= owners[2][operator]
        first, last = fan_span(fans, constant, operator)
        out[0] -= last - first > 1 or (last > first and fans[3][first] != constant)
        first, last = fan_span(fans, constant, inverse(fans, operator))
        for e in range(first, last):
            v = np.int64(fans[3][e])
            out[0] -= v != constant and not _holds_at(fans, hidden, row, v, identity, False, scratch)
    first, last = fan_span(fans, constant, inverse(fans, row[HEAD]))
    for e in range(first, last):
        if _holds_at(fans, hidden, row, np.int64(fans[3][e]), identity, False, scratch):
            out[1], out[7], out[8] = out[1] + 1, fans[3][e], constant


@kernel
def _count_clauses(ticket: Any, fans: Any, owners: Any, rows: Any, options: Any, out: Any) -> None:
    """Fills a row of `clauses.Counts` for each clause."""
    identity, pca, budget = options
    scratch = _, found, _, counters = _scratch(fans, rows.shape[1] - BODY + 1)
    nothing = np.full(3, NONE)
    while True:
        m = claim(ticket)
        if m >= len(rows):
            break
        row, counts = rows[m], out[m]
        head, constant = np.int64(row[HEAD]), np.int64(row[CONSTANT])
        counters[_VISITS], counters[_LIMIT] = 0, 4 * budget  # one hub may take several budgets, but not all day
        if constant != NONE and row[END] != NONE:
            size = _ground(
                fans, nothing, row, np.int64(row[END]), True, _ALL, constant, identity and constant != SELF, scratch
            )
            for v in found[:size]:
                first, last = fan_span(fans, v, head)
                _tally(fans, head, v, first, last, v if constant == SELF else constant, pca, counts)
            counts[4] = counts[5] = 2
        elif constant >= 0 and row[LENGTH] <= 1 and not pca:
            counters[_LIMIT] = 2**62
            _count_from_constant(fans, owners, nothing, row, identity, scratch, counts)
        else:
            operator = row[BODY] if row[LENGTH] else head
            starts = owners[1][owners[0][operator] : owners[0][operator + 1]]
            counts[5] = len(starts)
            for i in range(len(starts)):
                if counters[_VISITS] > budget:
                    break
                counts[4] += 1
                v = np.int64(starts[i])
                if constant == NONE:
                    size = _ground(fans, nothing, row, v, False, _ALL, NONE, identity, scratch)
                else:
                    size = np.int64(_holds_at(fans, nothing, row, v, identity, False, scratch))
                    found[0] = v if constant == SELF else constant
                if size:
                    first, last = fan_span(fans, v, head)
                    for target in found[:size]:
                        _tally(fans, head, v, first, last, target, pca, counts)
                    counters[_VISITS] += size
        if counters[_VISITS] > counters[_LIMIT]:
            counts[5] = max(counts[5], counts[4] + 1)
        counts[6] = counters[_VISITS]


@kernel
def _find_path(fans: Any, hidden: Any, row: Any, source: int, target: int, identity: bool) -> Any:
    scratch = _scratch(fans, len(row) - BODY + 1)
    scratch[0][0, 0] = source
    if row[CONSTANT] == NONE:
        _ground(fans, hidden, row, source, False, target, NONE, identity, scratch)
    elif not _holds_at(fans, hidden, row, source, identity, False, scratch):
        _holds_at(fans, hidden, row, source, identity, True, scratch)
    return scratch[0][0]


@helper
def _answers(
    fans: Any, owners: Any, hidden: Any, row: Any, source: int, asked: int, identity: bool, scratch: Any
) -> int:
    """List the entities that a clause gives for the query asked(source, ?), and count them."""
    found, constant = scratch[1], np.int64(row[CONSTANT])
    if constant == NONE:
        return _ground(fans, hidden, row, source, asked != row[HEAD], _ALL, NONE, identity, scratch)
    if constant == SELF or asked == row[HEAD]:
        found[0] = source if constant == SELF else constant
        return 1 if _holds_at(fans, hidden, row, source, identity, True, scratch) else 0
    if constant != source or row[LENGTH] == 0:
        return 0
    if row[END] != NONE:
        return _ground(fans, hidden, row, np.int64(row[END]), True, _ALL, constant, identity, scratch)
    size = 0
    for i in range(owners[0][row[BODY]], owners[0][row[BODY] + 1]):
        v = found[size] = owners[1][i]
        plainly = row[LENGTH] == 1 and (v != constant) & (v != hidden[0]) & (v != hidden[2])
        size += plainly or _holds_at(fans, hidden, row, np.int64(v), identity, True, scratch)
    return size


@kernel
def _fired(fans: Any, owners: Any, hidden: Any, rows: Any, query: Any, identity: bool) -> Any:
    """[M] which clauses conclude the query (source, asked, answer)."""
    scratch = _, found, _, _ = _scratch(fans, rows.shape[1] - BODY + 1)
    result = np.zeros(len(rows), np.bool_)
    for m in range(len(rows)):
        for i in range(_answers(fans, owners, hidden, rows[m], query[0], query[1], identity, scratch)):
            result[m] |= found[i] == query[2]
    return result


_PARENT, _LEVEL, _LAST_CHILD, _POPULATION, _FIELDS = range(5)


@kernel
def _lexicographic_keys(nodes: Any, node_count: int, node_of: Any, keys: Any) -> None:
    """A node's descendants come before it, and earlier children before later ones. Lower keys are better."""
    sizes = np.ones(node_count, np.int64)
    for node in range(node_count - 1, 0, -1):
        sizes[nodes[_FIELDS * node + _PARENT]] += sizes[node]
    free, places = np.zeros(node_count, np.int64), np.zeros(node_count, np.int64)
    for node in range(1, node_count):
        parent = nodes[_FIELDS * node + _PARENT]
        free[node], places[node] = free[parent], free[parent] + sizes[node]
        free[parent] += sizes[node]
    for entity in range(len(keys)):
        keys[entity] = places[node_of[entity]]


@kernel
def _apply_clauses(ticket: Any, fans: Any, owners: Any, book: Any, queries: Any, options: Any, out: Any) -> None:
    """Scores [B, N], and keys [B, N] that order the candidates with a score exactly, the lowest first.

    `book` is (rows sorted by relation and then by falling confidence, confidences, each relation's first row).
    With `top` 0, a candidate's score is its best confidence. Its whole list of confidences is a node in a trie,
    which gives the lexicographic order without storing any list. Otherwise, it is the noisy-or of its `top` best.
    With `top` 0, a query that names an entity in `ranked` ends once weaker rules cannot change that one's rank.
    """
    rows, confidences, firsts = book
    sources, relations, hidden, ranked = queries
    identity, top = options
    scores, keys = out
    scratch = _, found, _, _ = _scratch(fans, rows.shape[1] - BODY + 1)
    state = np.empty(scores.shape[1], np.int64)  # a candidate's node, or how many rules have fired for it
    nodes = np.empty(1024, np.int64)
    # The last query whose source has an edge to this entity, and an edge of this operator.
    neighbours, present = np.full(scores.shape[1], -1, np.int32), np.full(2 * fans[5], -1, np.int32)
    while True:
        b = claim(ticket)
        if b >= len(sources):
            break
        relation, level, node_count, confidence = relations[b] % fans[5], 0, 1, np.inf
        for entity in range(len(state)):
            state[entity] = 0
        nodes[_LEVEL], nodes[_LAST_CHILD], nodes[_POPULATION] = -1, 0, len(state) + 1
        own_hidden, own_scores, own_keys = hidden[b], scores[b], keys[b]
        source, asked = sources[b], relations[b]
        for fan in range(fans[0][source], fans[0][source + 1]):
            present[fans[1][fan]] = b
            for e in range(fans[2][fan], fans[2][fan + 1]):
                neighbours[fans[3][e]] = b
        for m in range(np.uint64(firsts[relation]), np.uint64(firsts[relation + 1])):
            if confidences[m] != confidence:
                level += 1
                if not top and ranked[b] != NONE and nodes[_FIELDS * state[ranked[b]] + _POPULATION] == 1:
                    break
            confidence, constant, length = confidences[m], rows[m, CONSTANT], rows[m, LENGTH]
            # Most rules have a constant and do not fire: turn those away without a call.
            if constant >= 0 and rows[m, HEAD] != asked and constant != source:
                continue
            if constant >= 0 and rows[m, HEAD] == asked:
                if length and present[rows[m, BODY]] != b:
                    continue
                if length == 1 and rows[m, END] != NONE and neighbours[rows[m, END]] != b:
                    continue
            any_edge_will_do = length == 1 and rows[m, END] == NONE and constant != source and own_hidden[0] == NONE
            if constant >= 0 and rows[m, HEAD] == asked and (not length or any_edge_will_do):
                found[0], size = constant, 1
            else:
                size = _answers(fans, owners, own_hidden, rows[m], source, asked, identity, scratch)
            if not size:
                continue
            if top:
                for i in range(size):
                    entity = found[i]
                    if state[entity] < top:
                        state[entity] += 1
                        own_keys[entity] += np.log1p(-min(confidence, 1 - 1e-16))
                        own_scores[entity] = -np.expm1(own_keys[entity])
                continue
            if _FIELDS * (node_count + size) > len(nodes):
                nodes = with_room(nodes, _FIELDS * (node_count + size))
            for i in range(size):
                entity = found[i]
                at = _FIELDS * state[entity]
                if not at:
                    own_scores[entity] = confidence
                child = nodes[at + _LAST_CHILD]
                if not child or nodes[_FIELDS * child + _LEVEL] != level:
                    if nodes[at + _POPULATION] == 1 and nodes[at + _LEVEL] != level:
                        continue  # it has no tie left to break
                    child = nodes[at + _LAST_CHILD] = node_count
                    node_count += 1
                    new = _FIELDS * child
                    nodes[new + _PARENT], nodes[new + _LEVEL], nodes[new + _LAST_CHILD] = state[entity], level, 0
                    nodes[new + _POPULATION] = 0
                nodes[at + _POPULATION] -= 1
                nodes[_FIELDS * child + _POPULATION] += 1
                state[entity] = child
        if not top:
            _lexicographic_keys(nodes, node_count, state, own_keys)


class Counts(NamedTuple):
    """Of distinct head facts; all [M]."""

    predictions: np.ndarray
    correct: np.ndarray
    with_known_subject: np.ndarray  # predictions whose V has some fact of the head; only if asked for
    with_known_object: np.ndarray
    tried: np.ndarray  # of the entities that the body can start from
    starts: np.ndarray
    work: np.ndarray  # edges visited
    example_source: np.ndarray  # of a correct prediction
    example_target: np.ndarray

    @property
    def sampled(self) -> np.ndarray:
        return self.tried < self.starts


def _owners(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each operator, the entities that have it, in a fixed random order.

    Returns each operator's first [K], the entities [S], and how many of them have nothing but a self-loop [K − 1].
    """

    def make() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.random.default_rng(0).permutation(len(graph.fan_sources))
        order = order[np.argsort(graph.fan_operators[order], kind="stable")]
        only_loop = (graph.fan_sizes == 1) & (graph.targets[graph.fan_starts[:-1]] == graph.fan_sources)
        firsts = graph.fan_operators[order].searchsorted(np.arange(graph.stay + 1))
        return firsts, graph.fan_sources[order], np.bincount(graph.fan_operators[only_loop], minlength=graph.stay)

    return graph.derived("owners", make)


class Book(NamedTuple):
    """Clauses in a graph's ids, sorted by relation and then by falling confidence."""

    rows: np.ndarray  # [M, BODY + L]
    confidences: np.ndarray  # [M]
    firsts: np.ndarray  # [R + 1] each relation's first row


def _hidden_edges(queries: Queries) -> np.ndarray:
    if queries.hidden.shape[1] > 1:
        raise ValueError("Counted rules can hide one fact a query.")
    operators = queries.hidden.max(axis=1, initial=NONE)
    return np.where(operators[:, None] == NONE, NONE, np.c_[queries.sources, operators, queries.answers])


def count_clauses(
    graph: Graph, rows: np.ndarray, identity: bool = True, budget: int = 2**60, pca: bool = False
) -> Counts:
    """Count exactly, unless a clause takes more than `budget` edges: then its counts are those of a sample."""
    out = np.zeros((len(rows), len(Counts._fields)), np.int64)
    arguments = kernel_fans(graph), _owners(graph), np.ascontiguousarray(rows, np.int32), (identity, pca, budget), out
    share_out(_count_clauses, 1000 * len(rows), *arguments)
    return Counts(*out.T)


def find_path(
    graph: Graph, row: np.ndarray, source: int, target: int, identity: bool, query: Queries | None = None
) -> list[int]:
    """Return the entities of one path by which a clause concludes head(source, target), without what `query` hides."""
    hidden = np.full(3, NONE) if query is None else _hidden_edges(query)[0]
    return _find_path(kernel_fans(graph), hidden, row, source, target, identity)[: row[LENGTH] + 1].tolist()


def fired(graph: Graph, rows: np.ndarray, query: Queries, identity: bool) -> np.ndarray:
    """Return [M] whether each clause concludes the answer of one query."""
    asked = np.r_[query.sources, query.relations, query.answers]
    return _fired(kernel_fans(graph), _owners(graph), _hidden_edges(query)[0], rows, asked, identity)


def apply_clauses(
    graph: Graph, book: Book, queries: Queries, ranked: np.ndarray, identity: bool, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores [B, N], and keys [B, N] that order the candidates with a score exactly, the lowest first."""
    queries.check(graph)
    scores, keys = np.zeros((2, len(queries), len(graph.entities)))
    asked = *map(np.ascontiguousarray, (queries.sources, queries.relations)), _hidden_edges(queries), ranked
    arguments = kernel_fans(graph), _owners(graph), book, asked, (identity, top), (scores, keys)
    share_out(_apply_clauses, len(queries) * len(book.rows), *arguments)
    return scores, keys
