"""Controllers turn query relations into logits, and know no graph.

A controller is an `nn.Module` built from a `Shape`. Given U query relations as a tensor of rows, it returns
operator logits [U, J, T, K], or those and memory logits [U, J, T + 1, T + 1] as a pair.
"""

import math
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from nsrules.errors import InputError, suggest
from nsrules.neural.tables import Table


@dataclass(frozen=True)
class Shape:
    queries: int  # query relations; a relation asked both ways counts twice
    rank: int  # J
    length: int  # T
    operators: int  # K
    memory: bool = False  # whether the model would use memory logits


class TableController(nn.Module):
    """The logits themselves are the parameters."""

    def __init__(self, shape: Shape, factors: int | None = None) -> None:
        super().__init__()
        self.logits = Table(shape.queries, (shape.rank, shape.length, shape.operators), 0.1, factors)

    def forward(self, relations: Tensor) -> Tensor:
        return self.logits(relations)


class LstmController(nn.Module):
    """One LSTM a chain reads the query relation T times, then an end token. All LSTMs run as one batch."""

    directions = 1
    doubling: Tensor

    def __init__(self, shape: Shape, hidden: int = 128) -> None:
        super().__init__()
        self.shape = shape
        count, bound = self.directions * shape.rank, 1 / math.sqrt(hidden)
        self.embedding = nn.Parameter(torch.randn(shape.queries + 1, hidden) * bound)  # the last is the end token
        # Gates in torch's order: input, forget, cell, output. Forward LSTMs come first.
        self.input_weight = nn.Parameter(torch.empty(count, hidden, 4 * hidden).uniform_(-bound, bound))
        self.hidden_weight = nn.Parameter(torch.empty(count, hidden, 4 * hidden).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(count, 1, 4 * hidden))
        self.register_buffer("doubling", torch.tensor([1.0, 1, 2, 1]).repeat_interleave(hidden), persistent=False)
        self.output_weight = nn.Parameter(torch.randn(self.directions * hidden, shape.operators))
        self.output_bias = nn.Parameter(torch.zeros(shape.operators))

    def _step(self, gates: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        """The next output and cell, from what the token adds to the gates."""
        if state:
            gates = gates + state[0] @ self.hidden_weight
        # tanh(x) = 2σ(2x) − 1, and one sigmoid over all the gates is faster than functions of their slices.
        write, keep, content, show = (gates * self.doubling).sigmoid().chunk(4, dim=-1)
        cell = write * (2 * content - 1)
        if state:
            cell = cell.addcmul(keep, state[1])
        return show * (2 * (2 * cell).sigmoid() - 1), cell

    def forward(self, relations: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        rank, length = self.shape.rank, self.shape.length
        tokens = torch.cat([self.embedding.index_select(0, relations), self.embedding[-1:]])
        read = torch.baddbmm(self.bias, tokens.expand(len(self.bias), -1, -1), self.input_weight)
        query, end = read.split([len(relations), 1], dim=1)  # [LSTMs, U, 4H], [LSTMs, 1, 4H]

        # A backward LSTM meets the end token first, and so alike for every relation.
        first = state = None
        if self.directions == 2:
            backward = (torch.arange(2 * rank, device=read.device) >= rank)[:, None, None]
            first, cell = self._step(end, None)
            state = first * backward, cell * backward
        outputs = []
        for _ in range(length):
            state = self._step(query, state)
            outputs.append(state[0])
        forwards = [output[:rank] for output in outputs]
        if self.shape.memory:  # nothing else reads the output at the end token
            forwards.append(self._step(end, state)[0][:rank])
        hidden = torch.stack(forwards, dim=2)  # [J, U, steps, H]
        if first is not None:
            backwards = [*reversed(outputs), first.expand_as(outputs[0])][: len(forwards)]
            hidden = torch.cat([hidden, torch.stack(backwards, dim=2)[rank:]], dim=-1)
        hidden = hidden.transpose(0, 1)
        logits = hidden[:, :, :length] @ self.output_weight + self.output_bias
        return (logits, hidden @ hidden.mT) if self.shape.memory else logits


class BiLstmController(LstmController):
    """As `LstmController`, with a second LSTM a chain that reads the tokens backwards."""

    directions = 2


BUILT_IN: dict[str, Callable[[Shape], nn.Module]] = {
    "table": TableController,
    "lstm": LstmController,
    "bilstm": BiLstmController,
}

ControllerChoice = str | nn.Module | Callable[[Shape], nn.Module]


def build_controller(choice: ControllerChoice, shape: Shape) -> nn.Module:
    """From a built-in name, an import path, a class, or a module that is already built."""
    if isinstance(choice, nn.Module):
        return choice
    make = (BUILT_IN.get(choice) or _import(choice)) if isinstance(choice, str) else choice
    try:
        controller = make(shape)
    except TypeError as error:
        raise InputError(f"The controller {choice!r} must be a class that takes one Shape: {error}") from error
    if not isinstance(controller, nn.Module):
        raise InputError(f"The controller {choice!r} must be a torch.nn.Module, got {type(controller).__name__}.")
    return controller


def _import(path: str) -> Callable[[Shape], nn.Module]:
    if "." not in path and ":" not in path:
        raise InputError(
            f"Unknown controller {path!r}.{suggest(path, BUILT_IN)} Use {', '.join(BUILT_IN)} or module:Class."
        )
    sys.path.append(str(Path.cwd()))  # an installed command does not look in the working folder by itself
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot import the controller {path!r}: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
