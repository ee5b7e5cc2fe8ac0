"""Walks whose tensors have the same shapes and addresses for every batch, as a CUDA graph requires.

A walk gets all its data from the host through `upload` and `upload_for_graph`, each given a function that makes the
arrays. Here the first call of each allocates buffers, and `StaticInputs.load` refills them for every later batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from nsrules.backends.fused_cuda import TritonWalk
from nsrules.backends.walk import MakeArrays
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import NONE, Queries

Buffers = dict[MakeArrays, tuple[Tensor, ...]]


class StaticInputs:
    """The buffers for batches of up to `batch_size` queries, each of which hides up to `max_hidden` facts.

    A batch may walk any subset of the facts of `graph`. The buffers have the device and the dtype of `like`.
    """

    def __init__(self, graph: Graph, paths: Paths, batch_size: int, max_hidden: int, like: Tensor) -> None:
        self.whole_graph = graph
        self.paths = paths
        self.batch_size = batch_size
        self.max_hidden = max_hidden
        self.like = like
        self.of_batch: Buffers = {}
        self.of_graph: Buffers = {}
        self._loaded_graph = graph

    def load(self, graph: Graph, queries: Queries) -> "StaticWalk":
        """Fill the buffers for this batch, and return its walk. The walks of earlier batches read the same buffers."""
        padded = self._padded(queries.on(graph))
        walk = StaticWalk(graph, padded, self.paths, self.like.dtype, self.like.device, self, len(queries))
        _refill(self.of_batch, walk)
        if graph is not self._loaded_graph:
            _refill(self.of_graph, walk)
            self._loaded_graph = graph
        return walk

    def _padded(self, queries: Queries) -> Queries:
        """Fill the batch by repeating its queries, and pad their hidden facts."""
        full = queries[np.arange(self.batch_size) % len(queries)]
        hidden = np.full((self.batch_size, self.max_hidden), NONE)
        hidden[:, : full.hidden.shape[1]] = full.hidden
        return Queries(full.sources, full.relations, full.answers, hidden)


def _refill(buffers: Buffers, walk: "StaticWalk") -> None:
    for make, tensors in buffers.items():
        for tensor, array in zip(tensors, make(walk), strict=True):
            assert tensor.shape == array.shape, make  # `copy_` would broadcast
            tensor.copy_(torch.as_tensor(array, dtype=tensor.dtype, device="cpu"), non_blocking=True)


@dataclass(eq=False)
class StaticWalk(TritonWalk):
    """A walk that reads the buffers of its `inputs`. Its queries after the first `count` are padding."""

    inputs: StaticInputs
    count: int
    has_fixed_shapes: ClassVar[bool] = True

    @property
    def whole_graph(self) -> Graph:
        return self.inputs.whole_graph

    def upload(self, make: MakeArrays) -> tuple[Tensor, ...]:
        return self._buffers(self.inputs.of_batch, make)

    def upload_for_graph(self, make: MakeArrays) -> tuple[Tensor, ...]:
        return self._buffers(self.inputs.of_graph, make)

    def _buffers(self, buffers: Buffers, make: MakeArrays) -> tuple[Tensor, ...]:
        if make not in buffers:
            buffers[make] = tuple(tensor.clone() for tensor in super().upload(make))
        return buffers[make]

    def is_real(self) -> Tensor:
        """Return [B] 1 for a query of the batch, and 0 for padding."""
        (is_real,) = self.upload(StaticWalk._is_real)
        return is_real

    def _is_real(self) -> Sequence[np.ndarray]:
        return [np.where(np.arange(len(self.queries)) < self.count, 1.0, 0.0)]

    def other_answers(self, known: Graph, answers: Tensor) -> Tensor:
        """Each query reads as many edges as the graph's largest segment has. `known` must be the walked graph."""
        assert known is self.graph
        first, last = self.upload(StaticWalk._spans_of_answers)
        (targets,) = self.upload_for_graph(StaticWalk._targets)
        edges = first[:, None] + torch.arange(self.whole_graph.segment_sizes.max(initial=0), device=self.device)
        entities = targets[edges.clamp_max(len(targets) - 1)].where(edges < last[:, None], answers[:, None])
        is_known = answers.new_zeros(len(answers), len(known.entities), dtype=torch.bool)
        return is_known.scatter_(1, entities, True).scatter_(1, answers[:, None], False)

    def _spans_of_answers(self) -> Sequence[np.ndarray]:
        return self.graph.segment_spans(self.queries.sources, self.queries.relations)

    def _targets(self) -> Sequence[np.ndarray]:
        return [np.pad(self.graph.targets, (0, len(self.whole_graph.keys) - len(self.graph.keys)))]
