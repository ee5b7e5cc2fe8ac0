"""The sizes of training queries' walks, measured on a fixed sample so that plans are reproducible."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.negative_samples import draw_negative_samples
from nsrules.graph.paths import Paths
from nsrules.graph.queries import Queries
from nsrules.kernels.chains.walker import MeanWalkSize, Walker
from nsrules.training.costs import EDGES_PER_NEGATIVE_SAMPLE
from nsrules.training.training_data import TrainingData

_SAMPLED_QUERIES = 512
_QUERIES_FOR_SAMPLING_COST = 64
_MIN_EXTRA_REACH = 0.02  # the fraction of answers that one more hop must make reachable
_MAX_REACHED_SHARE = 0.25  # a walk that reaches more than this fraction of all entities gains too little for its cost


class WalkSizes:
    """Measures each kind of walk once. In all methods, a `widest` of 0 means that paths are not cut at hubs."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        self._measured: dict[Paths, MeanWalkSize] = {}

    @property
    def graph(self) -> Graph:
        """The graph that is walked."""
        return self._data.graph

    @cached_property
    def _sample(self) -> Queries:
        data = self._data
        rows = np.random.default_rng(0).integers(len(data.queries), size=_SAMPLED_QUERIES)
        return data.queries[rows].hiding(self.graph, data.hiding.mirrors, data.hiding.every_link)

    def of(self, length: int, widest: int = 0) -> MeanWalkSize:
        """Return the mean size of a training query's walk of `length` hops."""
        paths = Paths(length, widest=widest or None)
        if paths not in self._measured:
            self._measured[paths] = Walker(self.graph, self._sample, paths).size()
        return self._measured[paths]

    def work_with_sampling(self, length: int, negative_samples: int) -> float:
        """Return the mean work, in edges, of a walk whose last hop goes backwards from its negative samples."""
        drawn = draw_negative_samples(self.graph, self._sample[:_QUERIES_FOR_SAMPLING_COST], negative_samples)
        degrees = np.diff(self.graph.starts)[drawn.entities]  # [B, negative_samples]
        last_hop = np.where(drawn.counts > 0, degrees + EDGES_PER_NEGATIVE_SAMPLE, 0)
        return self.of(length - 1).work + last_hop.sum(axis=1).mean()

    def useful_length(
        self, max_length: int, is_affordable: Callable[[int], bool], widest: int = 0, may_reach_all: bool = False
    ) -> int:
        """Choose a path length from 2 to `max_length`. `is_affordable` tells whether a length fits the budget.

        The length is 3 if that is affordable. It then grows while one more hop reaches more answers, but not too many
        entities, unless the walk `may_reach_all`.
        """
        max_entities = len(self.graph.entities) * (1 if may_reach_all else _MAX_REACHED_SHARE)
        length = 2
        while length < max_length and is_affordable(length + 1):
            if length >= 3 and not self._one_more_hop_helps(length, widest, max_entities):
                break
            length += 1
        return length

    def _one_more_hop_helps(self, length: int, widest: int, max_entities: float) -> bool:
        near = self.of(length, widest)
        far = self.of(length + 1, widest)
        return far.reaches_answer - near.reaches_answer >= _MIN_EXTRA_REACH and far.entities <= max_entities
