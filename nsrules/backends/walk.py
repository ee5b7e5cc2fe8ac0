"""What a model may ask of a backend."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nsrules.backends.matrices import ConstantMatrix, sparse_matrix
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import hidden_features, profiles_of, term_groups
from nsrules.graph.queries import Queries


@dataclass(eq=False)
class Walk:
    """One batch's walk, in which no query sees its hidden facts. The graph's arrays travel to a device only once."""

    graph: Graph
    queries: Queries
    paths: Paths
    dtype: torch.dtype
    device: torch.device

    def __post_init__(self) -> None:
        self.queries = self.queries.on(self.graph)

    def without_relations(self) -> Queries:
        """Return the queries with relation 0 throughout. Hops never read it, and so serve relations without facts."""
        return replace(self.queries, relations=np.zeros_like(self.queries.relations))

    def tensor(self, array: ArrayLike, dtype: torch.dtype | None = None) -> Tensor:
        """Put an array on the walk's device, by default in the walk's precision."""
        return torch.as_tensor(array, dtype=dtype or self.dtype, device="cpu").to(self.device, non_blocking=True)

    def index(self, array: ArrayLike) -> Tensor:
        """Put an array of ids on the walk's device."""
        return self.tensor(array, torch.int64)

    @cached_property
    def ends(self) -> Tensor:
        """[B, 2] source and answer. A query without an answer hides nothing, so any entity will do."""
        return self.index(np.stack([self.queries.sources, self.queries.answers.clip(min=0)], axis=1))

    def other_answers(self, known: Graph, answers: Tensor) -> Tensor:
        """Return [B, N] whether `known` holds the entity as an answer besides the query's own, `answers` [B]."""
        # A last key above all others keeps the search within the array.
        keys = known.derived(("keys", self.device), lambda: self.index(np.append(known.keys, np.iinfo(np.int64).max)))
        entities = torch.arange(len(known.entities), device=self.device)
        least_keys = self.index(known.key(self.queries.sources, self.queries.relations, 0))
        wanted = least_keys[:, None] + entities
        is_known = keys[torch.searchsorted(keys, wanted)] == wanted
        return is_known & (entities != answers[:, None])

    def _upload_features(self) -> tuple[Tensor, ConstantMatrix]:
        """Return each entity's group [N], and the groups' features [G, 4R]."""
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
        return self.index(profiles.groups.astype(np.int64)), features

    @cached_property
    def _hidden_features(self) -> tuple[Tensor, Tensor]:
        features, changes = hidden_features(self.graph, self.queries)
        return self.index(features), self.tensor(changes)

    def feature_sums(self, weights: Tensor) -> Tensor:
        """Return [N, B, J] Σ weights[b, j] · features. Weights [B, J, 2, 2R] are for having an operator and its degree.

        These are the degrees after hiding, or the answer's degree would give it away.
        """
        count, chains = weights.shape[:2]
        weights = weights.flatten(2)  # [B, J, 4R]
        groups, features = self.graph.derived(("features", self.device, self.dtype), self._upload_features)
        by_group = features.times(weights.flatten(0, 1).T)  # [G, B × J]
        sums = by_group.index_select(0, groups).view(len(groups), count, chains)

        changed, changes = self._hidden_features  # [B, 2H, 2]
        their_weights = weights.take_along_dim(changed.flatten(1)[:, None], dim=2).unflatten(2, changed.shape[1:])
        corrections = (their_weights * changes[:, None]).sum(2)  # [B, J, 2] at the source and at the answer
        ends = self.ends.T[..., None].expand(-1, -1, chains)  # [2, B, J]
        return sums.scatter_add(0, ends, corrections.permute(2, 0, 1))


class DenseWalk(Walk, ABC):
    """A backend that performs single hops on states [N, B, J], and knows no model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.without_relations().check(self.graph)

    @staticmethod
    @abstractmethod
    def numbers_a_hop(graph: Graph) -> int:
        """Estimate how many numbers one chain of one query holds for each hop, gradients included."""

    @cached_property
    def at_source(self) -> Tensor:
        """[N, B, 1] one-hot."""
        entities = torch.arange(len(self.graph.entities), device=self.device)
        is_source = entities[:, None] == self.ends[:, 0]
        return is_source[..., None].to(self.dtype)

    @abstractmethod
    def along_edges(self, state: Tensor, attention: Tensor) -> Tensor:
        """next[t, b, j] = Σ over edges (h, k, t) of value · attention[k, b, j] · state[h, b, j]."""

    def hop(self, state: Tensor, attention: Tensor) -> Tensor:
        """Move the state [N, B, J] along the edges, or let it stay, under attention [K, B, J]."""
        moved = self.along_edges(state, attention[:-1])
        if self.paths.no_return:
            moved = moved * (1 - self.at_source)
        return moved + state * attention[-1]


def needs_sparse(what: str) -> InputError:
    """Make the error for something that only plain autograd can give."""
    return InputError(f'The fused backend cannot give {what}. Build the model with backend="sparse".')


class KernelFunction(torch.autograd.Function):
    """A kernel under autograd. It has no forward mode, and says which backend has."""

    @staticmethod
    def jvp(ctx: object, *tangents: Tensor | None) -> Tensor:
        raise needs_sparse("forward-mode derivatives")


def refuse_torch_func() -> None:
    """Stop a walk under `torch.func`, whose tensors have no storage that a kernel could read."""
    if torch._C._are_functorch_transforms_active():
        raise needs_sparse("the transforms of torch.func")
