"""Answering queries with counted clauses. A query costs what its clauses reach, whatever the size of the graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.clauses.book import Book, note_clauses
from nsrules.kernels.clauses.firing import (
    Grounder,
    list_answers,
    list_answers_among,
    log_of_doubt,
    names_its_answer,
    new_grounder,
)
from nsrules.kernels.clauses.owners import Owners, owners_of
from nsrules.kernels.clauses.ties import NODE, ROOT, Trie, has_space, in_order, move_down, narrow, plant
from nsrules.kernels.runtime.buffers import grown
from nsrules.kernels.runtime.checks import require_shape
from nsrules.kernels.runtime.compiling import builder, helper, inlined, kernel
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.layout import KernelGraph, kernel_graph, segment_edges
from nsrules.kernels.runtime.walkable import KernelQueries, Query, kernel_queries, query_at, require_answers
from nsrules.util.parallel import share_out

_LISTED_AT_ONCE = 2**19  # candidates, by one thread
_WORK_PER_QUERY = 5000  # a guess at the edges that it visits
_FLAGS_PER_WORD = 8
_FEW = 256  # candidates, which can be tried one by one
_UNREACHED = ROOT
_LEFT_OUT = -1

# How far one query has come. The focus is the node of the trie whose candidates are still to be told apart.
_PROGRESS = np.dtype(
    [
        ("next_clause", "i8"),  # of the agenda
        ("clause_count", "i8"),
        ("reached_count", "i8"),
        ("node_count", "i8"),
        ("focus", "i8"),
        ("few_count", "i8"),  # of the focus's candidates, once they are few; until then 0
        ("needed", "i8"),  # of the focus's candidates, to make up the best few; 0 if all candidates are wanted
        ("confidence", "f8"),  # of the last clause that has fired since the focus was found, or 0
    ],
    align=True,
)


class Asking(NamedTuple):
    """What is wanted of each query, if not all of its candidates. Under max, the weaker clauses are then spared."""

    known: Graph | None = None  # the answers that this holds are no candidates, but for a query's own
    among: np.ndarray | None = None  # the only entities that are candidates
    best: np.ndarray | None = None  # [B] only so many are wanted, and any that tie with the last; in any order
    least: np.ndarray | None = None  # [B] candidates that score less may be left out
    rank_only: bool = False  # all that matters is how each candidate compares with the query's answer

    def of(self, rows: slice) -> "Asking":
        """Return what is wanted of some of the queries."""
        best = None if self.best is None else self.best[rows]
        least = None if self.least is None else self.least[rows]
        return self._replace(best=best, least=least)


class Listing(NamedTuple):
    """The C candidates that clauses reach for some queries. Those of a query stand together, the best first."""

    queries: np.ndarray  # [Q] their positions, ascending
    starts: np.ndarray  # [Q + 1]
    entities: np.ndarray  # [C]
    scores: np.ndarray  # [C]

    def owners(self) -> np.ndarray:
        """Return [C] the position of each candidate's query."""
        return np.repeat(self.queries, np.diff(self.starts))


class _Job(NamedTuple):
    """What all threads share."""

    owners: Owners
    book: Book
    queries: KernelQueries
    top: int
    known: KernelGraph
    leaves_known_out: bool
    first_states: np.ndarray  # [N] _UNREACHED or _LEFT_OUT
    best: np.ndarray  # [B], or 0 for all
    least: np.ndarray  # [B]
    rank_only: bool


class _Scratch(NamedTuple):
    grounder: Grounder
    is_due: np.ndarray  # [M], padded to whole words; false between queries
    agenda: np.ndarray  # [M] the clauses that are due, in order
    states: np.ndarray  # [N] each candidate's node under max, and how many clauses it has under noisy-or
    reached: np.ndarray  # [N] the candidates that some clause has reached
    scores: np.ndarray  # [N] of those
    keys: np.ndarray  # [N] of those; equal for the candidates that tie
    few: np.ndarray  # [_FEW] the focus's candidates
    progress: np.ndarray  # [1]


