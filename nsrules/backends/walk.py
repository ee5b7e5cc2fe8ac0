"""The interface between a model and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nsrules.backends.matrices import ConstantMatrix, sparse_matrix
from nsrules.backends.states import DenseState, State
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import hidden_features, profiles_of, term_groups
from nsrules.graph.queries import HiddenFans, Queries

Constant = TypeVar("Constant")
MakeArrays = Callable[[Any], Sequence[np.ndarray]]  # is given the walk


class FeatureSums(NamedTuple):
    """Weighted sums of the entities' features, stored per group, with corrections for a query's source and answer."""

    groups: Tensor  # [N] each entity's group
    sizes: Tensor  # [G]
    by_group: Tensor  # [G, B, J]
    ends: Tensor  # [B, 2]
    at_ends: Tensor  # [2, B, J] added to the sums of the source and of the answer

    def dense(self) -> Tensor:
        """Return [N, B, J] the sums at every entity."""
        ends = self.ends.T[..., None].expand_as(self.at_ends)
        return self.by_group.index_select(0, self.groups).scatter_add(0, ends, self.at_ends)

    def scores(self) -> Tensor:
        """Return [B, N] the sums at every entity, where there is a single chain."""
        return self.dense().squeeze(2).T


@dataclass(eq=False)
class Walk:
    """One batch's walk, in which no query sees its hidden facts. The graph's arrays are copied to a device once."""

    graph: Graph
    queries: Queries
    paths: Paths
    dtype: torch.dtype
    device: torch.device
    has_fixed_shapes: ClassVar[bool] = False  # whether `upload` must get the same shapes for every batch

    def __post_init__(self) -> None:
        self.queries = self.queries.on(self.graph)

    def without_relations(self) -> Queries:
        """Return the queries with every relation set to 0. Hops ignore it, so it may be one that the graph lacks."""
        return replace(self.queries, relations=np.zeros_like(self.queries.relations))

    def tensor(self, array: ArrayLike, dtype: torch.dtype | None = None) -> Tensor:
        """Put an array on the walk's device, by default in the walk's precision."""
        return torch.as_tensor(array, dtype=dtype or self.dtype, device="cpu").to(self.device, non_blocking=True)

    def index(self, array: ArrayLike) -> Tensor:
        """Put an array of ids on the walk's device."""
        return self.tensor(array, torch.int64)

    def upload(self, make: MakeArrays) -> tuple[Tensor, ...]:
        """Put the arrays `make(self)` on the device, as numbers in the walk's precision, as ids or as flags.

        A step that is replayed as a CUDA graph must get all of a batch's data in this way: see `static_walk.py`.
        """
        dtypes = {"f": self.dtype, "b": torch.bool}
        return tuple(self.tensor(array, dtypes.get(array.dtype.kind, torch.int64)) for array in make(self))

    @property
    def whole_graph(self) -> Graph:
        """The graph that constants are made for. Under edge dropout, it may have more facts than the walked one."""
        return self.graph

    def constant(self, key: Hashable, upload: Callable[[], Constant]) -> Constant:
        """Return tensors that depend only on the graph. `upload` creates them once per device, cached under `key`."""
        # Tensors created in inference mode could not be used under autograd later.
        return self.whole_graph.derived((key, self.device), torch.inference_mode(False)(upload))

    @cached_property
    def hidden_fans(self) -> HiddenFans:
        """The edges that the queries hide, on the host."""
        return self.queries.hidden_fans(self.graph)

    @cached_property
    def ends(self) -> Tensor:
        """[B, 2] source and answer. A query without an answer hides nothing, so entity 0 is its placeholder."""
        (ends,) = self.upload(Walk._ends)
        return ends

    def _ends(self) -> Sequence[np.ndarray]:
        return [np.stack([self.queries.sources, self.queries.answers.clip(min=0)], axis=1)]

    def other_answers(self, known: Graph, answers: Tensor) -> Tensor:
        """Return [B, N] whether the entity is an answer in `known`, other than the query's own in `answers` [B]."""
        rows, entities = known.follow(self.queries.sources, self.queries.relations)
        is_known = torch.zeros(len(self.queries), len(known.entities), dtype=torch.bool, device=self.device)
        is_known.view(-1).index_fill_(0, self.index(rows * len(known.entities) + entities), True)
        return is_known.scatter_(1, answers[:, None], False)

    def _upload_features(self) -> tuple[Tensor, Tensor, ConstantMatrix]:
        """Return each entity's group [N], the groups' sizes [G], and the groups' features [G, 4R]."""
        profiles = profiles_of(self.graph)
        operators = profiles.operators.astype(np.int64)
        rows = np.tile(term_groups(profiles), 2)
        columns = np.concatenate([operators, operators + self.graph.stay])
        cells = self.index(np.stack([rows, columns]))
        values = self.tensor(np.concatenate([np.ones(len(operators)), profiles.logs]))
        height, width = len(profiles.sizes), 2 * self.graph.stay
        features = ConstantMatrix(
            sparse_matrix(cells, values, (height, width)), sparse_matrix(cells.flip(0), values, (width, height))
        )
        return self.index(profiles.groups.astype(np.int64)), self.index(profiles.sizes), features

    def _sums_by_group(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the first three fields of `FeatureSums`, for `weights` [4R, B, J]."""
        groups, sizes, features = self.constant(("features", self.dtype), self._upload_features)
        return groups, sizes, features.times(weights.flatten(1)).reshape(len(sizes), *weights.shape[1:])

    def _changes_of_features(self) -> Sequence[np.ndarray]:
        return hidden_features(self.graph, self.hidden_fans)

    @cached_property
    def _hidden_features(self) -> tuple[Tensor, ...]:
        return self.upload(Walk._changes_of_features)

    def feature_sums(self, weights: Tensor) -> FeatureSums:
        """Return Σ weights[b, j] · features. Weights [B, J, 2, 2R] are for having an operator and for its log degree.

        Degrees are taken after hiding. Otherwise the answer's degree would leak the hidden fact.
        """
        weights = weights.flatten(2)  # [B, J, 4R]
        groups, sizes, by_group = self._sums_by_group(weights.permute(2, 0, 1))

        changed, changes = self._hidden_features  # [B, 2H, 2]
        their_weights = weights.take_along_dim(changed.flatten(1)[:, None], dim=2).unflatten(2, changed.shape[1:])
        corrections = (their_weights * changes[:, None]).sum(2)  # [B, J, 2] at the source and at the answer
        return FeatureSums(groups, sizes, by_group, self.ends, corrections.permute(2, 0, 1))


class HopWalk(Walk, ABC):
    """A backend that computes single hops for any model. States are dense, unless a subclass stores them otherwise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.without_relations().check(self.graph)

    @staticmethod
    @abstractmethod
    def numbers_per_hop(graph: Graph) -> int:
        """Estimate the numbers that a dense hop stores per chain and query, including gradients."""

    @cached_property
    def at_source(self) -> Tensor:
        """[N, B, 1] one-hot."""
        entities = torch.arange(len(self.graph.entities), device=self.device)
        is_source = entities[:, None] == self.ends[:, 0]
        return is_source[..., None].to(self.dtype)

    def start(self, chains: int) -> State:
        """Return the initial state, in which each chain has mass 1 at its query's source."""
        return DenseState(self.at_source.expand(-1, -1, chains))

    @abstractmethod
    def hop(self, state: State, attention: Tensor) -> State:
        """Move the state along the edges, or let it stay, under attention [K, B, J].

        next[t, b, j] = Σ over edges (h, k, t) of value · attention[k, b, j] · state[h, b, j]
        """

    def conditioned(self, state: State, log_factors: Tensor) -> State:
        """Multiply each entity's mass by exp(`log_factors` [2R, B, J]) for each operator that it has after hiding."""
        # The padding gives the operator's degree a weight of 0.
        weights = torch.nn.functional.pad(log_factors.permute(1, 2, 0)[:, :, None], (0, 0, 0, 1))  # [B, J, 2, 2R]
        return DenseState(state.dense() * self.feature_sums(weights).dense().exp())
