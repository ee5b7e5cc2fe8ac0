"""Grounding one clause's body by a depth-first search. Under object identity, its terms are different entities."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows
from nsrules.kernels.runtime.checks import require_ids
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.layout import KernelGraph, inverse, kernel_graph, position_of
from nsrules.kernels.runtime.steps import is_linked, step_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, Query, may_walk, single_query, unhindered

_EVERY_END = -3  # a goal that lists the ends of all paths
_VISITS_PER_SEGMENT = 2  # looking one up counts as so many edges
_FIRST_TRY = 64  # edges that a search from one end may visit, before the other end has its turn

# One depth of the search: the entity that the path stands at, its way on, and the edges that are still to be tried.
_FRAME = np.dtype([("entity", "i8"), ("operator", "i8"), ("next_edge", "i8"), ("last_edge", "i8")], align=True)
# The number of searches so far, the edges visited, and the number of those at which a search gives up.
_METER = np.dtype([("searches", "i8"), ("visits", "i8"), ("limit", "i8")], align=True)


class Search(NamedTuple):
    """One thread's scratch."""

    frames: np.ndarray  # [L + 1]
    found: np.ndarray  # [N] the ends that `list_ends` finds; `holds_at` leaves it alone
    marks: np.ndarray  # [L + 1, N] the number of the last search that has finished with an entity at a depth
    meter: np.ndarray  # [1]


class _Goal(NamedTuple):
    end: int  # an entity, NONE for any one as a free variable has it, SELF for a self-loop, or _EVERY_END
    avoided: int  # the clause's constant, which no variable may be under object identity
    identity: bool


def new_search(graph: KernelGraph, rows: np.ndarray) -> Search:
    """Return the scratch for grounding any of these clauses, with no limit on the edges that it visits."""
    depths = rows.shape[-1] - BODY + 1
    meter = np.zeros(1, _METER)
    meter["limit"] = NO_LIMIT
    found = np.empty(graph.entity_count, np.int64)
    return Search(np.zeros(depths, _FRAME), found, np.zeros((depths, graph.entity_count), np.int32), meter)


def find_path(
    graph: Graph, row: np.ndarray, source: int, target: int, identity: bool, query: Queries | None = None
) -> list[int]:
    """Return the entities of one path by which a clause concludes head(source, target), which it must.

    The path avoids the facts that the one `query` hides.
    """
    check_rows(row[None], len(graph.entities), len(graph.relations), linked=True)
    require_ids("entities", np.array([source, target]), 0, len(graph.entities))
    layout = kernel_graph(graph)
    hiding = unhindered(graph) if query is None else single_query(graph, query)
    search = new_search(layout, row)
    search.frames["entity"][0] = source  # the whole path of a clause without a body
    _find_path(layout, hiding, np.ascontiguousarray(row, np.int32), int(source), int(target), bool(identity), search)
    return search.frames["entity"][: row[LENGTH] + 1].tolist()


@kernel
def _find_path(
    graph: KernelGraph, query: Query, row: np.ndarray, source: int, target: int, identity: bool, search: Search
) -> None:
    """Leave the path in the frames. One that keeps strictly to object identity is preferred."""
    if row[CONSTANT] == NONE:
        _ground(graph, query, row, source, False, _Goal(target, NONE, identity), search)
    elif not holds_at(graph, query, row, source, identity, False, search):
        holds_at(graph, query, row, source, identity, True, search)


@inlined
def list_ends(
    graph: KernelGraph, query: Query, row: np.ndarray, start: int, backwards: bool, identity: bool, search: Search
) -> int:
    """Put the distinct ends of the body's paths from `start` into `search.found`, and return their number."""
    constant = signed(row[CONSTANT])
    goal = _Goal(_EVERY_END, constant, identity and constant != SELF)
    return _ground(graph, query, row, start, backwards, goal, search)


@inlined
def cannot_leave(graph: KernelGraph, row: np.ndarray, start: int, backwards: bool) -> bool:
    """Tell whether an entity lacks the edge that a body's first step needs, or its last step if `backwards`."""
    first, last = step_edges(graph, start, _operator_at(graph, row, 0, backwards))
    return first == last


@helper
def joins(graph: KernelGraph, query: Query, row: np.ndarray, x: int, y: int, identity: bool, search: Search) -> bool:
    """Tell whether a cyclic body leads from x to y.

    A path is often far cheaper to find from one end than from the other. So the ends take turns, with a growing limit.
    """
    if identity and x == y:
        return False
    meter = search.meter[0]
    limit = _FIRST_TRY
    backwards = False
    while True:
        meter.visits = 0
        meter.limit = limit
        start, end = (y, x) if backwards else (x, y)
        is_found = _ground(graph, query, row, start, backwards, _Goal(end, signed(NONE), identity), search) > 0
        meter.limit = NO_LIMIT
        if is_found or meter.visits <= limit:
            return is_found
        backwards = not backwards
        limit *= 2


