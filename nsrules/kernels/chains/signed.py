"""The kernels of signed DRUM. Each is compiled on first use, so prediction never compiles a backward pass."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.profiles import Profiles, SampledGroups
from nsrules.kernels.chains.conditions import Conditions, find_conditions
from nsrules.kernels.chains.entity_kinds import find_kinds, reset_kinds
from nsrules.kernels.chains.evidence import (
    ChainWeights,
    add_evidence,
    evidence_backward,
    new_tape,
    saturate,
    walk_chains,
)
from nsrules.kernels.chains.hop import push, push_to_entities, state_at
from nsrules.kernels.chains.last_hop import (
    ANSWER_CANDIDATE,
    FIRST_SAMPLE,
    SOURCE_CANDIDATE,
    add_last_hop,
    choose_candidates,
)
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, WalkScratch
from nsrules.kernels.chains.softmax import (
    PriorWeights,
    SoftmaxCandidates,
    count_unreached,
    exclude_known_answers,
    softmax_loss,
)
from nsrules.kernels.chains.subgraph import WalkBatch, begin_query, end_query, extract_subgraph, gather_rows
from nsrules.kernels.runtime.compiling import helper, kernel, signed, unsigned
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.lanes import LANES
from nsrules.kernels.runtime.walkable import KernelQuery, query_at


class Losses(NamedTuple):
    """Each query's loss, and the gradients of that loss."""

    values: np.ndarray  # [B]
    g_chains: ChainWeights
    g_prior: PriorWeights


@kernel
def forward_evidence(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    chains: ChainWeights,
    conditions: Conditions | None,
    max_entities: int,
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return (query, entities, evidence) for the queries that this thread claims, stopping after `max_entities`."""
    local, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    found = []
    while max_entities > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        query_conditions = find_conditions(conditions, place, query, local, row_count, kind_scratch)
        evidence = np.zeros(row_count, chains.gain.dtype)
        add_evidence(hops, chains, place, query_conditions, tape, evidence)
        found.append((b, local.entities[:row_count].copy(), evidence))
        max_entities -= row_count
        end_query(batch, query, place, local, row_count)
    return found


@kernel
def dense_evidence(
    counter: np.ndarray, scratch: WalkScratch, batch: WalkBatch, chains: ChainWeights, max_entities: int
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Like `forward_evidence`, for walks that fill the graph. Their last hop is too large to be worth extracting."""
    local, hops, _ = scratch
    count = batch.graph.entity_count
    last = batch.length - 1
    states = np.empty((batch.length * count, LANES), chains.gain.dtype)
    masses = np.empty((count, LANES), chains.gain.dtype)
    entities = np.empty(count + 1, np.uint32)
    listed = np.empty(count + 1, chains.gain.dtype)
    found = []
    while max_entities > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, last)
        evidence = np.zeros(count, chains.gain.dtype)
        for block in range(chains.gain.shape[1]):
            attention = chains.attention[place, block]
            walk_chains(hops, attention[0:last], None, block, states)
            push_to_entities(batch.edges, query, local, states[state_at(hops, last)], attention[last], masses)
            saturate(masses, chains.gain[place, block], chains.weight[place, block], masses, evidence)

        size = _list_reached(query, evidence, entities, listed)
        found.append((b, entities[:size].copy(), listed[:size].copy()))
        max_entities -= size
        end_query(batch, query, place, local, row_count)
    return found


