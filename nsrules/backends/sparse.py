"""The `sparse` backend: plain autograd on any device, over the (query, entity) pairs that a batch has reached.

A hop lists the edges that leave those pairs, sends a message along each, and sums the messages at the pairs that they
reach. Once a walk fills the graph, dense states are faster, and the walk switches to them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from nsrules.backends.dense import MatrixWalk
from nsrules.backends.frontier import EdgeLister, Edges
from nsrules.backends.hop_costs import MIN_SECONDS_SAVED, dense_seconds, listed_seconds
from nsrules.backends.states import DenseState, FrontierState, State, scatter_sum
from nsrules.backends.unsupported import is_under_torch_func
from nsrules.errors import InputError
from nsrules.graph import Graph

Hop = Callable[[Edges, Tensor, Tensor], Tensor]

# A larger tensor of messages does not fit in the CPU cache, and allocating its pages takes longer than the sum itself.
_MAX_MESSAGES_PER_BLOCK = 2**20


@dataclass(eq=False)
class SparseWalk(MatrixWalk):
    """A walk over the frontier. With `fact_weights` or `own_hop`, which need single edges, it never turns dense."""

    fact_weights: Tensor | None = None  # [F]
    own_hop: Hop | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fact_weights is not None:
            _check_weights(self.fact_weights, self.graph, self.device)

    @cached_property
    def _lister(self) -> EdgeLister:
        return EdgeLister(self)

    @property
    def _needs_each_edge(self) -> bool:
        return self.fact_weights is not None or self.own_hop is not None

    def start(self, chains: int) -> State:
        if not self._needs_each_edge and self._max_listed_seconds(chains) <= 0:
            return super().start(chains)
        ones = torch.ones(chains, len(self.queries), dtype=self.dtype, device=self.device)
        return FrontierState(ones, self._lister.sources)

    def hop(self, state: State, attention: Tensor) -> State:
        if isinstance(state, DenseState) and self._needs_each_edge:
            state = state.listed()
        if not isinstance(state, FrontierState) or self._fills_the_graph(state):
            return super().hop(state, attention)
        edges = self._weighted(self._lister.edges(self._lister.segments(state.frontier)))
        by_cell = _by_cell(attention)
        if self.own_hop is not None:
            return FrontierState(_call_own_hop(self.own_hop, edges, state.mass, by_cell), edges.reached)
        size = _chains_per_block(len(edges.values))
        blocks = zip(state.mass.split(size), by_cell.split(size), strict=True)
        return FrontierState(torch.cat([_sum_product(edges, *block) for block in blocks]), edges.reached)

    def _weighted(self, edges: Edges) -> Edges:
        if self.fact_weights is None:
            return edges
        weights = self._lister.weights_of(edges, self.fact_weights.to(self.dtype))
        return replace(edges, values=edges.values * weights)

    def conditioned(self, state: State, log_factors: Tensor) -> State:
        if not isinstance(state, FrontierState):
            return super().conditioned(state, log_factors)
        segments = self._lister.segments(state.frontier)
        # *Stay* has the factor 1, which also serves for a segment whose only edge is hidden.
        by_cell = _by_cell(torch.nn.functional.pad(log_factors, (0, 0, 0, 0, 0, 1)))
        cells = segments.cells.where(segments.degrees > 0, by_cell.shape[1] - 1)
        blocks = by_cell.split(_chains_per_block(len(cells)))
        sums = torch.cat(
            [scatter_sum(block.index_select(1, cells), segments.pairs, len(state.frontier)) for block in blocks]
        )
        return replace(state, mass=state.mass * sums.exp())

    def _fills_the_graph(self, state: FrontierState) -> bool:
        """Return whether the next hop is faster with dense states."""
        if self._needs_each_edge:
            return False
        chains = len(state.mass)
        return listed_seconds(self._lister.sizes(state.frontier).edges, chains) > self._max_listed_seconds(chains)

    def _max_listed_seconds(self, chains: int) -> float:
        return len(self.queries) * dense_seconds(self.graph, chains) - MIN_SECONDS_SAVED


def _chains_per_block(messages_per_chain: int) -> int:
    return max(1, _MAX_MESSAGES_PER_BLOCK // max(1, messages_per_chain))


def _sum_product(edges: Edges, mass: Tensor, attention: Tensor) -> Tensor:
    """next[j, t] = Σ over edges (h, k, t) of mass[j, h] · attention[j, k] · value, for each query."""
    segments = edges.segments
    leaving = mass.index_select(1, segments.pairs) * attention.index_select(1, segments.cells)  # [J, S]
    messages = leaving.index_select(1, edges.from_segments) * edges.values  # [J, M]
    return edges.combine(messages)


def _call_own_hop(hop: Hop, edges: Edges, mass: Tensor, attention: Tensor) -> Tensor:
    """Call a user's hop with the mass and the attention per edge, and check the shape of its result."""
    pairs = edges.segments.pairs[edges.from_segments]
    cells = edges.segments.cells[edges.from_segments]
    moved = hop(edges, mass.index_select(1, pairs), attention.index_select(1, cells))
    shape = len(mass), len(edges.reached)
    if not isinstance(moved, Tensor) or moved.shape != shape:
        raise InputError(
            f"A hop must return masses of shape {shape}, for the chains and the pairs that it reaches, "
            f"got {_described(moved)}. End it with edges.combine(messages)."
        )
    return moved.to(mass.dtype)


def _described(value: object) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _by_cell(numbers: Tensor) -> Tensor:
    """Return `numbers` [K, B, J] as [J, K × B], which the `cells` of segments index."""
    return numbers.flatten(0, 1).T.contiguous()


def _check_weights(weights: Tensor, graph: Graph, device: torch.device) -> None:
    if not isinstance(weights, Tensor) or weights.shape != (graph.fact_count,):
        raise InputError(
            f"fact_weights must be a tensor of {graph.fact_count:,} numbers, one for each row of graph.facts, "
            f"got {_described(weights)}."
        )
    if weights.device != device:
        raise InputError(f"fact_weights are on {weights.device}, and the model is on {device}. Move them with .to().")
    # Under `vmap`, a tensor's values cannot be read.
    if not is_under_torch_func() and not (weights.isfinite() & (weights >= 0)).all():
        raise InputError("fact_weights must be finite and 0 or more. Pass learned ones through a sigmoid or exp.")
