"""Answering queries with mined clauses. A query's cost depends on what its clauses reach, not on the graph's size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses.domains import Domains, domains_of
from nsrules.kernels.clauses.firing import (
    Grounder,
    list_answers,
    list_answers_among,
    list_answers_within,
    log_complement,
    names_its_answer,
    new_grounder,
)
from nsrules.kernels.clauses.grounding import operator_at
from nsrules.kernels.clauses.index import ClauseIndex, flag_clauses
from nsrules.kernels.clauses.rows import CONSTANT, HEAD
from nsrules.kernels.clauses.ties import (
    NODE,
    ROOT,
    Trie,
    has_space,
    in_order,
    is_settled,
    leaf_below,
    move_down,
    reset_trie,
)
from nsrules.kernels.runtime.buffers import grown, launch_in_rounds
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import builder, helper, inlined, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, kernel_graph, segment_edges
from nsrules.kernels.runtime.walkable import KernelQueries, KernelQuery, kernel_queries, query_at, require_answers
from nsrules.util.parallel import run_on_threads

_BUFFER_SIZE = 2**19  # per thread and launch
_WORK_PER_QUERY = 5000  # estimated edge visits
_FLAGS_PER_WORD = 8
_MAX_SHORTLIST = 256  # a focus of at most this many candidates can be tested one candidate at a time
_UNREACHED = ROOT
_FILTERED = -1

# The state of one query. The *focus* is the trie node of the answer under `rank_only`, the best node under `best_only`,
# and otherwise the root.
_PROGRESS = np.dtype(
    [
        ("next_clause", "i8"),  # an index into the agenda
        ("clause_count", "i8"),
        ("reached_count", "i8"),
        ("node_count", "i8"),
        ("focus", "i8"),
        ("shortlist_size", "i8"),  # the length of `shortlist`, or 0 while the focus has too many candidates
        ("confidence", "f8"),  # of the last clause that has fired since the focus was updated, or 0
    ],
    align=True,
)


class CandidateRequest(NamedTuple):
    """Restrictions on the candidates to list. Under max aggregation, they let a query skip its weaker clauses."""

    known: Graph | None = None  # its answers are filtered out, except for the query's own
    among: np.ndarray | None = None  # if given, only these entities are candidates
    min_scores: np.ndarray | None = None  # [B] candidates that score less may be left out
    rank_only: bool = False  # only each candidate's order relative to the query's answer is needed
    best_only: bool = False  # only the candidates that tie for first are needed

    def of(self, rows: slice) -> "CandidateRequest":
        """Return the request for a slice of the queries."""
        min_scores = None if self.min_scores is None else self.min_scores[rows]
        return self._replace(min_scores=min_scores)


class CandidateLists(NamedTuple):
    """The C candidates that the clauses reach for Q queries, grouped by query and sorted by descending score."""

    queries: np.ndarray  # [Q] the queries' indexes in the batch, ascending
    starts: np.ndarray  # [Q + 1]
    entities: np.ndarray  # [C]
    scores: np.ndarray  # [C]

    def candidate_queries(self) -> np.ndarray:
        """Return [C] the batch index of each candidate's query."""
        return np.repeat(self.queries, np.diff(self.starts))


class _SharedInputs(NamedTuple):
    """The read-only inputs that all threads share."""

    domains: Domains
    indexed: ClauseIndex
    queries: KernelQueries
    top: int
    known: KernelGraph
    filters_known: bool
    initial_states: np.ndarray  # [N] _UNREACHED or _FILTERED
    min_scores: np.ndarray  # [B]
    rank_only: bool
    best_only: bool


class _QueryScratch(NamedTuple):
    grounder: Grounder
    may_apply: np.ndarray  # [M], padded to whole 64-bit words; all false between queries
    agenda: np.ndarray  # [M] the clauses that may apply to the query, by descending confidence
    states: np.ndarray  # [N] each candidate's trie node under max; its number of fired clauses under noisy-or
    reached: np.ndarray  # [N] the candidates that some clause has reached
    scores: np.ndarray  # [N] by entity
    keys: np.ndarray  # [N] by entity; equal exactly for candidates that tie
    shortlist: np.ndarray  # [_MAX_SHORTLIST] the focus's candidates
    unsettled: np.ndarray  # [N] the candidates whose rank the current clause could change
    progress: np.ndarray  # [1]


class _Output(NamedTuple):
    """One thread's candidates. `sizes` [B] counts them per query, and is NONE for other threads' queries."""

    sizes: np.ndarray
    entities: np.ndarray
    scores: np.ndarray