@inlined
def holds_at(
    graph: KernelGraph, query: Query, row: np.ndarray, v: int, identity: bool, answering: bool, search: Search
) -> bool:
    """Tell whether the body of a clause with a constant, or with SELF, holds for V = v.

    When `answering`, the free variable of a single atom may be any entity, as in PyClause.
    """
    if row[LENGTH] == 0:
        return True
    constant = signed(row[CONSTANT])
    end = signed(row[END])
    if constant == SELF:
        identity = False
    if identity and (v == constant) | (v == end):
        return False
    if answering and row[LENGTH] == 1 and end == NONE:
        identity = False
    return _ground(graph, query, row, v, False, _Goal(end, constant, identity), search) > 0


@inlined
def _operator_at(graph: KernelGraph, row: np.ndarray, depth: int, backwards: bool) -> int:
    """Return the operator of a body's step, counted from its start or, `backwards`, from its end."""
    if backwards:
        return inverse(row[BODY + row[LENGTH] - 1 - depth], graph.relation_count)
    return signed(row[BODY + depth])


@inlined
def _ground(
    graph: KernelGraph, query: Query, row: np.ndarray, start: int, backwards: bool, goal: _Goal, search: Search
) -> int:
    """Walk the body from `start`, and return how many ends meet the goal. Only _EVERY_END looks for more than one."""
    # Most searches end here, so this much is done without a call.
    first, last = step_edges(graph, start, _operator_at(graph, row, 0, backwards))
    search.meter[0].visits += _VISITS_PER_SEGMENT
    if first == last:
        return 0
    for depth in range(row[LENGTH]):
        search.frames[depth].operator = _operator_at(graph, row, depth, backwards)
    search.frames[0].entity = start
    _set_edges(graph, search.frames[0], first, last, goal, row[LENGTH] == 1)
    # Every stated fact links its own two entities, so a body of one *linked* step must find another fact.
    is_one_link = row[LENGTH] == 1 and is_linked(row[BODY], graph.relation_count)
    barred = signed(row[HEAD]) if is_one_link else signed(NONE)
    return _search(graph, query, signed(row[LENGTH]), barred, goal, search)


@inlined
def _is_given(goal: _Goal) -> bool:
    """Tell whether the final step has only one entity to go to."""
    return (goal.end >= 0) | (goal.end == SELF)


@inlined
def _given_end(frame: np.record, goal: _Goal) -> int:
    """Return the one entity that the final step, which leaves this frame, may go to."""
    return frame.entity if goal.end == SELF else goal.end


@inlined
def _set_edges(graph: KernelGraph, frame: np.record, first: int, last: int, goal: _Goal, is_final: bool) -> None:
    """Give a frame the edges of a segment to try. On a final, named step to a given entity, that is one at most."""
    if is_final and _is_given(goal) and not is_linked(frame.operator, graph.relation_count):
        e = position_of(graph.targets, first, last, _given_end(frame, goal))
        first, last = (0, 0) if e == NONE else (e, e + 1)
    frame.next_edge = first
    frame.last_edge = last


@helper
def _search(graph: KernelGraph, query: Query, length: int, barred: int, goal: _Goal, search: Search) -> int:
    """Search depth first from the first frame, and return the number of ends found. A path is left in the frames.

    No edge of the `barred` operator is walked.
    """
    frames = search.frames
    marks = search.marks
    meter = search.meter[0]
    meter.searches += 1
    mark = meter.searches
    visits = meter.visits
    limit = meter.limit
    found = 0
    depth = 0
    while depth >= 0 and visits <= limit:
        frame = frames[depth]
        if frame.next_edge == frame.last_edge:
            depth -= 1
            continue
        t = signed(graph.targets[frame.next_edge])
        operator = signed(graph.operators[frame.next_edge])
        frame.next_edge += 1
        visits += 1
        if operator == barred or not may_walk(query, frame.entity, operator, t) or marks[depth + 1, t] == mark:
            continue

        is_final = depth == length - 1
        arrives_at_goal = is_final and _is_given(goal)
        if arrives_at_goal and t != _given_end(frame, goal):
            continue
        if goal.identity and not arrives_at_goal:
            if _is_on_the_way(frames, depth, t):
                marks[depth, frame.entity] = 0  # another way to this entity may leave t free, so it is not finished
                continue
            if (t == goal.avoided) | (t == goal.end) | (t == frames[0].entity) | (t == frame.entity):
                continue
        frames[depth + 1].entity = t

        if is_final:
            found += 1
            if goal.end != _EVERY_END:
                break
            search.found[found - 1] = t
            marks[length, t] = mark
            continue

        depth += 1
        # What lies beyond t depends on the way to it only through object identity. Before the final step that is
        # seldom so, and the mark is then taken back above.
        if not goal.identity or depth == length - 1:
            marks[depth, t] = mark
        first, last = step_edges(graph, t, frames[depth].operator)
        _set_edges(graph, frames[depth], first, last, goal, depth == length - 1)
        visits += _VISITS_PER_SEGMENT
    meter.visits = visits
    return found


@inlined
def _is_on_the_way(frames: np.ndarray, depth: int, entity: int) -> bool:
    """Tell whether the path passes an entity between its start and the given depth, neither included."""
    is_passed = False
    for earlier in range(1, depth):
        is_passed |= frames[earlier].entity == entity
    return is_passed
