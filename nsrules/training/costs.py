"""The cost models that plans are made by. They estimate seconds on two cores of a current processor.

Plans rest on these estimates and not on timings, so that the same data and settings give the same plan.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nsrules.backends.hop_costs import dense_seconds, listed_seconds
from nsrules.graph import Graph
from nsrules.graph.profiles import profiles_of
from nsrules.kernels.chains.walker import Size

# Any method.
CORES = 2
BYTES_PER_FACT = 200  # of memory for the indexes, beyond the data itself
USABLE_SHARE = 0.98  # of a time budget; the rest is a margin for ending the run
SECONDS_PER_FINAL_RANKING = 20  # a split that would take longer is measured on a sample
SECONDS_TO_RANK_A_FACT = 1e-4  # besides its walks
SECONDS_PER_ENTITY_AND_RELATION = 4e-8  # ranking makes a pass over all entities for each relation that is asked
SECONDS_PER_STEP = 0.002  # for the controller and the optimiser

# The CPU kernels.
SECONDS_PER_EDGE = 4e-9  # on one core, forwards and backwards, while the graph fits in the caches
ENTITIES_IN_THE_CACHES = 150_000
MOST_CACHE_SLOWDOWN = 8
CHAINS_PER_REGISTER = 8
CONDITIONS_SLOWDOWN = 1.5
EDGES_PER_NEGATIVE_SAMPLE = 3  # the work of scoring a rival, besides its own edges

# The sparse backend. What its single hops cost is in `backends/hop_costs.py`, for the walk itself goes by that.
STEP_SLOWDOWN = 2  # a whole step against its hops alone: it also has a loss, and is given fresh memory
SPARSE_CONDITIONS_SLOWDOWN = 2  # conditions list the segments of the last frontier too
SECONDS_PER_GROUP = 3e-8  # of entities that share a prior, in the softmax
SPARSE_SPEEDUP = 1.3  # of two cores against one: PyTorch scatters on one thread
BYTES_PER_LISTED_EDGE = 100
BYTES_PER_MESSAGE = 12  # of one chain along one listed edge, with all that autograd keeps for it
FRONTIER_MARGIN = 2  # a batch may reach this many times as much as the sampled walks
GPU_SPEEDUP = 100  # not measured: a card against one core
GPU_SECONDS_PER_HOP = 0.002  # not measured: launching a hop's kernels, and its three waits

# The Triton kernels, whose time goes into moving dense states to and from memory.
PASSES_OVER_A_STATE = 6  # forwards and backwards, over each number that a hop holds
NUMBERS_PER_EDGE = 4  # read or written for each chain, forwards and backwards
BYTES_PER_NUMBER = 4
GPU_BYTES_PER_SECOND = 1e12  # not measured: about a third of an H100's nominal bandwidth

# The miner, whose work is counted in edges.
MINER_WORK_PER_SLICE = 12_000_000  # for each kind of path
MINER_WORK_PER_COUNT = 100_000  # a rule that would take more is counted on a sample
MINER_WORK_PER_RULE = 30  # to hash it and hand it out
MINER_WORK_PER_SECOND = 3.5e8

# RNNLogic at effort 1. Its work is counted in edges.
RNNLOGIC_SECONDS = 120  # on two cores
RNNLOGIC_WORK_PER_ROUND = 6_000_000_000  # for all relations together; the warm start takes as much
RNNLOGIC_WORK_PER_CELL = 25  # to fit the weights to one rule's paths to one candidate
RNNLOGIC_WORK_PER_ROW = 300  # the rest of what a candidate costs
RNNLOGIC_WORK_PER_VOTER = 20_000  # of a round's work, for each fact beside which the warm start samples paths
RNNLOGIC_VALIDATION_SHARE = 0.1  # of a round's work
RNNLOGIC_WARM_STEPS = 300  # of the generator
RNNLOGIC_REFIT_STEPS = 80
RNNLOGIC_TIME_MARGIN = 1.3  # a stage may take this many times as long as it did in the round before


class WalkShape(NamedTuple):
    """The settings that decide what a query costs. A 0 turns the cut, the rivals or the conditions off."""

    length: int
    rank: int = CHAINS_PER_REGISTER
    widest: int = 0
    rivals: int = 0
    conditions: int = 0


class Costs(Protocol):
    """What work costs on one backend."""

    @property
    def gains_from_a_cut(self) -> bool:
        """Whether a query costs only the edges that it walks, so that a cut at hubs can save time."""

    @property
    def gains_from_sampling(self) -> bool:
        """Whether the last hop can be walked backwards from a sample of rivals."""

    def seconds_per_query(self, walk: WalkShape) -> float:
        """Estimate the time to train on one query, with both cores at work."""

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        """Estimate the time of one optimisation step."""

    def seconds_to_rank(self, walk: WalkShape) -> float:
        """Estimate the time to rank both ends of one fact."""

    def frontier_bytes(self, walk: WalkShape) -> float:
        """Estimate the memory of one query in training if the backend holds its frontier, and else give infinity."""


class MeasuredWalks(Protocol):
    """What the costs need of `WalkSizes`."""

    @property
    def graph(self) -> Graph: ...

    def of(self, length: int, widest: int = 0) -> Size: ...

    def work_with_sampling(self, length: int, rivals: int) -> float: ...


@dataclass(frozen=True)
class KernelCosts:
    """The CPU kernels take one query at a time over the edges that it reaches."""

    sizes: MeasuredWalks
    gains_from_a_cut = True
    gains_from_sampling = True

    @property
    def _seconds_per_edge(self) -> float:
        slowdown = len(self.sizes.graph.entities) / ENTITIES_IN_THE_CACHES
        return SECONDS_PER_EDGE * min(max(slowdown, 1), MOST_CACHE_SLOWDOWN)

    def seconds_per_query(self, walk: WalkShape) -> float:
        """Estimate the time for one register of chains. Further ones add little, and count only in a step's time."""
        if walk.rivals and walk.length > 1:
            edges = self.sizes.work_with_sampling(walk.length, walk.rivals)
        else:
            edges = self.sizes.of(walk.length, walk.widest).work
        return edges * self._seconds_per_edge / CORES

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        registers = math.ceil(walk.rank / CHAINS_PER_REGISTER)
        slowdown = (1 + registers) / 2  # half of a walk's time goes into finding its edges, which all chains share
        if walk.conditions:
            slowdown *= CONDITIONS_SLOWDOWN
        return SECONDS_PER_STEP + self.seconds_per_query(walk) * batch_size * slowdown

    def seconds_to_rank(self, walk: WalkShape) -> float:
        edges = self.sizes.of(walk.length, walk.widest).work
        return edges * self._seconds_per_edge + SECONDS_TO_RANK_A_FACT

    def frontier_bytes(self, walk: WalkShape) -> float:
        return math.inf