@kernel
def target_evidence(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    chains: ChainWeights,
    starts: np.ndarray,
    targets: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Add the evidence of query b's targets[starts[b] : starts[b + 1]], whose last hop is found backwards from each."""
    local, hops, _ = scratch
    last = batch.length - 1
    states = np.empty((0, LANES), chains.gain.dtype)
    mass = np.empty((1, LANES), chains.gain.dtype)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, last)
        if hops.state_starts[last + 1] > len(states):
            states = np.empty((hops.state_starts[last + 1] * 3 // 2, LANES), chains.gain.dtype)
        for block in range(chains.gain.shape[1]):
            attention = chains.attention[place, block]
            walk_chains(hops, attention[0:last], None, block, states)
            for i in range(starts[b], starts[b + 1]):
                add_last_hop(batch, query, local, hops, targets[i : i + 1], 0)
                push(hops, last, states[state_at(hops, last)], attention[last], mass)
                saturate(mass, chains.gain[place, block], chains.weight[place, block], mass, evidence[i : i + 1])
        end_query(batch, query, place, local, row_count)


@helper
def _list_reached(query: KernelQuery, evidence: np.ndarray, entities: np.ndarray, listed: np.ndarray) -> int:
    """List the source, and then the answer and the entities that have `evidence` [N]. Return their number."""
    entities[0] = query.source
    listed[0] = evidence[query.source]
    size = 1
    for entity in range(len(evidence)):
        entities[unsigned(size)] = entity
        listed[unsigned(size)] = evidence[unsigned(entity)]
        size += (entity != query.source) & ((evidence[unsigned(entity)] != 0) | (entity == query.answer))
    return size


@kernel
def find_gradients(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    chains: ChainWeights,
    g_evidence: np.ndarray,
    g_chains: ChainWeights,
) -> None:
    """Backpropagate `g_evidence` [B, N] to the chains' weights, filling one row of `g_chains` per query."""
    local, hops, _ = scratch
    tape = new_tape(chains, 0)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        evidence = np.zeros(row_count, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)
        g_rows = gather_rows(g_evidence[b], local, row_count)
        evidence_backward(hops, chains, place, tape, g_rows, g_chains, b)
        end_query(batch, query, place, local, row_count)


@kernel
def full_softmax_losses(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    chains: ChainWeights,
    prior: PriorWeights,
    profiles: Profiles,
    sampled: SampledGroups,
    losses: Losses,
) -> None:
    """Fill the losses and gradients of a softmax over all entities. Sampled groups represent the unreached ones."""
    local, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    sampled_count = sampled.groups.shape[1]
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        sample = (query.source * 7 + query.answer) % len(sampled.groups)  # a hash, so independent of the thread
        kinds = find_kinds(profiles, query, local, kind_scratch, sampled.groups[sample], 0, row_count)
        evidence = np.zeros(row_count, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)

        exclude_known_answers(batch.graph, query, local, evidence)
        counts = np.zeros(len(kinds.groups))
        count_unreached(batch.graph, query, local, row_count, kinds, sampled.weights[sample], counts)
        source = signed(local.rows[query.source])
        answer = signed(local.rows[query.answer])
        inputs = SoftmaxCandidates(evidence, kinds.of_row, sampled_count, counts[:sampled_count], source, answer)
        losses.values[b], g_evidence = softmax_loss(kinds, inputs, prior, place, losses.g_prior, b)

        evidence_backward(hops, chains, place, tape, g_evidence, losses.g_chains, b)
        reset_kinds(kinds)
        end_query(batch, query, place, local, row_count)


@kernel
def sampled_softmax_losses(
    counter: np.ndarray,
    scratch: WalkScratch,
    batch: WalkBatch,
    chains: ChainWeights,
    prior: PriorWeights,
    profiles: Profiles,
    samples: NegativeSamples,
    losses: Losses,
) -> None:
    """Fill the losses and gradients of a softmax over each query's source, answer and negative samples."""
    local, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    counts = np.empty(FIRST_SAMPLE + samples.entities.shape[1])
    no_sample = np.empty(0, np.uint32)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin_query(batch, query, place, local)
        row_count = extract_subgraph(batch.edges, query, local, hops, batch.length - 1)
        candidates = local.entities[row_count:]
        candidate_count = choose_candidates(
            batch.graph, query, samples.entities[b], samples.counts[b], candidates, counts
        )
        add_last_hop(batch, query, local, hops, candidates[:candidate_count], signed(0))
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        kinds = find_kinds(profiles, query, local, kind_scratch, no_sample, row_count, row_count + candidate_count)
        candidate_kinds = kinds.of_row[row_count:]
        candidate_kinds[SOURCE_CANDIDATE] = AT_SOURCE  # without sampled groups, these two kinds come first
        candidate_kinds[ANSWER_CANDIDATE] = AT_ANSWER
        evidence = np.zeros(candidate_count, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)

        source = ANSWER_CANDIDATE if query.source == query.answer else SOURCE_CANDIDATE
        inputs = SoftmaxCandidates(evidence, candidate_kinds, 0, counts[:candidate_count], source, ANSWER_CANDIDATE)
        losses.values[b], g_evidence = softmax_loss(kinds, inputs, prior, place, losses.g_prior, b)

        evidence_backward(hops, chains, place, tape, g_evidence, losses.g_chains, b)
        reset_kinds(kinds)
        end_query(batch, query, place, local, row_count)
