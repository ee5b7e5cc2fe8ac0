"""Check a model's gradients against central finite differences, before it is trained."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import Queries
from nsrules.neural.base import ChainModel
from nsrules.util.display import Result, table

_STEP = 1e-5
_LONG_STEP = 1e-2  # used when the gradient is so small that rounding error dominates the short step
_MAX_ROUNDING_SHARE = 1e-3  # switch to the long step when rounding error exceeds this fraction of the gradient
_LOSS_ROUNDING = 8 * np.finfo(np.float64).eps  # the relative rounding error of the loss
_MIN_GRADIENT = 1e-6  # if no gradient is larger, there is nothing to check, and the model cannot learn
_ENTITIES = 12  # in the random graph that is used by default
_QUERIES = 12


@dataclass(frozen=True, repr=False)
class GradientCheck(Result):
    # Per parameter: the largest difference beyond the estimate's own uncertainty, relative to the largest gradient.
    errors: dict[str, float]

    @property
    def max_error(self) -> float:
        return float(np.max(list(self.errors.values())))

    def __str__(self) -> str:
        return table(["error", "parameter"], ([f"{error:.1e}", name] for name, error in self.errors.items()), "><")


class _ModelRun:
    """A model's losses and gradients on one batch in one mode, as a deterministic function of its parameters."""

    def __init__(self, model: ChainModel, graph: Graph, queries: Queries, training: bool, seed: int) -> None:
        self.model = model
        self.graph = graph
        self.queries = queries
        self.training = training
        self.seed = seed
        self.buffers = [buffer.clone() for buffer in model.buffers()]
        self.setting = "in training mode" if training else "in evaluation mode"
        if len(queries) == 1:
            self.setting += " on a batch of one query"
        self.losses, self.gradients = self._differentiate()

    def _run(self) -> Tensor:
        """Compute the losses from the same random numbers and the same buffers each time."""
        with torch.no_grad():
            for buffer, saved in zip(self.model.buffers(), self.buffers, strict=True):
                buffer.copy_(saved)
        torch.default_generator.manual_seed(self.seed)
        if self.model.anchor.is_cuda:
            torch.cuda.default_generators[self.model.anchor.device.index].manual_seed(self.seed)
        return self.model.loss(self.graph, self.queries)

    @torch.enable_grad()
    def _differentiate(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        self.model.train(self.training).zero_grad()
        try:
            losses = self._run()
            if losses.requires_grad:
                losses.sum().backward()
        except (ValueError, RuntimeError, IndexError) as error:
            if not self.training:  # the failure is not specific to training mode, so the original error explains it
                raise
            raise AssertionError(f"The model fails {self.setting}, so it would fail to learn: {error}") from error

        gradients = {}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad and parameter.numel():
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                gradients[name] = gradient.to_dense().cpu().numpy().ravel()
        found = losses.detach().cpu().numpy()
        if not all(np.isfinite(array).all() for array in [found, *gradients.values()]):
            raise AssertionError(f"The loss or a gradient is not a finite number {self.setting}.")
        return found, gradients

    def equals(self, other: "_ModelRun") -> bool:
        same_gradients = all(np.array_equal(self.gradients[name], other.gradients[name]) for name in self.gradients)
        return same_gradients and np.array_equal(self.losses, other.losses)

    def require_repeatable(self) -> None:
        if not np.allclose(self._run().detach().cpu().numpy(), self.losses, rtol=1e-12, atol=1e-12):
            raise AssertionError(
                f"Two runs with one seed gave different losses {self.setting}, so no gradient can be checked. "
                "Draw random numbers with torch, and keep whatever changes from call to call in buffers."
            )

    @torch.no_grad()
    def _slopes(self, parameter: nn.Parameter, directions: list[np.ndarray], step: float) -> np.ndarray:
        """Estimate the summed loss's derivative along each direction."""
        original = parameter.detach().clone()
        slopes = []
        for direction in directions:
            change = original.new_tensor(step * direction).view(original.shape)
            parameter.copy_(original + change)
            ahead = self._run()
            parameter.copy_(original - change)
            behind = self._run()
            slopes.append((ahead - behind).sum().item() / (2 * step))
        parameter.copy_(original)
        return np.array(slopes)

    def error(self, name: str, directions: list[np.ndarray]) -> float:
        """Compare one parameter's gradient with the slopes along the directions."""
        self.model.train(self.training)
        parameter = self.model.get_parameter(name)
        gradient = self.gradients[name]
        rounding = _LOSS_ROUNDING * np.linalg.norm(np.maximum(np.abs(self.losses), 1))
        slopes = self._slopes(parameter, directions, _STEP)
        uncertainty = rounding / _STEP
        if uncertainty > _MAX_ROUNDING_SHARE * max(np.abs(gradient).max(), np.abs(slopes).max()):
            # A long step has less rounding error but more truncation error, which halving it estimates (Richardson).
            slopes = self._slopes(parameter, directions, _LONG_STEP / 2)
            curvature = np.abs(self._slopes(parameter, directions, _LONG_STEP) - slopes)
            uncertainty = rounding / (_LONG_STEP / 2) + curvature

        analytic = np.array([gradient @ direction for direction in directions])
        excess = np.max(np.abs(slopes - analytic) - uncertainty)
        if excess <= 0:
            return 0.0
        return float(excess / max(np.abs(gradient).max(), np.abs(slopes).max()))


def _directions(gradient: np.ndarray, probes: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield one random direction over all elements of a parameter, then up to `probes` coordinate directions."""
    size = len(gradient)
    yield rng.normal(size=size) / np.sqrt(size)
    largest, others = np.split(np.argsort(-np.abs(gradient)), [probes // 2])
    for index in [*largest, *rng.permutation(others)[: probes - len(largest)]]:
        yield np.arange(size) == index


def _compare(run: _ModelRun, probes: int, tolerance: float, rng: np.random.Generator) -> GradientCheck:
    errors = {}
    for name, gradient in run.gradients.items():
        errors[name] = run.error(name, list(_directions(gradient, probes, rng)))
    check = GradientCheck(errors)
    if not all(error <= tolerance for error in errors.values()):
        run.require_repeatable()
        raise AssertionError(
            f"Gradients differ from finite differences by more than {tolerance:g} {run.setting}:\n{check}"
        )
    return check


def _require_a_gradient(run: _ModelRun) -> None:
    """Fail if the check compared only zeros. If the model has a controller, that must have a non-zero gradient."""
    of_controller = [gradient for name, gradient in run.gradients.items() if name.startswith("controller.")]
    owner = "controller" if of_controller else "model"
    largest = max((np.abs(gradient).max() for gradient in of_controller or run.gradients.values()), default=0.0)
    if largest < _MIN_GRADIENT:
        raise AssertionError(
            f"Every gradient of the {owner} is zero or tiny {run.setting} (the largest is {largest:.1e}), so it "
            "cannot learn. Look for a detached, saturated or scaled-down output, or for answers that no path reaches."
        )


def check_gradients(
    model: ChainModel,
    graph: Graph | None = None,
    queries: Queries | None = None,
    *,
    tolerance: float = 1e-6,
    probes: int = 24,
    seed: int = 0,
) -> GradientCheck:
    """Compare autograd with finite differences on a float64 copy of `model`; raise AssertionError if they differ.

    Without a `graph` and `queries`, small random ones are made. The model runs in evaluation mode, in training mode,
    and in training mode on one query. The check also fails if it cannot run, or if its gradients are all tiny.

    Each parameter is probed along one random direction, and at up to `probes` single elements: those with the largest
    gradients, and some at random. `tolerance` is relative to the parameter's largest gradient. `seed` fixes the probes
    and the model's own random numbers.
    """
    rng = np.random.default_rng(seed)
    model = copy.deepcopy(model).double()
    if graph is None:
        graph = _random_graph(model.relations, rng)
    if queries is None:
        queries = _random_queries(graph, model.asked, rng)

    device = model.anchor.device
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        evaluating = _ModelRun(model, graph, queries, training=False, seed=seed)
        checks = [_compare(evaluating, probes, tolerance, rng)]
        _require_a_gradient(evaluating)

        training = _ModelRun(model, graph, queries, training=True, seed=seed)
        if not training.equals(evaluating):
            checks.append(_compare(training, probes, tolerance, rng))
            _require_a_gradient(training)

        easiest = int(training.losses.argmin())  # an answer that is out of reach would have no gradient
        alone = _ModelRun(model, graph, queries[[easiest]], training=True, seed=seed)
        checks.append(_compare(alone, 0, tolerance, rng))
    return GradientCheck({name: max(check.errors[name] for check in checks) for name in evaluating.gradients})


def _random_graph(relations: int, rng: np.random.Generator) -> Graph:
    facts = rng.integers(0, [_ENTITIES, relations, _ENTITIES], (max(40, 3 * relations), 3))
    entity_names = Names("entity", [str(number) for number in range(_ENTITIES)])
    relation_names = Names("relation", [str(number) for number in range(relations)])
    return Graph(entity_names, relation_names, facts)


def _random_queries(graph: Graph, asked: np.ndarray, rng: np.random.Generator) -> Queries:
    edges = rng.choice(len(graph.targets), _QUERIES)  # an answer one hop away is seldom out of reach
    return Queries.ask(graph.sources[edges], rng.choice(asked, _QUERIES), graph.targets[edges]).hiding(graph)
