"""Cost models for planning a run. They estimate seconds on two cores of a current processor.

Plans use these estimates instead of measured times, so that the same data and settings give the same plan.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nsrules.backends.hop_costs import dense_seconds, listed_seconds
from nsrules.graph import Graph
from nsrules.graph.profiles import profiles_of
from nsrules.kernels.chains.walker import MeanWalkSize

# Any method.
CORES = 2
BYTES_PER_FACT = 200  # of memory for the indexes, beyond the data itself
USABLE_SHARE = 0.98  # the fraction of a time budget to plan for; the rest is a margin for ending the run
SECONDS_PER_FINAL_RANKING = 20  # a split that would take longer is measured on a sample
SECONDS_PER_RANKED_FACT = 1e-4  # in addition to its walks
SECONDS_PER_ENTITY_AND_RELATION = 4e-8  # ranking makes a pass over all entities for each relation that is asked
SECONDS_PER_STEP = 0.002  # for the controller and the optimiser

# The CPU kernels.
SECONDS_PER_EDGE = 4e-9  # on one core, forwards and backwards, while the graph fits in the caches
ENTITIES_IN_THE_CACHES = 150_000
MAX_CACHE_SLOWDOWN = 8
CHAINS_PER_REGISTER = 8
EDGES_PER_NEGATIVE_SAMPLE = 3  # the fixed work of scoring a negative sample, in addition to its edges

# The sparse backend. The costs of single hops are in `backends/hop_costs.py`, because the walk itself uses them.
STEP_SLOWDOWN = 2  # a whole step relative to its hops alone: it also computes a loss and allocates memory
SPARSE_CONDITIONS_SLOWDOWN = 2  # conditions list the segments of the last frontier too
SECONDS_PER_GROUP = 3e-8  # per group of entities with the same prior, in the softmax
SPARSE_SPEEDUP = 1.3  # of two cores relative to one: PyTorch's scatter runs on one thread
BYTES_PER_LISTED_EDGE = 100
BYTES_PER_MESSAGE = 12  # per chain and listed edge, including what autograd saves for it
FRONTIER_MARGIN = 2  # a batch may reach this many times as much as the sampled walks
BYTES_PER_ENTITY_IN_THE_LOSS = 24  # per query
GPU_SPEEDUP = 200  # an H200 relative to one core
GPU_SECONDS_PER_HOP = 0.005  # on an H200: a hop's kernel launches and its three synchronisations

# The Triton kernels, per chain and query, forwards and backwards. These are fitted to the times of a prototype of the
# kernels and of the CUDA graph, on an H200.
TRITON_SECONDS_PER_EDGE = 1.8e-12  # in each hop but the first, which reads only the edges of the source
TRITON_SECONDS_PER_ENTITY = 4.3e-12  # likewise
TRITON_SECONDS_PER_SCORE = 4.4e-11  # per entity, for the loss
TRITON_SECONDS_PER_ATTENTION = 1.3e-10  # per operator and hop
SECONDS_PER_REPLAY = 0.0005  # of a CUDA graph, whatever its work

# The miner, whose work is counted in edges.
MINER_WORK_PER_SLICE = 12_000_000  # for each kind of path
MINER_WORK_PER_COUNT = 100_000  # a rule that would take more work is counted on a sample
MINER_WORK_PER_RULE = 30  # to hash a rule and dispatch it
MINER_WORK_PER_SECOND = 3.5e8

# RNNLogic at effort 1. Its work is counted in edges.
RNNLOGIC_SECONDS = 120  # on two cores
RNNLOGIC_WORK_PER_ROUND = 6_000_000_000  # for all relations together; the warm start takes as much
RNNLOGIC_WORK_PER_CELL = 25  # to fit the weights to one rule's paths to one candidate
RNNLOGIC_WORK_PER_ROW = 300  # the remaining cost per candidate
RNNLOGIC_WORK_PER_VOTER = 20_000  # the warm start samples paths for one fact per this much of a round's work
RNNLOGIC_VALIDATION_SHARE = 0.1  # of a round's work
RNNLOGIC_WARM_STEPS = 300  # of the generator
RNNLOGIC_REFIT_STEPS = 80
RNNLOGIC_TIME_MARGIN = 1.3  # a stage may take this many times as long as in the previous round


class WalkShape(NamedTuple):
    """The settings that determine a query's cost. 0 disables the hub cut, negative sampling or conditions."""

    length: int
    rank: int = CHAINS_PER_REGISTER
    widest: int = 0
    rivals: int = 0  # negative samples per query, under the name of the setting
    conditions: int = 0


class Costs(Protocol):
    """The cost model of one backend."""

    @property
    def benefits_from_hub_cut(self) -> bool:
        """Whether a query's cost depends only on the edges that it walks, so that cutting paths at hubs saves time."""

    @property
    def benefits_from_sampling(self) -> bool:
        """Whether the last hop can be walked backwards from negative samples."""

    def seconds_per_query(self, walk: WalkShape) -> float:
        """Estimate the time to train on one query, using both cores."""

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        """Estimate the time of one optimisation step."""

    def seconds_to_rank(self, walk: WalkShape) -> float:
        """Estimate the time to rank both ends of one fact."""

    def frontier_bytes(self, walk: WalkShape) -> float:
        """Estimate the training memory per query, or return infinity if the backend does not store a frontier."""