class _Output(NamedTuple):
    """One thread's candidates, and the number of them for each of the B queries: NONE for another thread's."""

    sizes: np.ndarray
    entities: np.ndarray
    scores: np.ndarray


def apply_clauses(
    graph: Graph, book: Book, queries: Queries, identity: bool, top: int, asking: Asking
) -> Iterator[Listing]:
    """List the candidates of queries about the book's relation, a few queries at a time and in their order.

    A candidate's score is the noisy-or of its `top` best confidences. With `top` 0 it is the best one alone, and the
    others break ties. Scores that a float cannot tell apart have their order written into their last binary digits.
    """
    layout = kernel_graph(graph)
    job = _job(graph, book, queries, top, asking)
    entity_count = len(graph.entities)
    capacity = min(_LISTED_AT_ONCE, len(queries) * entity_count) + entity_count

    def on_a_thread(counter: np.ndarray) -> _Output:
        scratch = _Scratch(
            grounder=new_grounder(layout, book.rows, identity),
            is_due=np.zeros((len(book.rows) // _FLAGS_PER_WORD + 1) * _FLAGS_PER_WORD, bool),
            agenda=np.empty(len(book.rows), np.int32),
            states=job.first_states.copy(),
            reached=np.empty(entity_count, np.int64),
            scores=np.empty(entity_count),
            keys=np.empty(entity_count),
            few=np.empty(_FEW, np.int64),
            progress=np.zeros(1, _PROGRESS),
        )
        output = _Output(np.full(len(queries), NONE), np.empty(capacity, np.int64), np.empty(capacity))
        _apply(counter, scratch, layout, job, output)
        return output

    done = 0
    while done < len(queries):
        listing = _joined(share_out(on_a_thread, _WORK_PER_QUERY * (len(queries) - done), first=done))
        done += len(listing.queries)
        yield listing


def _job(graph: Graph, book: Book, queries: Queries, top: int, asking: Asking) -> _Job:
    """Check the arguments, and lay them out for the kernel."""
    checked = kernel_queries(graph, queries)
    if asking.rank_only:
        require_answers(checked)
    known = graph if asking.known is None else asking.known
    if (len(known.entities), known.stay) != (len(graph.entities), graph.stay):
        raise ValueError("Expected known answers over the graph's own entities and relations.")
    first_states = np.full(len(graph.entities), _UNREACHED if asking.among is None else _LEFT_OUT)
    if asking.among is not None:
        first_states[asking.among] = _UNREACHED
    best = np.zeros(len(queries), np.int64) if asking.best is None else np.array(asking.best, np.int64)
    require_shape("numbers of candidates", best, (len(queries),))
    least = np.zeros(len(queries)) if asking.least is None else np.array(asking.least, float)
    require_shape("least scores", least, (len(queries),))
    return _Job(
        owners=owners_of(graph),
        book=book,
        queries=checked,
        top=int(top),
        known=kernel_graph(known, tabulate=False),
        leaves_known_out=asking.known is not None,
        first_states=first_states,
        best=best,
        least=least,
        rank_only=bool(asking.rank_only),
    )


def _joined(outputs: list[_Output]) -> Listing:
    """Put the threads' queries back into their order."""
    all_sizes = np.max([output.sizes for output in outputs], axis=0)
    queries = np.flatnonzero(all_sizes != NONE)
    starts = np.append(0, all_sizes[queries].cumsum())
    if len(outputs) == 1:
        return Listing(queries, starts, outputs[0].entities[: starts[-1]], outputs[0].scores[: starts[-1]])
    listing = Listing(queries, starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
    for output in outputs:
        own = np.flatnonzero(output.sizes[queries] != NONE)
        _, places = spans(starts[own], starts[own + 1])
        listing.entities[places] = output.entities[: len(places)]
        listing.scores[places] = output.scores[: len(places)]
    return listing


@kernel
def _apply(counter: np.ndarray, scratch: _Scratch, graph: KernelGraph, job: _Job, output: _Output) -> None:
    """Take queries for as long as the output has space for every entity."""
    progress = scratch.progress[0]
    words = scratch.is_due.view(np.uint64)
    score_bits = scratch.scores.view(np.int64)
    output_bits = output.scores.view(np.int64)
    trie = Trie(np.empty(2 * graph.entity_count + 1, NODE), scratch.states)
    listed = 0
    while listed + graph.entity_count <= len(output.entities):
        b = claim(counter)
        if b >= len(output.sizes):
            break
        query = query_at(job.queries, b)
        _begin(graph, job, query, scratch, words)
        progress.needed = job.best[b]
        if job.top == 0:
            plant(trie)
            while not _combine_by_max(graph, job, query, job.least[b], scratch, trie):
                trie = Trie(grown(trie.nodes, progress.node_count), scratch.states)
            ordered = in_order(trie, progress.node_count, scratch.reached[: progress.reached_count])
        else:
            _combine_by_noisy_or(graph, job, query, scratch)
            ordered = _sorted_by_keys(scratch.reached[: progress.reached_count], scratch.keys)
        size = _write(ordered, scratch.keys, score_bits, job.best[b], output.entities[listed:], output_bits[listed:])
        output.sizes[b] = size
        listed += size
        _end(job, query, scratch)


@helper
def _begin(graph: KernelGraph, job: _Job, query: Query, scratch: _Scratch, words: np.ndarray) -> None:
    """Leave out the query's known answers, and draw up its agenda. `words` is `is_due`, eight flags at a time."""
    if job.leaves_known_out:
        first, last = segment_edges(job.known, query.source, query.relation)
        for answer in job.known.targets[first:last]:
            if answer != query.answer:
                scratch.states[answer] = _LEFT_OUT

    note_clauses(graph, job.book, query.source, query.relation, scratch.is_due)
    count = 0
    for word in range(len(words)):
        if words[word] == 0:
            continue
        for m in range(word * _FLAGS_PER_WORD, (word + 1) * _FLAGS_PER_WORD):
            if scratch.is_due[m]:
                scratch.agenda[count] = m
                count += 1
        words[word] = 0

    progress = scratch.progress[0]
    progress.next_clause = 0
    progress.clause_count = count
    progress.reached_count = 0
    progress.node_count = 1
    progress.focus = ROOT
    progress.few_count = 0
    progress.confidence = 0.0


@helper
def _end(job: _Job, query: Query, scratch: _Scratch) -> None:
    """Put back the states that a query has changed."""
    for candidate in scratch.reached[: scratch.progress[0].reached_count]:
        scratch.states[candidate] = _UNREACHED
    if job.leaves_known_out:
        first, last = segment_edges(job.known, query.source, query.relation)
        for answer in job.known.targets[first:last]:
            scratch.states[answer] = job.first_states[answer]


@inlined
def _note_reached(scratch: _Scratch, candidate: int) -> None:
    progress = scratch.progress[0]
    scratch.reached[progress.reached_count] = candidate
    progress.reached_count += 1


@helper
def _combine_by_max(graph: KernelGraph, job: _Job, query: Query, least: float, scratch: _Scratch, trie: Trie) -> bool:
    """Apply the clauses that are left, while the trie has space. Tell whether the query is done."""
    progress = scratch.progress[0]
    grounder = scratch.grounder
    has_focus = job.rank_only or progress.needed > 0
    while progress.next_clause < progress.clause_count:
        m = scratch.agenda[progress.next_clause]
        confidence = job.book.confidences[m]
        if has_focus and confidence < progress.confidence and _refocus(job, query, scratch, trie):
            break
        if confidence < least and progress.focus == ROOT:  # no tie is left to break, and no new candidate is wanted
            break
        if not has_space(trie, progress.node_count):
            return False
        progress.next_clause += 1

        node_count = progress.node_count
        row = job.book.rows[m]
        if progress.few_count and not names_its_answer(query, row):
            size = list_answers_among(graph, job.owners, query, row, grounder, scratch.few[: progress.few_count])
        else:
            size = list_answers(graph, job.owners, query, row, grounder)
        for candidate in grounder.search.found[:size]:
            is_too_late = scratch.states[candidate] == _UNREACHED and progress.focus != ROOT
            if scratch.states[candidate] == _LEFT_OUT or is_too_late:
                continue
            if scratch.states[candidate] == _UNREACHED:
                _note_reached(scratch, candidate)
                scratch.scores[candidate] = confidence
            node_count = move_down(trie, node_count, candidate, confidence)
            progress.confidence = confidence
        progress.node_count = node_count

    for candidate in scratch.reached[: progress.reached_count]:
        scratch.keys[candidate] = scratch.states[candidate]
    return True


@helper
def _refocus(job: _Job, query: Query, scratch: _Scratch, trie: Trie) -> bool:
    """Find the candidates that are still to be told apart, once all clauses of a confidence have been applied.

    Tell whether there are none, so that weaker clauses cannot change what is wanted.
    """
    progress = scratch.progress[0]
    if job.rank_only:
        focus, needed = scratch.states[query.answer], 1
    else:
        focus, needed = narrow(trie, progress.focus, progress.needed, progress.confidence)
        progress.needed = needed
    progress.focus = focus
    progress.confidence = 0.0

    if focus != ROOT and trie.nodes[focus].population <= _FEW:
        _note_the_few(scratch, trie)
    return focus != ROOT and trie.nodes[focus].population == needed


@inlined
def _note_the_few(scratch: _Scratch, trie: Trie) -> None:
    """List the focus's candidates. No candidate ever joins them, so an earlier list need only be thinned."""
    progress = scratch.progress[0]
    if progress.few_count == trie.nodes[progress.focus].population:
        return
    earlier = scratch.few if progress.few_count else scratch.reached
    count = 0
    for i in range(progress.few_count or progress.reached_count):
        if scratch.states[earlier[i]] == progress.focus:
            scratch.few[count] = earlier[i]
            count += 1
    progress.few_count = count


@helper
def _combine_by_noisy_or(graph: KernelGraph, job: _Job, query: Query, scratch: _Scratch) -> None:
    """A candidate's key is the sum of its clauses' `log_of_doubt`."""
    progress = scratch.progress[0]
    grounder = scratch.grounder
    for m in scratch.agenda[: progress.clause_count]:
        size = list_answers(graph, job.owners, query, job.book.rows[m], grounder)
        if size == 0:
            continue
        doubt = log_of_doubt(job.book.confidences[m])
        for candidate in grounder.search.found[:size]:
            clause_count = scratch.states[candidate]
            if clause_count == _LEFT_OUT or clause_count == job.top:
                continue
            if clause_count == _UNREACHED:
                _note_reached(scratch, candidate)
                scratch.keys[candidate] = 0.0
            scratch.states[candidate] += 1
            scratch.keys[candidate] += doubt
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
def _write(
    ordered: np.ndarray, keys: np.ndarray, bits: np.ndarray, best: int, entities: np.ndarray, out_bits: np.ndarray
) -> int:
    """List the `best` of the `ordered` candidates, or all for 0, with the `bits` of their scores. Return how many.

    Scores are lowered by the least amounts that a float allows, until only the candidates with equal keys tie.
    Positive floats order as their bits do, and 1 less in the bits is the next float down.
    """
    for i in range(len(ordered)):
        candidate = ordered[i]
        if i == 0:
            out_bits[i] = bits[candidate]
        elif keys[candidate] == keys[ordered[i - 1]]:
            out_bits[i] = out_bits[i - 1]
        elif 0 < best <= i:
            return i
        else:
            out_bits[i] = min(bits[candidate], out_bits[i - 1] - 1)
        entities[i] = candidate
    return len(ordered)