@dataclass(frozen=True)
class SparseCosts:
    """At each hop the sparse backend lists the edges that a walk reaches, or takes dense states if those cost less."""

    sizes: MeasuredWalks
    on_gpu: bool
    gains_from_a_cut = True
    gains_from_sampling = False

    def _edges_by_hop(self, walk: WalkShape) -> list[float]:
        """Return the mean number of edges that each hop would list. Every entity of the frontier has *stay* too."""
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
        # A loss over rivals, or a prior with a group for nearly every entity, passes over all of them.
        in_the_loss = PASSES_OVER_A_STATE * BYTES_PER_NUMBER * len(self.sizes.graph.entities)
        return FRONTIER_MARGIN * in_the_walk + in_the_loss


@dataclass(frozen=True)
class TritonCosts:
    """The Triton kernels take every chain of every query over the whole graph, whatever the walk reaches."""

    graph: Graph
    numbers_per_hop: int  # that they hold for one chain of one query
    gains_from_a_cut = False
    gains_from_sampling = False

    def seconds_per_query(self, walk: WalkShape) -> float:
        edges = len(self.graph.keys)
        numbers_moved = PASSES_OVER_A_STATE * self.numbers_per_hop + NUMBERS_PER_EDGE * edges
        bytes_moved = BYTES_PER_NUMBER * numbers_moved * walk.rank * walk.length
        return bytes_moved / GPU_BYTES_PER_SECOND

    def seconds_per_step(self, walk: WalkShape, batch_size: int) -> float:
        return SECONDS_PER_STEP + self.seconds_per_query(walk) * batch_size

    def seconds_to_rank(self, walk: WalkShape) -> float:
        return _seconds_to_rank_with_tensors(self, walk)

    def frontier_bytes(self, walk: WalkShape) -> float:
        return math.inf


def _seconds_to_rank_with_tensors(costs: Costs, walk: WalkShape) -> float:
    """A fact is two queries. Going only forwards, but in double precision, costs about as much as training does."""
    return 2 * costs.seconds_per_query(walk) + SECONDS_TO_RANK_A_FACT