class MeasuredWalks(Protocol):
    """The part of `WalkSizes` that the cost models use."""

    @property
    def graph(self) -> Graph: ...

    def of(self, length: int, widest: int = 0) -> MeanWalkSize: ...

    def work_with_sampling(self, length: int, negative_samples: int) -> float: ...


@dataclass(frozen=True)
class KernelCosts:
    """Costs of the CPU kernels, which process one query at a time and visit only the edges that it reaches."""

    sizes: MeasuredWalks
    benefits_from_hub_cut = True
    benefits_from_sampling = True

    @property
    def _seconds_per_edge(self) -> float:
        slowdown = len(self.sizes.graph.entities) / ENTITIES_IN_THE_CACHES
        return SECONDS_PER_EDGE * min(max(slowdown, 1), MAX_CACHE_SLOWDOWN)

    def seconds_per_query(self, walk: WalkShape) -> float:
        """Estimate the time for one SIMD register of chains. `seconds_per_step` adds the cost of further ones."""
        if walk.rivals and walk.length > 1:
            edges = self.sizes.work_with_sampling(walk.length, walk.rivals)
        else:
            edges = self.sizes.of(walk.length, walk.widest).work
        return edges * self._seconds_per_edge / CORES

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        registers = math.ceil(walk.rank / CHAINS_PER_REGISTER)
        slowdown = (1 + registers) / 2  # half of a walk's time goes into finding its edges, which all chains share
        return SECONDS_PER_STEP + self.seconds_per_query(walk) * batch_size * slowdown

    def seconds_to_rank(self, walk: WalkShape) -> float:
        edges = self.sizes.of(walk.length, walk.widest).work
        return edges * self._seconds_per_edge + SECONDS_PER_RANKED_FACT

    def frontier_bytes(self, walk: WalkShape) -> float:
        return math.inf


@dataclass(frozen=True)
class SparseCosts:
    """Costs of the sparse backend. A hop lists the edges that it reaches, or uses dense states if that is cheaper."""

    sizes: MeasuredWalks
    on_gpu: bool
    benefits_from_hub_cut = True
    benefits_from_sampling = False

    def _edges_by_hop(self, walk: WalkShape) -> list[float]:
        """Return the mean number of edges that each hop would list, including one *stay* edge per frontier entity."""
        counts = []
        edges_before = 0.0
        entities_before = 1.0
        for length in range(1, walk.length + 1):
            size = self.sizes.of(length, walk.widest)
            counts.append(max(size.edges - edges_before, 0) + entities_before)
            edges_before = size.edges
            entities_before = size.entities
        return counts

    def seconds_per_query(self, walk: WalkShape) -> float:
        graph = self.sizes.graph
        dense = dense_seconds(graph, walk.rank)
        hops = sum(min(listed_seconds(edges, walk.rank), dense) for edges in self._edges_by_hop(walk))
        on_one_core = STEP_SLOWDOWN * hops + SECONDS_PER_GROUP * len(profiles_of(graph).sizes)
        return on_one_core / (GPU_SPEEDUP if self.on_gpu else SPARSE_SPEEDUP)

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        walking = self.seconds_per_query(walk) * batch_size
        if walk.conditions:
            walking *= SPARSE_CONDITIONS_SLOWDOWN
        launching = GPU_SECONDS_PER_HOP * walk.length if self.on_gpu else 0.0
        return SECONDS_PER_STEP + launching + walking

    def seconds_to_rank(self, walk: WalkShape) -> float:
        return _seconds_to_rank_with_tensors(self, walk)

    def frontier_bytes(self, walk: WalkShape) -> float:
        edges = sum(self._edges_by_hop(walk))
        in_the_walk = edges * (BYTES_PER_LISTED_EDGE + BYTES_PER_MESSAGE * walk.rank)
        # A loss with negative samples, or a prior with nearly one group per entity, makes a pass over all entities.
        in_the_loss = BYTES_PER_ENTITY_IN_THE_LOSS * len(self.sizes.graph.entities)
        return FRONTIER_MARGIN * in_the_walk + in_the_loss


@dataclass(frozen=True)
class TritonCosts:
    """Costs of the Triton kernels, which process the whole graph for every chain of every query."""

    graph: Graph
    benefits_from_hub_cut = False
    benefits_from_sampling = False

    def seconds_per_query(self, walk: WalkShape) -> float:
        entities = len(self.graph.entities)
        dense_hop = TRITON_SECONDS_PER_EDGE * (len(self.graph.keys) + entities) + TRITON_SECONDS_PER_ENTITY * entities
        attention = TRITON_SECONDS_PER_ATTENTION * self.graph.operator_count * walk.length
        return walk.rank * ((walk.length - 1) * dense_hop + attention + TRITON_SECONDS_PER_SCORE * entities)

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        return SECONDS_PER_REPLAY + self.seconds_per_query(walk) * batch_size

    def seconds_to_rank(self, walk: WalkShape) -> float:
        return _seconds_to_rank_with_tensors(self, walk)

    def frontier_bytes(self, walk: WalkShape) -> float:
        return math.inf


def _seconds_to_rank_with_tensors(costs: Costs, walk: WalkShape) -> float:
    """A fact is two queries. A forward pass in float64 costs about as much as a training pass in float32."""
    return 2 * costs.seconds_per_query(walk) + SECONDS_PER_RANKED_FACT
