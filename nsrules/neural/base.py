"""What DRUM, Neural-LP and signed DRUM share: a controller, a backend, and the mapping from queries to logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.backends.choice import AnyWalk, walk_class
from nsrules.backends.frontier import Edges
from nsrules.backends.sparse import SparseWalk
from nsrules.backends.states import State
from nsrules.backends.unsupported import needs_sparse
from nsrules.backends.walk import HopWalk, Walk
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.queries import NONE, Queries
from nsrules.neural.controllers import ControllerChoice, Shape, build_controller, call_controller

# A smaller mass is treated as zero: it is not normalised, and its logarithm has no gradient.
TINY = 1e-20
_MAX_LOGITS_PER_BLOCK = 2**22


class ChainModel(nn.Module):
    """`model(graph, queries)` gives scores [B, N], and `model.loss(graph, queries)` the losses [B].

    `relations` is the number of relations in the graph. `asked` lists the query relations to learn: by default every
    relation and every inverse. The graph is an argument, so a model can score entities that it was not trained on.

    A subclass may override `hop`, or the whole equation in `scores`. The CPU kernels implement only the built-in
    equations, so such a subclass runs on the sparse backend. If `forward` is overridden, `loss` uses its scores.

    Both calls accept `fact_weights` [F], one per row of `graph.facts`. A path's mass is then multiplied by the weights
    of its facts, which may require gradients. Degrees still count facts, regardless of their weights.
    """

    anchor: Tensor
    uses_memory = False
    was_given_fact_weights = False  # in any call so far; a saved model cannot store them
    # A saved model never calls these methods, so a module that overrides one of them cannot be saved.
    _not_overridable_if_saved: tuple[str, ...] = ("forward", "scores", "mass", "hop", "paths", "rows", "begin")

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
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # tracks the device and dtype of .to()

    def loss(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> Tensor:
        """Return one loss for each of the `queries`, which all need an answer, from walks on `graph`."""
        if (queries.answers == NONE).any():
            raise InputError("A loss needs an answer for every query.")
        return self.loss_of(self.begin(graph, queries, fact_weights))

    def loss_of(self, walk: AnyWalk) -> Tensor:
        """Return the losses [B] of a `walk` from `begin`. Full-batch training can reuse one walk for all its steps."""
        raise NotImplementedError

    @property
    def paths(self) -> Paths:
        return Paths(self.shape.length)

    def hop(self, edges: Edges, mass: Tensor, attention: Tensor) -> Tensor:
        """Return the next masses [J, P], from the `mass` at each edge's source and its `attention`, both [J, M].

        The `edges` exclude those that a query hides, so an overriding hop cannot leak them either.
        """
        return edges.combine(mass * attention * edges.values)

    def begin(self, graph: Graph, queries: Queries, fact_weights: Tensor | None = None) -> AnyWalk:
        """Start the walk of `queries` on `graph`, on this model's backend and device."""
        if len(graph.relations) != self.relations:
            raise InputError(f"The model has {self.relations} relations, the graph {len(graph.relations)}.")
        device = self.anchor.device
        walk_type = self._walk_class()
        unsupported = self._unsupported_by_kernels(walk_type, fact_weights)
        if unsupported is None:
            return walk_type(graph, queries, self.paths, self.anchor.dtype, device)
        if self.backend == "fused":
            raise needs_sparse(unsupported)
        own_hop = self.hop if self._overrides("hop") else None
        walk = SparseWalk(graph, queries, self.paths, self.anchor.dtype, device, fact_weights, own_hop)
        if fact_weights is not None:
            self.was_given_fact_weights = True
        return walk

    def _walk_class(self) -> type[AnyWalk]:
        """Return the class that implements this model's backend on its device."""
        return walk_class(self.backend, self.anchor.device)

    def _unsupported_by_kernels(self, walk_type: type, fact_weights: Tensor | None) -> str | None:
        """Name a feature of this call that the kernels lack, or return None. Triton's support any equation of hops."""
        if fact_weights is not None:
            return "weights to facts"
        fixed = ["hop"] if issubclass(walk_type, HopWalk) else ["hop", "mass", "scores"]
        for name in fixed:
            if self._overrides(name):
                return f"the equation that this {type(self).__name__} has in `{name}`"
        return None

    def _call_forward(self, walk: AnyWalk) -> Tensor:
        """Call an overridden `forward` with the walk's arguments. `fact_weights` is passed only if it was given."""
        if isinstance(walk, SparseWalk) and walk.fact_weights is not None:
            return self.forward(walk.graph, walk.queries, walk.fact_weights)
        return self.forward(walk.graph, walk.queries)

    def rows(self, relations: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the controller's rows [U] for the distinct `relations`, and each query's index among them [B]."""
        rows, places = self._distinct_rows(relations)
        # One transfer to the device takes half as long as two.
        both = torch.as_tensor(np.concatenate([rows, places]), device="cpu").to(self.anchor.device, non_blocking=True)
        return both[: len(rows)], both[len(rows) :]

    def _distinct_rows(self, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_query = np.minimum(self.asked.searchsorted(relations), len(self.asked) - 1)
        if (self.asked[by_query] != relations).any():
            raise InputError(f"The model was not built for query relations {np.setdiff1d(relations, self.asked)}.")
        (rows,) = np.bincount(by_query).nonzero()
        return rows, rows.searchsorted(by_query)

    def _rows_of(self, walk: Walk) -> tuple[Tensor, ...]:
        """Return `rows` for the walk's queries."""
        return walk.upload(self._rows_on_host) if walk.has_fixed_shapes else self.rows(walk.queries.relations)

    def _rows_on_host(self, walk: Walk) -> tuple[np.ndarray, np.ndarray]:
        """For a walk with fixed shapes, the rows are padded with unused ones to the most that a batch can have."""
        rows, places = self._distinct_rows(walk.queries.relations)
        if not walk.has_fixed_shapes:
            return rows, places
        unused = np.delete(np.arange(len(self.asked)), rows)
        return np.append(rows, unused)[: len(places)], places

    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the controller's operator logits for these `rows`, and its memory logits if it gives any."""
        operators, memory = call_controller(self.controller, self.shape, rows)
        # Under autocast the controller computes in half precision, which is too coarse for the sums of a walk.
        dtype = self.anchor.dtype
        return operators.to(dtype), None if memory is None else memory.to(dtype)

    def _overrides(self, name: str) -> bool:
        """Return whether a user's subclass, or this instance, overrides the named method."""
        if name in vars(self):
            return True
        defining_class = next((kind for kind in type(self).__mro__ if name in vars(kind)), ChainModel)
        return not defining_class.__module__.startswith("nsrules.neural.")

    def check_can_be_saved(self) -> None:
        """Raise if the module overrides the built-in equation, because a saved model stores weights and no code."""
        overridden = [name for name in self._not_overridable_if_saved if self._overrides(name)]
        if overridden:
            raise InputError(
                f"This {type(self).__name__} overrides {' and '.join(overridden)}, but a saved model computes the "
                "built-in equation and would give other scores. Keep the module itself: save its state_dict()."
            )

    def _index_ids(self) -> dict[str, np.ndarray]:
        """Return the ids that the weights' rows and columns refer to, under their keys in the state dict."""
        return {"asked_relations": self.asked}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, ids in self._index_ids().items():
            # Stored as floats, so that code that treats every entry as a weight, such as averaging, still works.
            destination[prefix + name] = torch.tensor(ids, dtype=torch.float64, device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any, **options: Any) -> None:
        """Raise, before copying anything, if the weights are for other relations. A dict without ids is accepted."""
        for name, ids in self._index_ids().items():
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
    """Split the controller's rows into blocks, because the logits of all rows may not fit in memory."""
    shape = model.shape
    size = max(1, _MAX_LOGITS_PER_BLOCK // (shape.rank * shape.length * shape.operators))
    return torch.arange(shape.queries, device=model.anchor.device).split(size)


def by_step(weights: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """Gather weights [U, J, T, K] per query, and return them in the hop's layout: T tensors [K, B, J]."""
    return weights.index_select(0, places).permute(2, 3, 0, 1).contiguous().unbind(0)


def normalized(state: State) -> State:
    """Divide each chain's state by its sum, unless it has no mass."""
    total = state.totals()
    total = total.where(total > TINY, 1)
    # This is 1/total, in a form whose gradient avoids 1/total², which would overflow in float32.
    return state.times((-total.log()).exp())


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
        rows, places = self._rows_of(walk)
        a, b = self.attention(rows)
        if isinstance(walk, HopWalk):
            return self.scores(walk, a, b, places, self.normalize)
        return walk.mass_scores(a, b, places, self.normalize)

    def loss_of(self, walk: AnyWalk) -> Tensor:
        if self._overrides("forward"):
            return _negative_log(self._call_forward(walk).gather(1, walk.ends[:, 1:])[:, 0])
        if self._overrides("scores"):
            return _negative_log(self._scores_of(walk).gather(1, walk.ends[:, 1:])[:, 0])
        rows, places = self._rows_of(walk)
        a, b = self.attention(rows)
        if isinstance(walk, HopWalk):
            return _negative_log(self.mass(walk, a, b, places, self.normalize).scores_at(walk.ends[:, 1]))
        return walk.mass_losses(a, b, places, self.normalize)


def _negative_log(at_answers: Tensor) -> Tensor:
    return -at_answers.clamp_min(TINY).log()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run the block in evaluation mode and without gradients, then restore each layer's mode."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training