def apply_clauses(
    graph: Graph, indexed: ClauseIndex, queries: Queries, identity: bool, top: int, request: CandidateRequest
) -> Iterator[CandidateLists]:
    """Yield the candidates of queries about the indexed relation, in order and a few queries at a time.

    A candidate's score is the noisy-or of its `top` highest confidences. If `top` is 0, it is the highest confidence,
    and the others break ties. Where two candidates differ but their floats would be equal, the last bits of the scores
    are adjusted to keep their order.
    """
    layout = kernel_graph(graph)
    inputs = _shared_inputs(graph, indexed, queries, top, request)
    entity_count = len(graph.entities)
    capacity = min(_BUFFER_SIZE, len(queries) * entity_count) + entity_count

    def on_a_thread(counter: np.ndarray) -> _Output:
        scratch = _QueryScratch(
            grounder=new_grounder(layout, indexed.rows, identity),
            may_apply=np.zeros((len(indexed.rows) // _FLAGS_PER_WORD + 1) * _FLAGS_PER_WORD, bool),
            agenda=np.empty(len(indexed.rows), np.int32),
            states=inputs.initial_states.copy(),
            reached=np.empty(entity_count, np.int64),
            scores=np.empty(entity_count),
            keys=np.empty(entity_count),
            shortlist=np.empty(_MAX_SHORTLIST, np.int64),
            unsettled=np.empty(entity_count, np.int64),
            progress=np.zeros(1, _PROGRESS),
        )
        output = _Output(np.full(len(queries), NONE), np.empty(capacity, np.int64), np.empty(capacity))
        _apply(counter, scratch, layout, inputs, output)
        return output

    def launch(done: int) -> list[_Output]:
        return run_on_threads(on_a_thread, _WORK_PER_QUERY * (len(queries) - done), first=done)

    yield from map(CandidateLists._make, launch_in_rounds(launch, len(queries)))


def _shared_inputs(
    graph: Graph, indexed: ClauseIndex, queries: Queries, top: int, request: CandidateRequest
) -> _SharedInputs:
    """Validate the arguments, and convert them to the kernel's layout."""
    checked = kernel_queries(graph, queries)
    if request.rank_only:
        require_answers(checked)
    known = graph if request.known is None else request.known
    if (len(known.entities), known.stay) != (len(graph.entities), graph.stay):
        raise ValueError("Expected known answers over the graph's own entities and relations.")
    initial_states = np.full(len(graph.entities), _UNREACHED if request.among is None else _FILTERED)
    if request.among is not None:
        initial_states[request.among] = _UNREACHED
    min_scores = np.zeros(len(queries)) if request.min_scores is None else np.array(request.min_scores, float)
    require_shape("minimum scores", min_scores, (len(queries),))
    return _SharedInputs(
        domains=domains_of(graph),
        indexed=indexed,
        queries=checked,
        top=int(top),
        known=kernel_graph(known, tabulate=False),
        filters_known=request.known is not None,
        initial_states=initial_states,
        min_scores=min_scores,
        rank_only=bool(request.rank_only),
        best_only=bool(request.best_only),
    )


@kernel
def _apply(
    counter: np.ndarray, scratch: _QueryScratch, graph: KernelGraph, inputs: _SharedInputs, output: _Output
) -> None:
    """Claim and answer queries while the output has room for another N candidates."""
    progress = scratch.progress[0]
    words = scratch.may_apply.view(np.uint64)
    score_bits = scratch.scores.view(np.int64)
    output_bits = output.scores.view(np.int64)
    trie = Trie(np.empty(2 * graph.entity_count + 1, NODE), scratch.states)
    listed = 0
    while listed + graph.entity_count <= len(output.entities):
        b = claim(counter)
        if b >= len(output.sizes):
            break
        query = query_at(inputs.queries, b)
        _begin(graph, inputs, query, scratch, words)
        if inputs.top == 0:
            reset_trie(trie)
            while not _combine_by_max(graph, inputs, query, inputs.min_scores[b], scratch, trie):
                trie = Trie(grown(trie.nodes, progress.node_count), scratch.states)
            ordered = in_order(trie, progress.node_count, scratch.reached[: progress.reached_count])
        else:
            _combine_by_noisy_or(graph, inputs, query, scratch)
            ordered = _sorted_by_keys(scratch.reached[: progress.reached_count], scratch.keys)
        _write(ordered, scratch.keys, score_bits, output.entities[listed:], output_bits[listed:])
        output.sizes[b] = len(ordered)
        listed += len(ordered)
        _end(inputs, query, scratch)


@helper
def _begin(
    graph: KernelGraph, inputs: _SharedInputs, query: KernelQuery, scratch: _QueryScratch, words: np.ndarray
) -> None:
    """Filter out the query's known answers and build its agenda. `words` views `may_apply` as 64-bit words."""
    if inputs.filters_known:
        first, last = segment_edges(inputs.known, query.source, query.relation)
        for answer in inputs.known.targets[first:last]:
            if answer != query.answer:
                scratch.states[answer] = _FILTERED

    flag_clauses(graph, inputs.indexed, query.source, query.relation, scratch.may_apply)
    count = 0
    for word in range(len(words)):
        if words[word] == 0:
            continue
        for m in range(word * _FLAGS_PER_WORD, (word + 1) * _FLAGS_PER_WORD):
            if scratch.may_apply[m]:
                scratch.agenda[count] = m
                count += 1
        words[word] = 0

    progress = scratch.progress[0]
    progress.next_clause = 0
    progress.clause_count = count
    progress.reached_count = 0
    progress.node_count = 1
    progress.focus = ROOT
    progress.shortlist_size = 0
    progress.confidence = 0.0


@helper
def _end(inputs: _SharedInputs, query: KernelQuery, scratch: _QueryScratch) -> None:
    """Reset the candidate states that a query has changed."""
    for candidate in scratch.reached[: scratch.progress[0].reached_count]:
        scratch.states[candidate] = _UNREACHED
    if inputs.filters_known:
        first, last = segment_edges(inputs.known, query.source, query.relation)
        for answer in inputs.known.targets[first:last]:
            scratch.states[answer] = inputs.initial_states[answer]


@inlined
def _record_reached(scratch: _QueryScratch, candidate: int) -> None:
    progress = scratch.progress[0]
    scratch.reached[progress.reached_count] = candidate
    progress.reached_count += 1


@inlined
def _is_candidate(scratch: _QueryScratch, entity: int) -> bool:
    """Return False for an entity that is filtered out, or that can no longer catch up with the focus."""
    is_too_late = scratch.states[entity] == _UNREACHED and scratch.progress[0].focus != ROOT
    return scratch.states[entity] != _FILTERED and not is_too_late


@helper
def _combine_by_max(
    graph: KernelGraph, inputs: _SharedInputs, query: KernelQuery, min_score: float, scratch: _QueryScratch, trie: Trie
) -> bool:
    """Apply the remaining clauses. Return False if the trie must grow first, and True when the query is done."""
    progress = scratch.progress[0]
    grounder = scratch.grounder
    has_focus = inputs.rank_only or inputs.best_only
    while progress.next_clause < progress.clause_count:
        m = scratch.agenda[progress.next_clause]
        confidence = inputs.indexed.confidences[m]
        if has_focus and confidence < progress.confidence and _refocus(query, inputs.best_only, scratch, trie):
            break
        if confidence < min_score:
            break
        if not has_space(trie, progress.node_count):
            return False
        progress.next_clause += 1

        node_count = progress.node_count
        row = inputs.indexed.rows[m]
        if progress.shortlist_size and not names_its_answer(query, row):
            size = list_answers_among(
                graph, inputs.domains, query, row, grounder, scratch.shortlist[: progress.shortlist_size]
            )
        elif row[CONSTANT] == NONE:
            size = _list_unsettled_answers(graph, inputs.domains, query, row, confidence, scratch, trie)
        else:
            size = list_answers(graph, inputs.domains, query, row, grounder)
        for candidate in grounder.search.found[:size]:
            if not _is_candidate(scratch, candidate):
                continue
            if scratch.states[candidate] == _UNREACHED:
                _record_reached(scratch, candidate)
                scratch.scores[candidate] = confidence
            node_count = move_down(trie, node_count, candidate, confidence)
            progress.confidence = confidence
        progress.node_count = node_count

    for candidate in scratch.reached[: progress.reached_count]:
        scratch.keys[candidate] = scratch.states[candidate]
    return True


@helper
def _list_unsettled_answers(
    graph: KernelGraph,
    domains: Domains,
    query: KernelQuery,
    row: np.ndarray,
    confidence: float,
    scratch: _QueryScratch,
    trie: Trie,
) -> int:
    """Like `list_answers` for a cyclic clause, but answers whose rank is final may be omitted.

    Among hubs, a long body has millions of paths, while stronger clauses have settled nearly all of their ends.
    """
    step_back = operator_at(graph, row, 0, query.relation == row[HEAD])  # the first step from an answer
    domain = domains.entities[domains.firsts[step_back] : domains.firsts[step_back + 1]]
    # Search first, and scan that domain only if the search costs more.
    size = list_answers_within(graph, domains, query, row, scratch.grounder, len(domain) // 2)
    if size != NONE:
        return size
    count = 0
    for candidate in domain:
        if _is_candidate(scratch, candidate) and not is_settled(trie, candidate, confidence):
            scratch.unsettled[count] = candidate
            count += 1
    return list_answers_among(graph, domains, query, row, scratch.grounder, scratch.unsettled[:count])


@helper
def _refocus(query: KernelQuery, best_only: bool, scratch: _QueryScratch, trie: Trie) -> bool:
    """Move the focus on, after all clauses of one confidence have been applied.

    Return True if it has a single candidate, so that weaker clauses cannot change its rank.
    """
    progress = scratch.progress[0]
    focus = leaf_below(trie, progress.focus) if best_only else scratch.states[query.answer]
    progress.focus = focus
    progress.confidence = 0.0

    if focus != ROOT and trie.nodes[focus].population <= _MAX_SHORTLIST:
        _update_shortlist(scratch, trie)
    return focus != ROOT and trie.nodes[focus].population == 1


@inlined
def _update_shortlist(scratch: _QueryScratch, trie: Trie) -> None:
    """List the focus's candidates. Their set only shrinks, so an earlier shortlist need only be filtered."""
    progress = scratch.progress[0]
    if progress.shortlist_size == trie.nodes[progress.focus].population:
        return
    earlier = scratch.shortlist if progress.shortlist_size else scratch.reached
    count = 0
    for i in range(progress.shortlist_size or progress.reached_count):
        if scratch.states[earlier[i]] == progress.focus:
            scratch.shortlist[count] = earlier[i]
            count += 1
    progress.shortlist_size = count


@helper
def _combine_by_noisy_or(graph: KernelGraph, inputs: _SharedInputs, query: KernelQuery, scratch: _QueryScratch) -> None:
    """Score the candidates by noisy-or. A candidate's key is Σ log(1 − confidence) over its `top` best clauses."""
    progress = scratch.progress[0]
    grounder = scratch.grounder
    for m in scratch.agenda[: progress.clause_count]:
        size = list_answers(graph, inputs.domains, query, inputs.indexed.rows[m], grounder)
        if size == 0:
            continue
        log_miss = log_complement(inputs.indexed.confidences[m])
        for candidate in grounder.search.found[:size]:
            clause_count = scratch.states[candidate]
            if clause_count == _FILTERED or clause_count == inputs.top:
                continue
            if clause_count == _UNREACHED:
                _record_reached(scratch, candidate)
                scratch.keys[candidate] = 0.0
            scratch.states[candidate] += 1
            scratch.keys[candidate] += log_miss
    for candidate in scratch.reached[: progress.reached_count]:
        scratch.scores[candidate] = -np.expm1(scratch.keys[candidate])


@builder
def _sorted_by_keys(candidates: np.ndarray, keys: np.ndarray) -> np.ndarray:
    own_keys = np.empty(len(candidates))
    for i in range(len(candidates)):  # loops compile much sooner than indexing by an array
        own_keys[i] = keys[candidates[i]]
    ordered = np.argsort(own_keys)
    for i in range(len(candidates)):
        ordered[i] = candidates[ordered[i]]
    return ordered


@helper
def _write(ordered: np.ndarray, keys: np.ndarray, bits: np.ndarray, entities: np.ndarray, out_bits: np.ndarray) -> None:
    """Write the `ordered` candidates to `entities`, and the `bits` of their scores to `out_bits`.

    Each score is lowered just enough that only candidates with equal keys tie. Positive floats have the same order as
    their bit patterns, so subtracting 1 from the pattern gives the next smaller float.
    """
    for i in range(len(ordered)):
        candidate = ordered[i]
        if i == 0:
            out_bits[i] = bits[candidate]
        elif keys[candidate] == keys[ordered[i - 1]]:
            out_bits[i] = out_bits[i - 1]
        else:
            out_bits[i] = min(bits[candidate], out_bits[i - 1] - 1)
        entities[i] = candidate
