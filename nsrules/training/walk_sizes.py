"""How large the walks of training queries are, measured on a fixed sample so that plans repeat."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.negative_samples import draw_negative_samples
from nsrules.graph.paths import Paths
from nsrules.graph.queries import Queries
from nsrules.kernels.chains.walker import Size, Walker
from nsrules.training.costs import EDGES_PER_NEGATIVE_SAMPLE
from nsrules.training.training_data import TrainingData

_SAMPLED_QUERIES = 512
_SAMPLED_FOR_RIVALS = 64
_WORTHWHILE_REACH = 0.02  # the share of answers that one more hop must bring within reach
_FLOODED = 0.25  # the share of all entities beyond which a walk floods the graph


class WalkSizes:
    """Measures each kind of walk once. Everywhere here, a `widest` of 0 means no cut at hubs."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        self._measured: dict[Paths, Size] = {}

    @property
    def graph(self) -> Graph:
        """The graph that is walked."""
        return self._data.graph

    @cached_property
    def _sample(self) -> Queries:
        data = self._data
        rows = np.random.default_rng(0).integers(len(data.queries), size=_SAMPLED_QUERIES)
        return data.queries[rows].hiding(self.graph, data.hiding.mirrors, data.hiding.every_link)

    def of(self, length: int, widest: int = 0) -> Size:
        """Return the mean size of a training query's walk of `length` hops."""
        paths = Paths(length, widest=widest or None)
        if paths not in self._measured:
            self._measured[paths] = Walker(self.graph, self._sample, paths).size()
        return self._measured[paths]

    def work_with_sampling(self, length: int, rivals: int) -> float:
        """Return the mean work, in edges, of a walk whose last hop is walked backwards from so many `rivals`."""
        drawn = draw_negative_samples(self.graph, self._sample[:_SAMPLED_FOR_RIVALS], rivals)
        degrees = np.diff(self.graph.starts)[drawn.entities]  # [B, rivals]
        last_hop = np.where(drawn.counts > 0, degrees + EDGES_PER_NEGATIVE_SAMPLE, 0)
        return self.of(length - 1).work + last_hop.sum(axis=1).mean()

    def useful_length(self, longest: int, is_affordable: Callable[[int], bool], widest: int = 0) -> int:
        """Choose a length from 2 to `longest`, where `is_affordable` says whether a length can be paid for.

        It is 3 if that is affordable, and grows while a hop brings answers within reach without flooding the graph.
        """
        length = 2
        while length < longest and is_affordable(length + 1):
            if length >= 3 and not self._one_more_hop_helps(length, widest):
                break
            length += 1
        return length

    def _one_more_hop_helps(self, length: int, widest: int) -> bool:
        near = self.of(length, widest)
        far = self.of(length + 1, widest)
        reaches_more = far.reaches_answer - near.reaches_answer >= _WORTHWHILE_REACH
        floods = far.entities > _FLOODED * len(self.graph.entities)
        return reaches_more and not floods
