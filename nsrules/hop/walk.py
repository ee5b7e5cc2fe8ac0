"""What a model may ask of a backend. A backend owns its state's layout and knows no model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.graph import Graph
from nsrules.queries import Queries


class State(NamedTuple):
    """The mass of each (query, entity, chain) after `step` hops."""

    step: int
    mass: Tensor


class Prior(NamedTuple):
    """What an entity scores with no path to it."""

    weights: Tensor  # [U, 4R] of the features in `Profiles`
    rows: Tensor  # [B] each query's row of the weights
    ends: Tensor  # [B, 2] added for the query's source and for its answer


@dataclass(eq=False)
class Walk(ABC):
    """One batch's walk of `length` hops, in which no query sees its hidden facts."""

    graph: Graph
    queries: Queries
    length: int
    dtype: torch.dtype
    device: torch.device
    damping: float = 0.0
    no_return: bool = False
    # [B, V − 2] operators. If given, attention has a column for each, one for all other operators, and *stay*.
    vocabulary: np.ndarray | None = None

    def tensor(self, array: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(array, dtype=dtype or self.dtype, device=self.device)

    def index(self, array: Any) -> Tensor:
        return self.tensor(array, torch.int64)

    @abstractmethod
    def start(self, chains: int) -> State:
        """Mass 1 on each query's source."""

    @abstractmethod
    def hop(self, state: State, attention: Tensor) -> State:
        """next[b, t, j] = Σ over edges (h, k, t) of value · attention[b, k, j] · state[b, h, j]."""

    @abstractmethod
    def blend(self, states: Sequence[State], weights: Tensor) -> State:
        """Σ_i weights[b, j, i] · states[i], the states in order of step."""

    @abstractmethod
    def total(self, state: State) -> Tensor:
        """[B, J] mass summed over entities."""

    @abstractmethod
    def scale(self, state: State, factors: Tensor) -> State:
        """Mass times factors [B, J]."""

    def sum_chains(self, state: State) -> State:
        """A read-out: a last state of one chain."""
        return State(state.step, state.mass.sum(-1, keepdim=True))

    @abstractmethod
    def saturate(self, state: State, gain: Tensor, weight: Tensor) -> State:
        """A read-out: Σ_j weight[b, j] · log(1 + gain[b, j] · mass)."""

    @abstractmethod
    def scores(self, read_out: State, prior: Prior | None = None) -> Tensor:
        """[B, N]."""

    @abstractmethod
    def at_answers(self, read_out: State) -> Tensor:
        """[B]."""

    @abstractmethod
    def cross_entropy(self, read_out: State, prior: Prior) -> Tensor:
        """[B] −log softmax(scores)[answer], leaving out the other answers that the graph holds."""
