"""The `fused` backend on CUDA: dense states, whose hops run in the Triton kernels and store no per-edge messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.edge_sums import EdgeIds, Factors, SlicedEdges, SourceEdges
from nsrules.backends.slices import PIECE
from nsrules.backends.states import DenseState, State
from nsrules.backends.unsupported import require_no_transforms
from nsrules.backends.walk import HopWalk, MakeArrays
from nsrules.graph import Graph

_ROLES = 3  # of an entity in a query: none, the source, the answer


@dataclass(frozen=True, eq=False)
class _SourceState(DenseState):
    """A state that has mass only at each query's source. Every method of a state but `+` preserves that."""


class TritonWalk(HopWalk):
    """A walk on the Triton kernels. Its step never reads a tensor on the host."""

    def __post_init__(self) -> None:
        require_no_transforms(self.device)
        super().__post_init__()
        self._factors_by_rank: dict[int, Factors] = {}

    @staticmethod
    def numbers_per_hop(graph: Graph) -> int:
        return 6 * len(graph.entities) + 2 * len(graph.keys) // PIECE + _ROLES**2 * graph.operator_count

    def upload_for_graph(self, make: MakeArrays) -> tuple[Tensor, ...]:
        """As `upload`, for arrays that depend on the graph and the paths, and not on the queries."""
        return self.constant((make, self.paths.damping, self.paths.widest, self.dtype), lambda: self.upload(make))

    def start(self, chains: int) -> State:
        return _SourceState(self.at_source.expand(-1, -1, chains))

    def hop(self, state: State, attention: Tensor) -> State:
        mass = state.dense()
        chains = mass.shape[2]
        factors = self._factors(chains)
        if isinstance(state, _SourceState):
            at_source = mass.gather(0, self.ends[None, :, :1].expand(-1, -1, chains))  # [1, B, J]
            values = self.upload_for_graph(TritonWalk._source_edge_values)
            return DenseState(self._source_edges(values, factors, attention * at_source))
        mass, attention = mass.to(self.dtype), attention.to(self.dtype).expand(-1, *mass.shape[1:])
        return DenseState(self._edges(self.upload_for_graph(TritonWalk._edge_values), factors, mass, attention))

    # The edges. *Stay* is an edge of value 1 from each entity to itself.

    def _edge_ids(self) -> EdgeIds:
        graph = self.whole_graph
        entities = np.arange(len(graph.entities))
        return EdgeIds(
            source=np.append(graph.sources, entities),
            operator=np.append(graph.operators, np.full_like(entities, graph.stay)),
            target=np.append(graph.targets, entities),
        )

    @property
    def _edges(self) -> SlicedEdges:
        sizes = len(self.graph.entities), self.graph.operator_count, len(self.graph.entities)
        return self.constant("sliced edges", lambda: SlicedEdges(self._edge_ids(), sizes, self.device))

    @property
    def _source_edges(self) -> SourceEdges:
        sizes = len(self.graph.entities), self.graph.operator_count
        return self.constant("source edges", lambda: SourceEdges(self._edge_ids(), *sizes, self.device))

    @cached_property
    def _values(self) -> np.ndarray:
        """The value of each edge of `_edge_ids`, before hiding. It is 0 if the walked graph lacks the edge."""
        graph = self.graph
        leaving = graph.segment_sizes[graph.edge_segments]
        arriving = graph.segment_sizes[graph.arrival_segments]
        walked = (leaving * arriving) ** -float(self.paths.damping)
        if self.paths.widest:
            # The kernels skip an edge whose value is negative. A query for which hiding narrows the edge's segment to
            # `widest` has a negative factor for it.
            walked[leaving > self.paths.widest] *= -1
        values = np.zeros(len(self.whole_graph.keys))
        values[self.whole_graph.keys.searchsorted(graph.keys)] = walked
        return np.append(values, np.ones(len(graph.entities)))

    def _edge_values(self) -> Sequence[np.ndarray]:
        return self._edges.arranged(self._values)

    def _source_edge_values(self) -> Sequence[np.ndarray]:
        return self._source_edges.arranged(self._values)

    # Hiding and `no_return`.

    def _changes_by_hiding(self) -> Sequence[np.ndarray]:
        """Return, for the segment of each hidden edge, where it changes the tables of `_factor_table`, and to what."""
        fans = self.hidden_fans  # [B, H, 2]
        count = len(self.queries)
        cells_per_role = self.graph.operator_count * count
        queries = np.arange(count)[:, None, None]
        is_source = fans.entities == self.queries.sources[:, None, None]
        roles = np.where(fans.degrees > 0, np.where(is_source, 1, 2), 0)  # padding has the factors 1, at no role
        own_cells = fans.operators * count + queries
        inverse_cells = own_cells[..., ::-1]
        cells = [
            roles * cells_per_role + own_cells,
            roles * cells_per_role + inverse_cells,
            (_ROLES * roles + roles[..., ::-1]) * cells_per_role + own_cells,
        ]

        growth = (np.maximum(fans.degrees, 1) / np.maximum(fans.degrees - 1, 1)) ** float(self.paths.damping)
        becomes_walkable = fans.degrees - 1 == (self.paths.widest or np.inf)
        return np.reshape(cells, (3, -1)), np.reshape([np.where(becomes_walkable, -growth, growth), growth], (2, -1))

    @cached_property
    def _factor_table(self) -> Tensor:
        """[9, K, B] the factor on an edge, by the roles of its source and its target, its operator and the query."""
        (leaving_cells, arriving_cells, hidden_cells), growths = self.upload(TritonWalk._changes_by_hiding)
        leaving, arriving = growths.new_ones(2, _ROLES, self.graph.operator_count, len(self.queries))
        leaving.view(-1).scatter_(0, leaving_cells, growths[0])
        arriving.view(-1).scatter_(0, arriving_cells, growths[1])
        if self.paths.no_return:
            arriving[1, :-1].zero_()
        table = (leaving[:, None] * arriving).flatten(0, 1)
        table.view(-1).index_fill_(0, hidden_cells, 0)
        return table

    def _factors(self, chains: int) -> Factors:
        if chains not in self._factors_by_rank:
            xs, ys = self.ends.T.int()[..., None].expand(-1, -1, chains).contiguous()
            table = self._factor_table[..., None].expand(-1, -1, -1, chains).contiguous()
            self._factors_by_rank[chains] = Factors(xs, ys, table, cuts=bool(self.paths.widest))
        return self._factors_by_rank[chains]

    # The entities' features, as edges from one source whose operator is the feature. PyTorch's sparse product
    # synchronises with the host.

    @property
    def _feature_edges(self) -> SlicedEdges:
        graph = self.whole_graph

        def lay_out() -> SlicedEdges:
            entities = np.tile(graph.segment_sources, 2)
            features = np.append(graph.segment_operators, graph.segment_operators + graph.stay)
            sizes = 1, 2 * graph.stay, len(graph.entities)
            return SlicedEdges(EdgeIds(np.zeros_like(entities), features, entities), sizes, self.device)

        return self.constant("feature edges", lay_out)

    def _feature_values(self) -> Sequence[np.ndarray]:
        degrees = self.graph.degrees(self.whole_graph.segment_sources, self.whole_graph.segment_operators)
        return self._feature_edges.arranged(np.append(degrees > 0, np.log1p(degrees)))

    def _sums_by_group(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each entity is a group of its own."""
        values = self.upload_for_graph(TritonWalk._feature_values)
        sums = self._feature_edges(values, None, torch.ones_like(weights[:1]), weights)
        groups = torch.arange(len(sums), device=self.device)
        return groups, torch.ones_like(groups), sums
