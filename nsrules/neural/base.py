"""What the three models share: a controller, a backend, and the way from queries to logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.choice import walk_class
from nsrules.backends.walk import DenseWalk, Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import NONE, Queries
from nsrules.neural.controllers import ControllerChoice, Shape, build_controller

# Less mass than this counts as none: it is not normalised, and its logarithm has no gradient.
TINY = 1e-20


class ChainModel(nn.Module):
    """`model(graph, queries)` gives scores [B, N], and `model.loss(graph, queries)` the losses [B].

    `relations` counts the graph's relations. `asked` lists the query relations to learn: by default every
    relation and every inverse. The graph is an argument, so a model answers over entities that it never saw.
    """

    anchor: Tensor
    uses_memory = False
    # The methods that a saved model does not call, and so cannot follow if they are overridden.
    _fixed_when_saved: tuple[str, ...] = ("forward", "scores", "paths", "rows", "begin")

    def __init__(
        self,
        relations: int,
        length: int,
        rank: int,
        controller: ControllerChoice,
        backend: str,
        asked: Sequence[int] | np.ndarray | None,
        columns: int | None = None,
    ) -> None:
        super().__init__()
        if min(relations, length, rank) < 1:
            raise InputError(f"relations, length and rank must be at least 1, got {relations}, {length} and {rank}.")
        self.asked = np.arange(2 * relations) if asked is None else np.unique(asked)
        self.shape = Shape(len(self.asked), rank, length, columns or 2 * relations + 1, self.uses_memory)
        self.relations, self.backend = relations, backend
        self.controller = build_controller(controller, self.shape)
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # follows .to(): the device and dtype

    def loss(self, graph: Graph, queries: Queries) -> Tensor:
        raise NotImplementedError

    @property
    def paths(self) -> Paths:
        return Paths(self.shape.length)

    def _overrides(self, name: str) -> bool:
        """Tell whether a subclass, or this instance, has put a method of its own in the place of ours."""
        built_in = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("nsrules.neural."))
        return name in vars(self) or getattr(type(self), name, None) is not getattr(built_in, name, None)

    def check_can_be_saved(self) -> None:
        """Refuse a module with an equation of its own, for a saved model holds numbers and no code."""
        overridden = [name for name in self._fixed_when_saved if self._overrides(name)]
        if overridden:
            raise InputError(
                f"This {type(self).__name__} overrides {' and '.join(overridden)}, but a saved model computes the "
                "built-in equation and would give other scores. Keep the module itself: save its state_dict()."
            )

    def begin(self, graph: Graph, queries: Queries) -> Any:
        """A `DenseWalk`, on which the models spell out their equations; or the CPU's `FusedWalk`, which holds them."""
        if len(graph.relations) != self.relations:
            raise InputError(f"The model has {self.relations} relations, the graph {len(graph.relations)}.")
        queries.check(graph)
        device = self.anchor.device
        return walk_class(self.backend, device)(graph, queries, self.paths, self.anchor.dtype, device)

    def rows(self, relations: np.ndarray) -> tuple[Tensor, Tensor]:
        """The controller's rows for the distinct relations [U], and each query's place among them [B]."""
        distinct, places = np.unique(relations, return_inverse=True)
        rows = np.minimum(self.asked.searchsorted(distinct), len(self.asked) - 1)
        if (self.asked[rows] != distinct).any():
            raise InputError(f"The model was not built for query relations {np.setdiff1d(distinct, self.asked)}.")
        both = torch.as_tensor(np.concatenate([rows, places]), device="cpu").to(self.anchor.device, non_blocking=True)
        return both[: len(rows)], both[len(rows) :]

    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The controller's operator logits, and its memory logits if it gives any."""
        output = self.controller(rows)
        operators, memory = output if isinstance(output, tuple) else (output, None)
        shape = self.shape
        _expect(operators, "operator", (len(rows), shape.rank, shape.length, shape.operators))
        if memory is not None:
            _expect(memory, "memory", (len(rows), shape.rank, shape.length + 1, shape.length + 1))
        return operators, memory


def _expect(logits: object, kind: str, shape: tuple[int, ...]) -> None:
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found != shape:
        raise InputError(f"The controller must return {kind} logits of shape {shape}, got {found}.")


def row_blocks(model: ChainModel) -> tuple[Tensor, ...]:
    """The controller's rows, a few at a time: all their logits at once may not fit."""
    shape = model.shape
    size = max(1, 2**22 // (shape.rank * shape.length * shape.operators))
    return torch.arange(shape.queries, device=model.anchor.device).split(size)


def by_step(weights: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """Weights [U, J, T, K] as the hop takes them: T tensors [K, B, J]."""
    return weights.index_select(0, places).permute(2, 3, 0, 1).contiguous().unbind(0)


def normalized(state: Tensor) -> Tensor:
    total = state.sum(0)
    # 1/total, by a route whose gradient does not square the total: in float32 that would overflow.
    return state * (-total.where(total > TINY, 1).log()).exp()


def require_answers(queries: Queries) -> None:
    if (queries.answers == NONE).any():
        raise InputError("A loss needs an answer for every query.")


class MassModel(ChainModel):
    """A model whose score is the mass that reaches an entity, trained by −log of the mass at the answer."""

    normalize: bool

    @staticmethod
    def scores(walk: DenseWalk, a: Tensor, b: Any, places: Tensor, normalize: bool) -> Tensor:
        """[B, N] under the two kinds of `attention`."""
        raise NotImplementedError

    def attention(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Over operators [U, J, T, K], and over memories [U, J, T + 1, T + 1] if the model has them."""
        raise NotImplementedError

    def _run(self, walk: Any, loss: bool) -> Tensor:
        rows, places = self.rows(walk.queries.relations)
        if not isinstance(walk, DenseWalk):
            return walk.mass(*self.attention(rows), places, self.normalize, loss)
        scores = self.scores(walk, *self.attention(rows), places, self.normalize)
        return -scores.gather(1, walk.ends[:, 1:])[:, 0].clamp_min(TINY).log() if loss else scores

    def forward(self, graph: Graph, queries: Queries) -> Tensor:
        return self._run(self.begin(graph, queries), loss=False)

    def loss(self, graph: Graph, queries: Queries) -> Tensor:
        require_answers(queries)
        return self.loss_of(self.begin(graph, queries))

    def loss_of(self, walk: Walk) -> Tensor:
        """Full-batch training can use one walk again and again."""
        return self._run(walk, loss=True)
