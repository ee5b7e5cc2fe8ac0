"""Grounding a clause's body by depth-first search. Under object identity, its terms are distinct entities."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows
from nsrules.kernels.runtime.checks import require_ids
from nsrules.kernels.runtime.compiling import helper, inlined, kernel, signed
from nsrules.kernels.runtime.layout import KernelGraph, kernel_graph, position_of
from nsrules.kernels.runtime.steps import inverse_step, is_linked, step_edges
from nsrules.kernels.runtime.walkable import NO_LIMIT, KernelQuery, may_walk, single_query, unrestricted_query

_EVERY_END = -3  # a goal that lists the ends of all paths
_VISITS_PER_SEGMENT = 2  # the cost of looking up a segment, in edge visits
_INITIAL_LIMIT = 64  # the initial limit on edge visits, before the search is retried from the other end

# One level of the search stack.
_FRAME = np.dtype(
    [
        ("entity", "i8"),
        ("operator", "i8"),  # of the next step
        ("next_edge", "i8"),  # the range of untried edges
        ("last_edge", "i8"),
        ("stamp", "i8"),  # a serial number
        ("blocker", "i8"),  # the depth of the deepest earlier frame that the search from here depends on
    ],
    align=True,
)
# The number of frames so far, the edges visited, and the number of visits at which a search is cut off.
_METER = np.dtype([("stamps", "i8"), ("visits", "i8"), ("limit", "i8")], align=True)


class GroundingScratch(NamedTuple):
    """One thread's scratch arrays for the depth-first search."""

    frames: np.ndarray  # [L + 1]
    found: np.ndarray  # [N] the output of `list_ends`; `holds_at` does not write to it
    marks: np.ndarray  # [L + 1, N] by depth and entity; see `_search`
    meter: np.ndarray  # [1]


class _Goal(NamedTuple):
    end: int  # an entity, NONE for a free variable, SELF for a self-loop, or _EVERY_END
    avoided: int  # the clause's constant, which object identity forbids as a variable's value
    identity: bool


def new_scratch(graph: KernelGraph, rows: np.ndarray) -> GroundingScratch:
    """Allocate the scratch for grounding any of these clauses, with no limit on edge visits."""
    depths = rows.shape[-1] - BODY + 1
    meter = np.zeros(1, _METER)
    meter["limit"] = NO_LIMIT
    found = np.empty(graph.entity_count, np.int64)
    return GroundingScratch(np.zeros(depths, _FRAME), found, np.zeros((depths, graph.entity_count), np.int64), meter)


def find_path(
    graph: Graph, row: np.ndarray, source: int, target: int, identity: bool, query: Queries | None = None
) -> list[int]:
    """Return the entities of one path by which a clause concludes head(source, target). Such a path must exist.

    The path avoids the facts hidden by `query`, which is a batch of one.
    """
    check_rows(row[None], len(graph.entities), len(graph.relations), linked=True)
    require_ids("entities", np.array([source, target]), 0, len(graph.entities))
    layout = kernel_graph(graph)
    hiding = unrestricted_query(graph) if query is None else single_query(graph, query)
    search = new_scratch(layout, row)
    search.frames["entity"][0] = source  # the whole path of a clause without a body
    _find_path(layout, hiding, np.ascontiguousarray(row, np.int32), int(source), int(target), bool(identity), search)
    return search.frames["entity"][: row[LENGTH] + 1].tolist()


@kernel
def _find_path(
    graph: KernelGraph,
    query: KernelQuery,
    row: np.ndarray,
    source: int,
    target: int,
    identity: bool,
    search: GroundingScratch,
) -> None:
    """Find a path and leave it in the frames. A path that strictly obeys object identity is preferred."""
    if row[CONSTANT] == NONE:
        _ground(graph, query, row, source, False, _Goal(target, NONE, identity), search)
    elif not holds_at(graph, query, row, source, identity, False, search):
        holds_at(graph, query, row, source, identity, True, search)


@inlined
def list_ends(
    graph: KernelGraph,
    query: KernelQuery,
    row: np.ndarray,
    start: int,
    backwards: bool,
    identity: bool,
    search: GroundingScratch,
) -> int:
    """Put the distinct ends of the body's paths from `start` into `search.found`, and return their number."""
    constant = signed(row[CONSTANT])
    goal = _Goal(_EVERY_END, constant, identity and constant != SELF)
    return _ground(graph, query, row, start, backwards, goal, search)


@inlined
def cannot_leave(graph: KernelGraph, row: np.ndarray, start: int, backwards: bool) -> bool:
    """Return whether `start` has no edge for the body's first step, or for its last step if `backwards`."""
    first, last = step_edges(graph, start, operator_at(graph, row, 0, backwards))
    return first == last


@helper
def joins(
    graph: KernelGraph, query: KernelQuery, row: np.ndarray, x: int, y: int, identity: bool, search: GroundingScratch
) -> bool:
    """Return whether a cyclic body leads from x to y.

    A path is often far cheaper to find from one end than from the other, so the search alternates between the ends and
    doubles its limit each time.
    """
    if identity and x == y:
        return False
    meter = search.meter[0]
    limit = _INITIAL_LIMIT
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
    graph: KernelGraph,
    query: KernelQuery,
    row: np.ndarray,
    v: int,
    identity: bool,
    answering: bool,
    search: GroundingScratch,
) -> bool:
    """Return whether the body of a clause with a constant, or with SELF, holds for V = v.

    When `answering`, the free variable of a one-atom body is exempt from object identity, as in PyClause.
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
def operator_at(graph: KernelGraph, row: np.ndarray, depth: int, backwards: bool) -> int:
    """Return the operator of a body's step, counted from its start or, `backwards`, from its end."""
    if backwards:
        return inverse_step(row[BODY + row[LENGTH] - 1 - depth], graph.relation_count)
    return signed(row[BODY + depth])


