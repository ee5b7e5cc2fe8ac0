"""The state between two hops: the mass of each chain of each query at each entity.

A state is stored either for the (query, entity) pairs that a batch has reached, or densely for all pairs. A model that
uses only the methods of `State` works with both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nsrules.backends.unsupported import is_under_torch_func
from nsrules.errors import InputError


@dataclass(frozen=True, eq=False)
class Frontier:
    """The P (query, entity) pairs that a batch has reached. Each hop's frontier contains the previous one."""

    keys: Tensor  # [P] entity × B + query, ascending
    query_count: int
    entity_count: int

    @classmethod
    def of(cls, queries: Tensor, entities: Tensor, query_count: int, entity_count: int) -> tuple[Self, Tensor]:
        """Return the frontier of these pairs, which may repeat, and the index of each pair in it."""
        keys = queries.add(entities, alpha=query_count)
        if query_count * entity_count < 2**31:
            keys = keys.int()  # int32 sorts in two thirds of the time
        distinct, places = torch.unique(keys, return_inverse=True)
        return cls(distinct.long(), query_count, entity_count), places

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def queries(self) -> Tensor:
        """[P] each pair's query."""
        return self.keys - self.entities * self.query_count

    @cached_property
    def entities(self) -> Tensor:
        """[P] each pair's entity."""
        return self.keys.div(self.query_count, rounding_mode="trunc")

    def find(self, queries: Tensor, entities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the index of each (query, entity) pair in the frontier, and whether the pair is present."""
        wanted = entities * self.query_count + queries
        positions = torch.searchsorted(self.keys, wanted).clamp_max(len(self) - 1)
        return positions, self.keys[positions] == wanted


@dataclass(frozen=True, eq=False)
class State(ABC):
    """The masses of J chains of B queries over N entities."""

    mass: Tensor

    def apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply a function elementwise. It must map 0 to 0, because unreached pairs may not be stored."""
        # Under `vmap`, a tensor's values cannot be read.
        if not is_under_torch_func() and function(self.mass.new_zeros(1, 1)).any():
            raise InputError(
                "The function of state.apply must turn 0 into 0, for a state may hold only the entities that a walk "
                "has reached. Apply any other function to state.dense()."
            )
        return replace(self, mass=function(self.mass))

    def log1p(self) -> Self:
        """Map each mass m to log(1 + m). Unlike `apply`, this needs no check, and so no device synchronisation."""
        return replace(self, mass=self.mass.log1p())

    @abstractmethod
    def times(self, factors: Tensor) -> Self:
        """Multiply each chain of each query by its entry of `factors` [B, J]."""

    @abstractmethod
    def totals(self) -> Tensor:
        """Return [B, J] each chain's sum over the entities."""

    @abstractmethod
    def scores(self) -> Tensor:
        """Return [B, N] each entity's sum over the chains."""

    @abstractmethod
    def scores_at(self, entities: Tensor) -> Tensor:
        """Return [B] the sum over the chains, at one given entity per query."""

    @abstractmethod
    def dense(self) -> Tensor:
        """Return [N, B, J] every mass."""

    def __add__(self, other: "State") -> "State":
        return DenseState(self.dense() + other.dense())


@dataclass(frozen=True, eq=False)
class FrontierState(State):
    """`mass` is [J, P]. With the pairs innermost, PyTorch's gathers and scatters run up to three times as fast."""

    frontier: Frontier

    def times(self, factors: Tensor) -> Self:
        return replace(self, mass=self.mass * factors.T.index_select(1, self.frontier.queries))

    def totals(self) -> Tensor:
        return scatter_sum(self.mass, self.frontier.queries, self.frontier.query_count).T

    def scores(self) -> Tensor:
        frontier = self.frontier
        zeros = self.mass.new_zeros(frontier.query_count, frontier.entity_count)
        return zeros.index_put_((frontier.queries, frontier.entities), self.mass.sum(0))

    def scores_at(self, entities: Tensor) -> Tensor:
        positions, is_reached = self.frontier.find(torch.arange(len(entities), device=entities.device), entities)
        return self.mass.index_select(1, positions).sum(0).where(is_reached, 0)

    def dense(self) -> Tensor:
        frontier = self.frontier
        zeros = self.mass.new_zeros(frontier.entity_count, frontier.query_count, len(self.mass))
        return zeros.index_put_((frontier.entities, frontier.queries), self.mass.T)

    def __add__(self, other: State) -> State:
        if not isinstance(other, FrontierState):
            return super().__add__(other)
        earlier, later = sorted([self, other], key=lambda state: len(state.frontier))
        positions = torch.searchsorted(later.frontier.keys, earlier.frontier.keys)
        return replace(later, mass=later.mass.index_add(1, positions, earlier.mass))


@dataclass(frozen=True, eq=False)
class DenseState(State):
    """`mass` is [N, B, J]."""

    def times(self, factors: Tensor) -> Self:
        return replace(self, mass=self.mass * factors)

    def totals(self) -> Tensor:
        return self.mass.sum(0)

    def scores(self) -> Tensor:
        return self.mass.sum(-1).T

    def scores_at(self, entities: Tensor) -> Tensor:
        return self.mass.take_along_dim(entities[None, :, None], dim=0).sum((0, 2))

    def dense(self) -> Tensor:
        return self.mass

    def listed(self) -> FrontierState:
        """Return the same masses on the frontier of all pairs."""
        entity_count, query_count, _ = self.mass.shape
        keys = torch.arange(entity_count * query_count, device=self.mass.device)
        return FrontierState(self.mass.flatten(0, 1).T, Frontier(keys, query_count, entity_count))


def scatter_sum(amounts: Tensor, places: Tensor, count: int) -> Tensor:
    """Return [..., count] the sums of `amounts` [..., M], grouped by their indices `places` [M]."""
    sums = amounts.new_zeros(*amounts.shape[:-1], count)
    return sums.index_add_(sums.dim() - 1, places, amounts)
