"""A batch's walk over the entities that it reaches, on plain arrays.

A state after t steps is [P_t, J]: one row for each (query, entity within t hops), the chains side by side.
"""

from functools import cached_property
from typing import Any

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.hop import kernels, readout_kernels
from nsrules.parallel import share_out
from nsrules.profiles import Profiles
from nsrules.queries import Queries


def _chains(state: np.ndarray) -> tuple[int, ...]:
    return (0,) * state.shape[-1]


def kernel_edges(graph: Graph, damping: float, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The `edges` argument of the kernels. One record an edge costs one cache miss where three arrays cost three."""

    def pack() -> np.ndarray:
        records = np.empty(len(graph.targets), np.dtype([("target", "u4"), ("operator", "u4"), ("value", dtype)], True))
        records["target"], records["operator"] = graph.targets, graph.operators
        records["value"] = graph.edge_values(damping)
        return records

    return graph.starts.view(np.uint64), graph.derived(("edge records", damping, np.dtype(dtype)), pack)


def kernel_hiding(graph: Graph, queries: Queries, damping: float = 0.0, no_return: bool = False) -> tuple[Any, ...]:
    """The `hiding` argument of the kernels."""
    queries.check(graph)
    arrays = queries.sources, queries.answers, queries.hidden, queries.sibling_gains(graph, damping)
    return *map(np.ascontiguousarray, arrays), len(graph.relations), bool(no_return)


class Frontier:
    def __init__(
        self,
        graph: Graph,
        queries: Queries,
        length: int,
        damping: float = 0.0,
        no_return: bool = False,
        dtype: Any = np.float64,
        vocabulary: np.ndarray | None = None,
    ) -> None:
        if vocabulary is not None and (len(vocabulary) != len(queries) or (vocabulary >= graph.stay).any()):
            raise ValueError(f"A vocabulary lists operators below {graph.stay} for each query.")
        self.vocabulary = None if vocabulary is None else np.ascontiguousarray(vocabulary, np.int64)
        self.columns = graph.operator_count if vocabulary is None else vocabulary.shape[1] + 2
        self.graph, self.queries, self.length, self.dtype = graph, queries, length, np.dtype(dtype)
        self.edges = kernel_edges(graph, damping, dtype)
        self.hiding = kernel_hiding(graph, queries, damping, no_return)

        count = len(queries)
        self.sizes = np.empty((length + 1, count), np.int64)
        work, answer_slots = np.empty((length, count), np.int64), np.zeros(count, np.int64)
        self.answer_in_reach = np.empty(count, bool)
        guess = count * min(len(graph.targets), (1 + len(graph.targets) // len(graph.entities)) ** length)
        parts = share_out(
            kernels.reach, guess, self.edges, self.hiding, (self.sizes, work, answer_slots, self.answer_in_reach)
        )
        self.work = work.sum(axis=1)  # [T] edges to visit
        self.offsets = np.zeros((length + 1, count + 1), np.int64)  # each query's rows at each step
        self.sizes.cumsum(axis=1, out=self.offsets[:, 1:])
        self.entities = np.empty(self.offsets[-1, -1], np.uint32)  # [P_T]
        for taken, listed in parts:
            self.entities[taken.repeat(self.sizes[-1])] = listed
        self.answer_rows = self.offsets[-1, :-1] + answer_slots  # [B] in the last state

    def owners(self, step: int) -> np.ndarray:
        """[P_step] the query of each row."""
        return np.repeat(np.arange(len(self.queries)), self.sizes[step])

    def rows_at(self, step: int, later: int) -> np.ndarray:
        """[P_step] where each row of one step stands in a later one."""
        first = self.offsets[later, :-1]
        return spans(first, first + self.sizes[step])[1]

    @cached_property
    def cells(self) -> np.ndarray:
        """[P_T] where each row of the last state stands in a flattened [B, N]."""
        return self.owners(self.length) * len(self.graph.entities) + self.entities

    def spread(self, listed: np.ndarray) -> np.ndarray:
        """[P_T] to [B, N], with 0 for the entities out of reach."""
        dense = np.zeros((len(self.queries), len(self.graph.entities)), listed.dtype)
        dense.ravel()[self.cells] = listed
        return dense

    def start(self, chains: int) -> np.ndarray:
        return np.ones((len(self.queries), chains), self.dtype)

    def totals(self, step: int, state: np.ndarray) -> np.ndarray:
        """[B, J]; no query is without rows, for it always lists its source."""
        return np.add.reduceat(state, self.offsets[step, :-1])

    def _run_hop(self, kernel: Any, step: int, *arrays: np.ndarray) -> None:
        layout = self.entities, self.offsets[-1], self.offsets[step], self.offsets[step + 1]
        share_out(kernel, self.work[step], self.edges, self.hiding, layout, self.vocabulary, arrays, _chains(arrays[0]))

    def hop(self, step: int, state: np.ndarray, attention: np.ndarray) -> np.ndarray:
        """The state after one more hop, under attention [B, K, J]."""
        expected = (len(self.queries), self.columns, state.shape[1])
        if attention.shape != expected or len(state) != self.offsets[step, -1]:
            raise ValueError(f"Expected attention of shape {expected} for this graph and state, got {attention.shape}.")
        out = np.empty((self.offsets[step + 1, -1], state.shape[1]), self.dtype)
        self._run_hop(kernels.hop_forward, step, state, attention, out)
        return out

    def hop_backward(
        self, step: int, state: np.ndarray, attention: np.ndarray, g_out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        gradients = np.empty_like(state), np.empty_like(attention)
        self._run_hop(kernels.hop_backward, step, state, attention, g_out, *gradients)
        return gradients

    def _over_rows(self, kernel: Any, *arguments: Any) -> None:
        share_out(kernel, 3 * len(self.entities), *arguments)  # a row costs about three edges

    def saturate(self, state: np.ndarray, gain: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[P_T] Σ_j weight · log(1 + gain · mass) of the last state; gain and weight are [B, J]."""
        evidence = np.empty(len(state), self.dtype)
        self._over_rows(
            readout_kernels.saturate_forward, self.offsets[-1], state, gain, weight, evidence, _chains(state)
        )
        return evidence

    def saturate_backward(
        self, state: np.ndarray, gain: np.ndarray, weight: np.ndarray, g_evidence: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        gradients = np.empty_like(state), np.empty_like(gain), np.empty_like(weight)
        arguments = self.offsets[-1], state, gain, weight, g_evidence, gradients, _chains(state)
        self._over_rows(readout_kernels.saturate_backward, *arguments)
        return gradients

    def cross_entropy(self, evidence: np.ndarray, prior: np.ndarray, prior_rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Losses [B] and their gradients: by evidence [P_T], and by each query's row of the prior, [B, G]."""
        profiles, count = Profiles.of(self.graph), len(self.queries)
        out = np.empty(count, self.dtype), np.empty_like(evidence), np.empty((count, prior.shape[1]), self.dtype)
        share_out(
            readout_kernels.cross_entropy,
            2 * len(self.entities) + out[2].size,
            (self.entities, self.offsets[-1], self.answer_rows),
            (profiles.groups.view(np.uint32), profiles.sizes),
            (self.graph.targets.view(np.uint32), *self.graph.fan_spans(self.queries.sources, self.queries.relations)),
            (evidence, prior, prior_rows),
            out,
        )
        return out
