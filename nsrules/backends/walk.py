"""What a model may ask of a backend."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import profiles_of, term_groups
from nsrules.graph.queries import NONE, Queries


@dataclass(eq=False)
class Walk:
    """One batch's walk, in which no query sees its hidden facts. Only the queries' ids travel to the device."""

    graph: Graph
    queries: Queries
    paths: Paths
    dtype: torch.dtype
    device: torch.device

    def tensor(self, array: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(array, dtype=dtype or self.dtype, device="cpu").to(self.device, non_blocking=True)

    def index(self, array: Any) -> Tensor:
        return self.tensor(array, torch.int64)

    def keys(self, graph: Graph) -> Tensor:
        """[E + 1] the graph's sorted keys, and one that is above all."""
        return graph.derived(("keys", self.device), lambda: self.index(np.r_[graph.keys, 2**63 - 1]))

    def least_key(self, sources: Tensor, operators: Tensor) -> Tensor:
        return (sources * self.graph.stay + operators) * len(self.graph.entities)

    @cached_property
    def ends(self) -> Tensor:
        """[B, 2] source and answer. A query without an answer hides nothing, so any entity will do."""
        return self.index(np.stack([self.queries.sources, self.queries.answers.clip(min=0)], axis=1))

    @cached_property
    def hidden_fans(self) -> tuple[Tensor, Tensor, Tensor]:
        """Operator, first edge and degree of the fans that lose a hidden fact at each end, all [B, H, 2].

        Degrees count the hidden fact, and are 0 for padding.
        """
        hidden, graph = self.index(self.queries.hidden), self.graph
        operators = torch.stack([hidden.clamp_min(0), graph.inverse(hidden)], dim=-1)
        least = self.least_key(self.ends[:, None], operators)
        first, last = (torch.searchsorted(self.keys(graph), key) for key in (least, least + len(graph.entities)))
        return operators, first, (last - first) * (hidden != NONE)[..., None]

    def other_answers(self, known: Graph, answers: Tensor) -> Tensor:
        """[B, N] whether `known` holds the entity as an answer besides the query's own."""
        entities, keys = torch.arange(len(known.entities), device=self.device), self.keys(known)
        wanted = self.least_key(self.ends[:, :1], self.index(self.queries.relations)[:, None]) + entities
        return (keys[torch.searchsorted(keys, wanted)] == wanted) & (entities != answers[:, None])

    def _features(self) -> tuple[Tensor, Tensor]:
        """Each entity's group, and the groups' sparse features [G, 4R]."""
        profiles, stay = profiles_of(self.graph), self.graph.stay
        operators = profiles.operators.astype(np.int64)
        cells = self.index(np.stack([np.tile(term_groups(profiles), 2), np.r_[operators, operators + stay]]))
        values, shape = self.tensor(np.r_[np.ones(len(operators)), profiles.logs]), (len(profiles.sizes), 2 * stay)
        with torch.sparse.check_sparse_tensor_invariants(False):  # the graph has checked its ids
            matrix = torch.sparse_coo_tensor(cells, values, shape, device=self.device).coalesce()
        return self.index(profiles.groups.astype(np.int64)), matrix

    def feature_sums(self, weights: Tensor) -> Tensor:
        """[N, B, J] Σ weights[b, j] · features, by weights [B, J, 2, 2R] for having an operator and for its degree.

        These are the degrees after hiding, or the answer's degree would give it away.
        """
        groups, features = self.graph.derived(("features", self.device, self.dtype), self._features)
        count, chains = weights.shape[:2]
        sums = torch.sparse.mm(features, weights.reshape(count * chains, -1).T).index_select(0, groups)
        operators, _, degrees = self.hidden_fans
        degrees = degrees.to(self.dtype)
        changes = torch.stack([-(degrees == 1).to(self.dtype), degrees.clamp_min(1).log() - degrees.log1p()], dim=1)
        touched = weights.take_along_dim(operators.flatten(1)[:, None, None], dim=3)  # [B, J, 2, 2H]
        at_ends = (touched.unflatten(3, operators.shape[1:]) * changes[:, None]).sum((2, 3))  # [B, J, 2]
        return sums.view(-1, count, chains).scatter_add(
            0, self.ends.T[..., None].expand(-1, -1, chains), at_ends.permute(2, 0, 1)
        )


class DenseWalk(Walk, ABC):
    """A backend that performs single hops on states [N, B, J], and knows no model."""

    @staticmethod
    @abstractmethod
    def numbers_a_hop(graph: Graph) -> int:
        """About how many numbers one chain of one query holds for each hop, gradients included."""

    @cached_property
    def at_source(self) -> Tensor:
        """[N, B, 1] one-hot."""
        entities = torch.arange(len(self.graph.entities), device=self.device)
        return (entities[:, None] == self.ends[:, 0])[..., None].to(self.dtype)

    @abstractmethod
    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        """next[t, b, j] = Σ over edges (h, k, t) of value · attention[k, b, j] · state[h, b, j]."""

    def hop(self, state: Tensor, attention: Tensor) -> Tensor:
        """Along the edges, or staying put, under attention [K, B, J]."""
        moved = self.along_edges(state, attention[:-1])
        if self.paths.no_return:
            moved = moved * (1 - self.at_source)
        return moved + state * attention[-1]
