"""What the three models share: a controller, a backend, and the way from queries to logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.choice import AnyWalk, walk_class
from nsrules.backends.frontier import Edges
from nsrules.backends.refusals import needs_sparse
from nsrules.backends.sparse import SparseWalk
from nsrules.backends.states import State
from nsrules.backends.walk import HopWalk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import NONE, Queries
from nsrules.neural.controllers import ControllerChoice, Shape, build_controller, call_controller

# Less mass than this counts as none: it is not normalised, and its logarithm has no gradient.
TINY = 1e-20
_LOGITS_AT_ONCE = 2**22


class ChainModel(nn.Module):
    """`model(graph, queries)` gives scores [B, N], and `model.loss(graph, queries)` the losses [B].

    `relations` counts the graph's relations. `asked` lists the query relations to learn: by default every
    relation and every inverse. The graph is an argument, so a model answers over entities that it never saw.

    A subclass may override `hop`, or the whole equation in `scores`. The CPU kernels hold only the built-in ones, so
    it then runs on the sparse backend. If `forward` is overridden, `loss` judges what that returns.

    Both calls take `fact_weights` [F], one for each row of `graph.facts`. A path's mass is then multiplied by the
    weights of its facts, which may require gradients. Degrees go on counting facts, whatever those weigh.
    """

    anchor: Tensor
    uses_memory = False
    was_given_fact_weights = False  # in any call so far; a saved model cannot hold them
    # The methods that a saved model does not call, and so cannot follow if they are overridden.
    _fixed_when_saved: tuple[str, ...] = ("forward", "scores", "mass", "hop", "paths", "rows", "begin")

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
        self.relations = relations
        self.backend = backend
        self.asked = np.arange(2 * relations) if asked is None else np.unique(asked)
        if not len(self.asked) or self.asked.min() < 0:
            raise InputError(f"asked must list one or more query relations, each 0 or more, got {self.asked}.")
        self.shape = Shape(len(self.asked), rank, length, columns or 2 * relations + 1, self.uses_memory)
        self.controller = build_controller(controller, self.shape)
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # follows .to(): the device and dtype

    def loss(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> Tensor:
        """Return one loss for each of the `queries`, which all need an answer, from walks on `graph`."""
        raise NotImplementedError

    @property
    def paths(self) -> Paths:
        return Paths(self.shape.length)

    def hop(self, edges: Edges, mass: Tensor, attention: Tensor) -> Tensor:
        """Return the next masses [J, P], from the `mass` at each edge's source and its `attention`, both [J, M].

        The `edges` lack those that a query hides, so a hop that overrides this one cannot see them either.
        """
        return edges.combine(mass * attention * edges.values)

    def begin(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> AnyWalk:
        """Start the walk of `queries` on `graph`, on this model's backend and device."""
        if len(graph.relations) != self.relations:
            raise InputError(f"The model has {self.relations} relations, the graph {len(graph.relations)}.")
        device = self.anchor.device
        walk_type = self._walk_class()
        beyond_kernels = self._beyond_kernels(walk_type, fact_weights)
        if beyond_kernels is None:
            return walk_type(graph, queries, self.paths, self.anchor.dtype, device)
        if self.backend == "fused":
            raise needs_sparse(beyond_kernels)
        own_hop = self.hop if self._overrides("hop") else None
        walk = SparseWalk(graph, queries, self.paths, self.anchor.dtype, device, fact_weights, own_hop)
        if fact_weights is not None:
            self.was_given_fact_weights = True
        return walk

    def _walk_class(self) -> type[AnyWalk]:
        """Return the class that implements this model's backend on its device."""
        return walk_class(self.backend, self.anchor.device)

    def _beyond_kernels(self, walk_type: type, fact_weights: Tensor | None) -> str | None:
        """Name what this walk needs that the kernels lack, if there is anything. Triton's take any equation."""
        if fact_weights is not None:
            return "weights to facts"
        fixed = ["hop"] if issubclass(walk_type, HopWalk) else ["hop", "mass", "scores"]
        for name in fixed:
            if self._overrides(name):
                return f"the equation that this {type(self).__name__} has in `{name}`"
        return None

    def _forward_again(self, walk: AnyWalk) -> Tensor:
        """Return what an overridden `forward` makes of the walk's arguments. It need not know of weighted facts."""
        if isinstance(walk, SparseWalk) and walk.fact_weights is not None:
            return self.forward(walk.graph, walk.queries, walk.fact_weights)
        return self.forward(walk.graph, walk.queries)

    def rows(self, relations: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the controller's rows [U] for the distinct `relations`, and each query's place among them [B]."""
        by_query = np.minimum(self.asked.searchsorted(relations), len(self.asked) - 1)
        if (self.asked[by_query] != relations).any():
            raise InputError(f"The model was not built for query relations {np.setdiff1d(relations, self.asked)}.")
        (rows,) = np.bincount(by_query).nonzero()
        places = rows.searchsorted(by_query)
        # One copy to the device costs half as much as two.
        both = torch.as_tensor(np.concatenate([rows, places]), device="cpu").to(self.anchor.device, non_blocking=True)
        return both[: len(rows)], both[len(rows) :]

    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the controller's operator logits for these `rows`, and its memory logits if it gives any."""
        operators, memory = call_controller(self.controller, self.shape, rows)
        # Under autocast the controller computes in half precision, which is too coarse for the sums of a walk.
        dtype = self.anchor.dtype
        return operators.to(dtype), None if memory is None else memory.to(dtype)

    def _overrides(self, name: str) -> bool:
        """Tell whether a subclass, or this instance, has put a method of its own in the place of ours."""
        if name in vars(self):
            return True
        owner = next((kind for kind in type(self).__mro__ if name in vars(kind)), ChainModel)
        return not owner.__module__.startswith("nsrules.neural.")

    def check_can_be_saved(self) -> None:
        """Refuse a module with an equation of its own, for a saved model holds numbers and no code."""
        overridden = [name for name in self._fixed_when_saved if self._overrides(name)]
        if overridden:
            raise InputError(
                f"This {type(self).__name__} overrides {' and '.join(overridden)}, but a saved model computes the "
                "built-in equation and would give other scores. Keep the module itself: save its state_dict()."
            )

    def _meanings(self) -> dict[str, np.ndarray]:
        """Return what the weights' rows and columns stand for, under the names that a state dict gives them."""
        return {"asked_relations": self.asked}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, ids in self._meanings().items():
            # As floats, so that code which takes every entry for a weight, such as averaging, goes on working.
            destination[prefix + name] = torch.tensor(ids, dtype=torch.float64, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any, **options: Any) -> None:
        """Refuse weights that stand for other relations, before any is copied. A dict of weights alone is trusted."""
        for name, ids in self._meanings().items():
            if prefix + name not in state_dict:
                continue
            saved = state_dict.pop(prefix + name).round().long().cpu().numpy()
            if not np.array_equal(saved, ids):
                raise InputError(
                    f"The state dict is of a model with {name} {_abridged(saved)}, and this one has {_abridged(ids)}. "
                    "Build the model with the arguments that the saved one had."
                )
        super()._load_from_state_dict(state_dict, prefix, *more, **options)


def _abridged(ids: np.ndarray) -> str:
    return np.array2string(ids.ravel(), threshold=12, separator=", ")


def row_blocks(model: ChainModel) -> tuple[Tensor, ...]:
    """Return the controller's rows, a few at a time: all their logits at once may not fit."""
    shape = model.shape
    size = max(1, _LOGITS_AT_ONCE // (shape.rank * shape.length * shape.operators))
    return torch.arange(shape.queries, device=model.anchor.device).split(size)


def by_step(weights: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """Return weights [U, J, T, K] as the hop takes them: T tensors [K, B, J]."""
    return weights.index_select(0, places).permute(2, 3, 0, 1).contiguous().unbind(0)


def normalized(state: State) -> State:
    """Divide each chain's state by its sum, unless it has no mass."""
    total = state.totals()
    total = total.where(total > TINY, 1)
    # 1/total, by a route whose gradient does not square the total: in float32 that would overflow.
    return state.times((-total.log()).exp())


def require_answers(queries: Queries) -> None:
    if (queries.answers == NONE).any():
        raise InputError("A loss needs an answer for every query.")


class MassModel(ChainModel):
    """A model whose score is the mass that reaches an entity, trained by −log of the mass at the answer."""

    normalize: bool

    @staticmethod
    def mass(walk: HopWalk, a: Tensor, b: Any, places: Tensor, normalize: bool) -> State:
        """Compute the model's equation: the state in which the chains end.

        `a` and `b` are what `attention` returns, and `places` [B] gives each query's row in them.
        """
        raise NotImplementedError

    @classmethod
    def scores(cls, walk: HopWalk, a: Tensor, b: Any, places: Tensor, normalize: bool) -> Tensor:
        """Return the scores [B, N], which are the sum of the chains' `mass`."""
        return cls.mass(walk, a, b, places, normalize).scores()

    def attention(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return attention over operators [U, J, T, K], and over memories [U, J, T + 1, T + 1] if there are any."""
        raise NotImplementedError

    def forward(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> Tensor:
        """Return the scores [B, N] of all entities for each of the `queries`, from walks on `graph`."""
        return self._scores_of(self.begin(graph, queries, fact_weights))

    def _scores_of(self, walk: AnyWalk) -> Tensor:
        rows, places = self.rows(walk.queries.relations)
        a, b = self.attention(rows)
        if isinstance(walk, HopWalk):
            return self.scores(walk, a, b, places, self.normalize)
        return walk.mass_scores(a, b, places, self.normalize)

    def loss(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> Tensor:
        require_answers(queries)
        return self.loss_of(self.begin(graph, queries, fact_weights))

    def loss_of(self, walk: AnyWalk) -> Tensor:
        """Return the losses [B] of a `walk` from `begin`. Full-batch training can use one walk again and again."""
        if self._overrides("forward"):
            return _surprise(self._forward_again(walk).gather(1, walk.ends[:, 1:])[:, 0])
        if self._overrides("scores"):
            return _surprise(self._scores_of(walk).gather(1, walk.ends[:, 1:])[:, 0])
        rows, places = self.rows(walk.queries.relations)
        a, b = self.attention(rows)
        if isinstance(walk, HopWalk):
            return _surprise(self.mass(walk, a, b, places, self.normalize).scores_at(walk.ends[:, 1]))
        return walk.mass_losses(a, b, places, self.normalize)


def _surprise(at_answers: Tensor) -> Tensor:
    return -at_answers.clamp_min(TINY).log()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run the block in evaluation mode and without gradients. Then give each layer the mode that it had."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training
