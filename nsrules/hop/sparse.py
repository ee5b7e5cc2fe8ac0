"""The `sparse` backend: plain autograd over constant sparse matrices and dense states [N, B, J], on any device."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nsrules.hop.walk import Prior, State, Walk
from nsrules.profiles import Profiles
from nsrules.queries import NONE


class SparseWalk(Walk):
    """A hop moves mass from entities to their fans, along the edges to the inverse fans, and on to their entities."""

    def _matrix(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Tensor:
        cells = self.index(np.stack([rows, columns]))
        with torch.sparse.check_sparse_tensor_invariants(False):  # the graph has checked its ids
            return torch.sparse_coo_tensor(cells, self.tensor(values), shape, device=self.device).coalesce()

    @cached_property
    def _fans(self) -> tuple[Tensor, Tensor]:
        """[S] each fan's source and operator."""
        return self.graph.derived(
            ("fans", self.device), lambda: (self.index(self.graph.fan_sources), self.index(self.graph.fan_operators))
        )

    @cached_property
    def _hidden(self) -> tuple[np.ndarray, np.ndarray]:
        """The hidden edges, inverses included, as (query, edge) arrays."""
        rows, columns = np.nonzero(self.queries.hidden != NONE)
        x, k, y = self.queries.sources[rows], self.queries.hidden[rows, columns], self.queries.answers[rows]
        return np.r_[rows, rows], self.graph.find_edges(np.r_[x, y], np.r_[k, self.graph.inverse(k)], np.r_[y, x])

    @cached_property
    def _edges(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The [S, S] matrix of the edges that all queries see; and of the others: from, to, and who sees them.

        Hidden edges are left out, not subtracted: a logarithm would turn the rounding residue into the label.
        """
        graph, (rows, edges) = self.graph, self._hidden
        private, position = np.unique(edges, return_inverse=True)
        visible = np.ones((len(private), len(self.queries), 1))
        visible[position, rows] = 0
        common = np.ones(len(graph.targets), bool)
        common[private] = False
        count = len(graph.fan_sizes)
        matrix = self._matrix(
            graph.arrival_fans[common], graph.edge_fans[common], np.ones(common.sum()), (count, count)
        )
        return (
            matrix,
            self.index(graph.edge_fans[private]),
            self.index(graph.arrival_fans[private]),
            self.tensor(visible),
        )

    @cached_property
    def _damped(self) -> Tensor:
        """[S, B, 1] degree^−damping of each fan, after hiding."""
        rows, edges = self._hidden
        degrees = self.tensor(self.graph.fan_sizes)[:, None].repeat(1, len(self.queries))
        degrees[self.index(self.graph.edge_fans[edges]), self.index(rows)] -= 1
        return degrees.clamp_min(1)[..., None] ** -self.damping

    @cached_property
    def _at_source(self) -> Tensor:
        """[N, B, 1] one-hot."""
        entities = torch.arange(len(self.graph.entities), device=self.device)
        return (entities[:, None] == self.index(self.queries.sources))[..., None].to(self.dtype)

    def start(self, chains: int) -> State:
        return State(0, self._at_source.expand(-1, -1, chains))

    def hop(self, state: State, attention: Tensor) -> State:
        if self.vocabulary is not None:
            columns = np.full((len(self.queries), self.graph.operator_count), self.vocabulary.shape[1])
            columns[:, -1] += 1
            np.put_along_axis(columns, self.vocabulary, np.arange(self.vocabulary.shape[1])[None], axis=1)
            attention = attention.take_along_dim(self.index(columns)[..., None], dim=1)
        sources, operators = self._fans
        common, leave_by, arrive_by, visible = self._edges
        leaving = state.mass.index_select(0, sources) * attention.transpose(0, 1).index_select(0, operators)
        if self.damping:
            leaving = leaving * self._damped
        arriving = torch.sparse.mm(common, leaving.flatten(1)).reshape(leaving.shape)
        arriving = arriving.index_add(0, arrive_by, leaving.index_select(0, leave_by) * visible)
        if self.damping:
            arriving = arriving * self._damped
        moved = state.mass.new_zeros(state.mass.shape).index_add(0, sources, arriving)
        if self.no_return:
            moved = moved * (1 - self._at_source)
        return State(state.step + 1, moved + state.mass * attention[:, -1])

    def blend(self, states: Sequence[State], weights: Tensor) -> State:
        return State(states[-1].step, (torch.stack([state.mass for state in states], dim=-1) * weights).sum(-1))

    def total(self, state: State) -> Tensor:
        return state.mass.sum(0)

    def scale(self, state: State, factors: Tensor) -> State:
        return State(state.step, state.mass * factors)

    def saturate(self, state: State, gain: Tensor, weight: Tensor) -> State:
        return self.sum_chains(State(state.step, weight * torch.log1p(gain * state.mass)))

    def scores(self, read_out: State, prior: Prior | None = None) -> Tensor:
        scores = read_out.mass[..., 0].T
        if prior is None:
            return scores
        profiles = Profiles.of(self.graph)
        features = profiles.features.tocoo()
        matrix = self.graph.derived(
            ("features", self.device, self.dtype),
            lambda: self._matrix(features.row, features.col, features.data, features.shape),
        )
        by_entity = torch.sparse.mm(matrix, prior.weights.T).index_select(0, self.index(profiles.groups))  # [N, U]
        ends = self.index(np.stack([self.queries.sources, np.maximum(self.queries.answers, 0)], axis=1))
        return (scores + by_entity.T.index_select(0, prior.rows)).scatter_add(1, ends, prior.ends)

    def at_answers(self, read_out: State) -> Tensor:
        return self.scores(read_out).gather(1, self.index(self.queries.answers)[:, None])[:, 0]

    def cross_entropy(self, read_out: State, prior: Prior) -> Tensor:
        rows, entities = self.queries.other_answers(self.graph)
        scores = self.scores(read_out, prior).index_put((self.index(rows), self.index(entities)), self.tensor(-np.inf))
        return torch.nn.functional.cross_entropy(scores, self.index(self.queries.answers), reduction="none")