@inlined
def _ground(
    graph: KernelGraph,
    query: KernelQuery,
    row: np.ndarray,
    start: int,
    backwards: bool,
    goal: _Goal,
    search: GroundingScratch,
) -> int:
    """Walk the body from `start`, and return how many ends meet the goal. Only _EVERY_END looks for more than one."""
    # Most searches fail at the first step, so that check is inlined.
    first, last = step_edges(graph, start, operator_at(graph, row, 0, backwards))
    search.meter[0].visits += _VISITS_PER_SEGMENT
    if first == last:
        return 0
    for depth in range(row[LENGTH]):
        search.frames[depth].operator = operator_at(graph, row, depth, backwards)
    search.frames[0].entity = start
    _set_edges(graph, search.frames[0], first, last, goal, row[LENGTH] == 1)
    # Every stated fact links its own two entities, so a body of one wildcard step must use a different fact.
    is_one_link = row[LENGTH] == 1 and is_linked(row[BODY], graph.relation_count)
    barred = signed(row[HEAD]) if is_one_link else signed(NONE)
    return _search(graph, query, signed(row[LENGTH]), barred, goal, search)


@inlined
def _is_given(goal: _Goal) -> bool:
    """Return whether the goal fixes the target of the final step."""
    return (goal.end >= 0) | (goal.end == SELF)


@inlined
def _given_end(frame: np.record, goal: _Goal) -> int:
    """Return the fixed target of the final step, which leaves this frame."""
    return frame.entity if goal.end == SELF else goal.end


@inlined
def _set_edges(graph: KernelGraph, frame: np.record, first: int, last: int, goal: _Goal, is_final: bool) -> None:
    """Set a frame's range of edges to try. A final step with a named relation and a fixed target has at most one."""
    if is_final and _is_given(goal) and not is_linked(frame.operator, graph.relation_count):
        e = position_of(graph.targets, first, last, _given_end(frame, goal))
        first, last = (0, 0) if e == NONE else (e, e + 1)
    frame.next_edge = first
    frame.last_edge = last


@helper
def _search(
    graph: KernelGraph, query: KernelQuery, length: int, barred: int, goal: _Goal, search: GroundingScratch
) -> int:
    """Search depth first from the first frame, and return the number of ends found. A path is left in the frames.

    No edge of the `barred` operator is walked.

    Finished searches are memoised, with their dependencies as in conflict-directed backjumping. The search from an
    entity depends on the first frame, and on each earlier frame whose entity it had to avoid under object identity. Its
    *mark* is the stamp of the deepest of those frames. At that depth, the entity is skipped while that frame is on the
    stack.
    """
    frames = search.frames
    marks = search.marks
    meter = search.meter[0]
    _stamp(frames[0], meter)
    root_stamp = frames[0].stamp
    visits = meter.visits
    limit = meter.limit
    found = 0
    depth = 0
    while depth >= 0 and visits <= limit:
        frame = frames[depth]
        if frame.next_edge == frame.last_edge:
            marks[depth, frame.entity] = frames[frame.blocker].stamp
            depth -= 1
            continue
        t = signed(graph.targets[frame.next_edge])
        operator = signed(graph.operators[frame.next_edge])
        frame.next_edge += 1
        visits += 1
        mark = marks[depth + 1, t]
        if mark == root_stamp or operator == barred or not may_walk(query, frame.entity, operator, t):
            continue

        is_final = depth == length - 1
        arrives_at_goal = is_final and _is_given(goal)
        if arrives_at_goal and t != _given_end(frame, goal):
            continue
        must_differ = goal.identity and not arrives_at_goal
        if must_differ and ((t == goal.avoided) | (t == goal.end) or _is_blocked(frames, depth, t, mark)):
            continue
        frames[depth + 1].entity = t

        if is_final:
            found += 1
            if goal.end != _EVERY_END:
                break
            search.found[found - 1] = t
            marks[length, t] = root_stamp
            continue

        depth += 1
        _stamp(frames[depth], meter)
        first, last = step_edges(graph, t, frames[depth].operator)
        _set_edges(graph, frames[depth], first, last, goal, depth == length - 1)
        visits += _VISITS_PER_SEGMENT
    meter.visits = visits
    return found


@inlined
def _stamp(frame: np.record, meter: np.record) -> None:
    """Give a new frame a stamp that no other has had."""
    meter.stamps += 1
    frame.stamp = meter.stamps
    frame.blocker = 0


@inlined
def _is_blocked(frames: np.ndarray, depth: int, entity: int, mark: int) -> bool:
    """Return whether a frame on the stack holds the `entity`, or has its `mark` as its stamp.

    If so, the later frames depend on that frame, and their `blocker` is updated.
    """
    for earlier in range(depth + 1):
        if frames[earlier].entity == entity or frames[earlier].stamp == mark:
            for later in range(earlier + 1, depth + 1):
                frames[later].blocker = max(frames[later].blocker, earlier)
            return True
    return False
