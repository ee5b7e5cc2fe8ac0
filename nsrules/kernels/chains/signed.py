"""Signed DRUM: a kernel for each job. Each is compiled on first use, so answering compiles no backward pass."""

from typing import NamedTuple

import numpy as np

from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.profiles import Profiles, SampledGroups
from nsrules.kernels.chains.conditions import Conditions, find_conditions
from nsrules.kernels.chains.evidence import Chains, add_evidence, evidence_backward, new_tape
from nsrules.kernels.chains.kinds import find_kinds, forget_kinds
from nsrules.kernels.chains.meeting import ANSWER_FINAL, FIRST_RIVAL, SOURCE_FINAL, choose_finals, meet
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, Scratch
from nsrules.kernels.chains.softmax import Candidates, Prior, count_unlisted, exclude_known_answers, softmax_loss
from nsrules.kernels.chains.unfolding import Batch, at_listed, begin, finish, unfold
from nsrules.kernels.runtime.compiling import kernel, signed
from nsrules.kernels.runtime.counter import claim
from nsrules.kernels.runtime.walkable import query_at


class Losses(NamedTuple):
    """Each query's loss, and the gradients of that loss."""

    values: np.ndarray  # [B]
    g_chains: Chains
    g_prior: Prior


@kernel
def list_evidence(
    counter: np.ndarray, scratch: Scratch, batch: Batch, chains: Chains, conditions: Conditions | None, most: int
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return (query, entities, evidence) for each query that this thread takes, until they hold `most` entities."""
    listing, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    found = []
    while most > 0:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin(batch, query, place, listing)
        listed = unfold(batch.edges, query, listing, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        own_conditions = find_conditions(conditions, place, query, listing, listed, kind_scratch)
        evidence = np.zeros(listed, chains.gain.dtype)
        add_evidence(hops, chains, place, own_conditions, tape, evidence)
        found.append((b, listing.entities[:listed].copy(), evidence))
        most -= listed
        finish(batch, query, place, listing, listed)
    return found


@kernel
def find_gradients(
    counter: np.ndarray, scratch: Scratch, batch: Batch, chains: Chains, g_evidence: np.ndarray, g_chains: Chains
) -> None:
    """Fill each query's gradients by the weights, from those by its evidence, g_evidence [B, N]."""
    listing, hops, _ = scratch
    tape = new_tape(chains, 0)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin(batch, query, place, listing)
        listed = unfold(batch.edges, query, listing, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        evidence = np.zeros(listed, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)
        g_listed = at_listed(g_evidence[b], listing, listed)
        evidence_backward(hops, chains, place, tape, g_listed, g_chains, b)
        finish(batch, query, place, listing, listed)


@kernel
def losses_against_all(
    counter: np.ndarray,
    scratch: Scratch,
    batch: Batch,
    chains: Chains,
    prior: Prior,
    profiles: Profiles,
    sampled: SampledGroups,
    losses: Losses,
) -> None:
    """Fill the losses of a softmax over all entities, in which sampled groups stand for those out of reach."""
    listing, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    sampled_count = sampled.groups.shape[1]
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin(batch, query, place, listing)
        listed = unfold(batch.edges, query, listing, hops, batch.length)
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        sample = (query.source * 7 + query.answer) % len(sampled.groups)  # a hash, the same on any thread
        kinds = find_kinds(profiles, query, listing, kind_scratch, sampled.groups[sample], 0, listed)
        evidence = np.zeros(listed, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)

        exclude_known_answers(batch.graph, query, listing, evidence)
        counts = np.zeros(len(kinds.groups))
        count_unlisted(batch.graph, query, listing, listed, kinds, sampled.weights[sample], counts)
        source = signed(listing.rows[query.source])
        answer = signed(listing.rows[query.answer])
        candidates = Candidates(evidence, kinds.of_row, sampled_count, counts[:sampled_count], source, answer)
        losses.values[b], g_evidence = softmax_loss(kinds, candidates, prior, place, losses.g_prior, b)

        evidence_backward(hops, chains, place, tape, g_evidence, losses.g_chains, b)
        forget_kinds(kinds)
        finish(batch, query, place, listing, listed)


@kernel
def sampled_softmax_losses(
    counter: np.ndarray,
    scratch: Scratch,
    batch: Batch,
    chains: Chains,
    prior: Prior,
    profiles: Profiles,
    rivals: NegativeSamples,
    losses: Losses,
) -> None:
    """Fill the losses of a softmax over each query's finals: its source, its answer and its sampled rivals."""
    listing, hops, kind_scratch = scratch
    tape = new_tape(chains, 0)
    counts = np.empty(FIRST_RIVAL + rivals.entities.shape[1])
    no_sample = np.empty(0, np.uint32)
    while True:
        b = claim(counter)
        if b >= len(batch.places):
            break
        query = query_at(batch.queries, b)
        place = batch.places[b]
        begin(batch, query, place, listing)
        listed = unfold(batch.edges, query, listing, hops, batch.length - 1)
        finals = listing.entities[listed:]
        final_count = choose_finals(batch.graph, query, rivals.entities[b], rivals.counts[b], finals, counts)
        meet(batch, query, listing, hops, finals[:final_count])
        if hops.state_starts[-1] > len(tape.g_states):
            tape = new_tape(chains, hops.state_starts[-1] * 3 // 2)

        kinds = find_kinds(profiles, query, listing, kind_scratch, no_sample, listed, listed + final_count)
        final_kinds = kinds.of_row[listed:]
        final_kinds[SOURCE_FINAL] = AT_SOURCE  # with no sampled groups, the kinds of the ends come first
        final_kinds[ANSWER_FINAL] = AT_ANSWER
        evidence = np.zeros(final_count, chains.gain.dtype)
        add_evidence(hops, chains, place, None, tape, evidence)

        source = ANSWER_FINAL if query.source == query.answer else SOURCE_FINAL
        candidates = Candidates(evidence, final_kinds, 0, counts[:final_count], source, ANSWER_FINAL)
        losses.values[b], g_evidence = softmax_loss(kinds, candidates, prior, place, losses.g_prior, b)

        evidence_backward(hops, chains, place, tape, g_evidence, losses.g_chains, b)
        forget_kinds(kinds)
        finish(batch, query, place, listing, listed)
