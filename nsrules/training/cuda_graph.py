"""Replaying a training step as a CUDA graph, which launches its hundreds of kernels in one call."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from nsrules.backends.choice import first_line
from nsrules.util.progress import log

Step = Callable[[], Tensor]  # updates the parameters, and returns figures such as the loss

# A replay and an eager step differ by the order of PyTorch's atomic sums. Adam magnifies that in gradients near 0.
_FIGURE_TOLERANCE = 1e-3
_UPDATE_TOLERANCE = 0.1


def can_replay(backend: str, device: torch.device) -> bool:
    """Return whether the steps of this backend can be captured. Those of `sparse` have shapes that depend on data."""
    return backend == "fused" and device.type == "cuda"


class CudaGraph:
    """All calls of CUDA's graph interface."""

    def __init__(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()  # the default stream cannot be captured
        self._last_replay = torch.cuda.Event()

    def warm_up(self, step: Step) -> Tensor:
        """Run the `step` on the stream of the capture, for which cuBLAS then allocates its workspace."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            figures = step()
        torch.cuda.current_stream().wait_stream(self._stream)
        return figures

    def capture(self, step: Step) -> Tensor:
        """Record the `step` without running it. Return the tensor to which each replay writes its figures."""
        gc.collect()  # freeing an earlier CUDA graph during the capture would invalidate it
        # The outer context restores the current stream even if the capture fails.
        with (
            torch.cuda.stream(self._stream),
            torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"),
        ):
            return step()

    def replay(self) -> None:
        """Launch the step, and wait for the one before it. Time limits and Ctrl-C are thus at most one step late."""
        self._graph.replay()
        self._last_replay.synchronize()
        self._last_replay.record()


class ReplayedSteps:
    """Takes the steps of one fused `optimizer`: the first eagerly, the second both ways, and all others as replays.

    Every step must run the same operations on tensors at the same addresses. `also_updated` lists what a step changes
    besides the optimiser's parameters and state. If the capture fails, or if the two results of the second step differ,
    all steps are eager.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, also_updated: Sequence[Tensor] = ()) -> None:
        self.optimizer = optimizer
        self.also_updated = also_updated
        self.has_failed = False
        self._graph = CudaGraph()
        self._first_step: Step | None = None
        self._figures: Tensor | None = None  # once a replay has been checked
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # A replay reads the learning rates from the device. The optimiser keeps them as numbers, as do checkpoints.
        self._rates = self._parameters[0].new_zeros(len(optimizer.param_groups), dtype=torch.float32)
        self._copied_rates: list[float] = []

    def is_for(self, optimizer: torch.optim.Optimizer, also_updated: Sequence[Tensor]) -> bool:
        """Return whether these are the arguments that the steps were set up with."""
        return optimizer is self.optimizer and list(map(id, also_updated)) == list(map(id, self.also_updated))

    def take(self, step: Step) -> Tensor:
        """Take the next step, whose inputs are in place. The next call may overwrite the figures that it returns."""
        if self.has_failed:
            return step()
        if self._first_step is None:  # it compiles the kernels, and creates the optimiser's state and the buffers
            self._first_step = step
            return self._graph.warm_up(step)
        self._copy_rates()
        if self._figures is None:
            return self._take_both_ways(step, self._first_step)
        self._graph.replay()
        return self._figures

    def _copy_rates(self) -> None:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        if rates != self._copied_rates:
            self._rates.copy_(torch.tensor(rates, device="cpu"))
            self._copied_rates = rates

    @contextmanager
    def _capturable_optimizer(self) -> Iterator[None]:
        groups = self.optimizer.param_groups
        originals = [dict(group) for group in groups]
        for group, rate in zip(groups, self._rates, strict=True):
            group.update(lr=rate, capturable=True)
        try:
            yield
        finally:
            for group, original in zip(groups, originals, strict=True):
                group.clear()
                group.update(original)

    def _take_both_ways(self, step: Step, first_step: Step) -> Tensor:
        """Take the `step` eagerly, and check a replay against it.

        The first step is the one captured, so the check fails if the graph holds any of that step's data as a constant.
        """
        moments = [tensor for state in self.optimizer.state.values() for tensor in state.values() if tensor is not None]
        state = [tensor.detach() for tensor in (*self._parameters, *moments, *self.also_updated)]
        before = [tensor.clone() for tensor in state]
        eager_figures = step()
        after = [tensor.clone() for tensor in state]
        _overwrite(state, before)
        try:
            with self._capturable_optimizer():
                figures = self._graph.capture(first_step)
            self._graph.replay()
        except RuntimeError as error:  # ending a failed capture raises a second, less informative error
            self._fail(f"capturing it failed ({first_line(error.__context__ or error)})")
        else:
            count = len(self._parameters)
            error_of_update = _distance(state[:count], after[:count])
            has_same_update = error_of_update <= _UPDATE_TOLERANCE * _distance(before[:count], after[:count])
            if has_same_update and torch.allclose(figures, eager_figures, rtol=_FIGURE_TOLERANCE):
                self._figures = figures
            else:
                self._fail("its replay differs from the eager step")
        _overwrite(state, after)
        return eager_figures

    def _fail(self, reason: str) -> None:
        log.warning("The training step cannot run as a CUDA graph: %s. Training continues eagerly, and slower.", reason)
        self.has_failed = True
        self.optimizer.zero_grad()
        del self._graph


def _overwrite(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def _distance(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> float:
    return torch.stack([tensor.dist(other) for tensor, other in zip(tensors, others, strict=True)]).norm().item()
