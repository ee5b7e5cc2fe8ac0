"""Controllers turn query relations into logits, independently of any graph.

A controller is an `nn.Module` built from a `Shape`. Given U query relations as a tensor of rows, it returns
operator logits [U, J, T, K], or those and memory logits [U, J, T + 1, T + 1] as a pair.
"""

import copy
import math
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from nsrules.errors import InputError, suggest
from nsrules.neural.tables import ParameterTable


@dataclass(frozen=True)
class Shape:
    """The sizes of the logits that a controller must give."""

    queries: int  # the number of query relations; a relation and its inverse count as two
    rank: int  # J
    length: int  # T
    operators: int  # K
    memory: bool = False  # whether the model would use memory logits


class TableController(nn.Module):
    """The logits themselves are the parameters."""

    def __init__(self, shape: Shape, factors: int | None = None) -> None:
        super().__init__()
        self.logits = ParameterTable(shape.queries, (shape.rank, shape.length, shape.operators), 0.1, factors)

    def forward(self, relations: Tensor) -> Tensor:
        return self.logits(relations)


class LstmController(nn.Module):
    """One LSTM per chain reads the query relation T times. All LSTMs run as one batch.

    Neural-LP's memory needs one more output, for its read-out, so an end token follows. DRUM has no end token.
    """

    directions = 1

    def __init__(self, shape: Shape, hidden: int = 128) -> None:
        super().__init__()
        self.shape = shape
        count = self.directions * shape.rank  # forward LSTMs come first
        # The initialisation follows the authors' code, which uses TensorFlow's `LSTMCell` defaults.
        tokens = torch.empty(shape.queries + 1, hidden).uniform_(-1, 1)  # the last is the end token
        self.embedding = nn.Parameter(nn.functional.normalize(tokens, dim=1))
        bound = 1 / math.sqrt(hidden)  # Glorot initialisation, for 2H inputs and 4H outputs
        # The gates are in torch's order: input, forget, cell, output.
        self.input_weight = nn.Parameter(torch.empty(count, hidden, 4 * hidden).uniform_(-bound, bound))
        self.hidden_weight = nn.Parameter(torch.empty(count, hidden, 4 * hidden).uniform_(-bound, bound))
        forget_bias = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(hidden)
        self.bias = nn.Parameter(forget_bias.repeat(count, 1, 1))
        self.output_weight = nn.Parameter(torch.randn(self.directions * hidden, shape.operators))
        self.output_bias = nn.Parameter(torch.zeros(shape.operators))

    def _token_terms(self, relations: Tensor) -> list[Tensor]:
        """Return what each step's token adds to the gates, as [LSTMs, U, 4H] per step, in the order of reading."""
        count = len(self.bias)
        tokens = self.embedding.index_select(0, relations)
        if self.shape.memory:
            tokens = torch.cat([tokens, self.embedding[-1:]])
        terms = torch.baddbmm(self.bias, tokens.expand(count, -1, -1), self.input_weight)
        if not self.shape.memory:
            return [terms] * self.shape.length

        query, end = terms.split([len(relations), 1], dim=1)
        is_backward = torch.arange(count, device=terms.device)[:, None, None] >= self.shape.rank
        first = torch.where(is_backward, end, query)
        last = torch.where(is_backward, query, end)
        return [first, *[query] * (self.shape.length - 1), last]

    def forward(self, relations: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        outputs: list[Tensor] = []
        cell = None  # the initial state is zero, so the first step skips its terms
        for gates in self._token_terms(relations):
            if outputs:
                gates = torch.baddbmm(gates, outputs[-1], self.hidden_weight)
            input_gate, forget_gate, content, output_gate = gates.chunk(4, dim=-1)
            update = input_gate.sigmoid() * content.tanh()
            cell = update if cell is None else update.addcmul(forget_gate.sigmoid(), cell)
            outputs.append(output_gate.sigmoid() * cell.tanh())

        hidden = torch.stack(outputs, dim=2)  # [LSTMs, U, steps, H]
        if self.directions == 2:
            forwards, backwards = hidden.chunk(2)
            hidden = torch.cat([forwards, backwards.flip(2)], dim=-1)
        logits = nn.functional.linear(hidden, self.output_weight.T, self.output_bias).transpose(0, 1)
        if self.shape.memory:  # only the memory uses the output at the end token
            return logits[:, :, :-1], (hidden @ hidden.mT).transpose(0, 1)
        return logits


class BiLstmController(LstmController):
    """As `LstmController`, with a second LSTM per chain that reads the tokens backwards."""

    directions = 2
    _version = 2  # torch writes this into a state dict. In version 1, DRUM's backward LSTMs read an end token

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any, **options: Any) -> None:
        """Raise for weights of version 1, which would now give different logits than in their training."""
        metadata = more[0]
        if metadata.get("version") == 1 and not self.shape.memory:
            raise InputError(
                "The state dict is of a BiLSTM of nsrules 0.2 or earlier, which read an end token, so it would give "
                "other scores now. To train on from its weights, load dict(state_dict)."
            )
        super()._load_from_state_dict(state_dict, prefix, *more, **options)


BUILT_IN: dict[str, Callable[[Shape], nn.Module]] = {
    "table": TableController,
    "lstm": LstmController,
    "bilstm": BiLstmController,
}

ControllerChoice = str | nn.Module | Callable[[Shape], nn.Module]


def build_controller(choice: ControllerChoice, shape: Shape) -> nn.Module:
    """Build a controller from a built-in name, an import path or a class. A module is returned unchanged."""
    if isinstance(choice, nn.Module):
        return choice
    make = _find_class(choice) if isinstance(choice, str) else choice
    try:
        controller = make(shape)
    except TypeError as error:
        raise InputError(f"The controller {choice!r} must be a class that takes one Shape: {error}") from error
    if not isinstance(controller, nn.Module):
        raise InputError(f"The controller {choice!r} must be a torch.nn.Module, got {type(controller).__name__}.")
    return controller


def fresh_controller(controller: ControllerChoice) -> ControllerChoice:
    """Copy a controller that was given as a module, so that each run trains its own copy."""
    if isinstance(controller, nn.Module):
        return copy.deepcopy(controller)
    return controller


def memory_table(controller: nn.Module, shape: Shape) -> nn.Parameter:
    """Return Neural-LP's memory logits [Q, J, T + 1, T + 1] for a `controller` that does not compute any.

    Operator logits are only meaningful with the memory that they were trained with. So the controller keeps a reference
    to the table, and any other Neural-LP built on this controller, or on a copy, uses it too.
    """
    # Bypass `nn.Module.__setattr__`, which would register the table a second time as a parameter.
    attributes = vars(controller)
    if "_memory_table" not in attributes:
        logits = torch.zeros(shape.queries, shape.rank, shape.length + 1, shape.length + 1)
        attributes["_memory_table"] = nn.Parameter(logits)
    return attributes["_memory_table"]


def _find_class(path: str) -> Callable[[Shape], nn.Module]:
    if path in BUILT_IN:
        return BUILT_IN[path]
    if "." not in path and ":" not in path:
        raise InputError(
            f"Unknown controller {path!r}.{suggest(path, BUILT_IN)} Use {', '.join(BUILT_IN)} or module:Class."
        )
    sys.path.append(str(Path.cwd()))  # an installed command does not have the working directory on its path
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot import the controller {path!r}: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))


def call_controller(controller: nn.Module, shape: Shape, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the checked operator logits for these `rows`, and the memory logits if the controller gives any.

    A controller with batch normalisation is run on all query relations. On a batch's relations alone, it would fail if
    there were only one, and a relation's logits in training would depend on the batch and differ from the saved ones.
    """
    if not any(isinstance(layer, _BatchNorm) for layer in controller.modules()):
        return _checked_logits(controller, shape, rows)
    operators, memory = _checked_logits(controller, shape, torch.arange(shape.queries, device=rows.device))
    if memory is not None:
        memory = memory.index_select(0, rows)
    return operators.index_select(0, rows), memory


def _checked_logits(controller: nn.Module, shape: Shape, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    output = controller(rows)
    operators, memory = output if isinstance(output, tuple) else (output, None)
    _expect(operators, "operator", (len(rows), shape.rank, shape.length, shape.operators))
    if memory is not None:
        _expect(memory, "memory", (len(rows), shape.rank, shape.length + 1, shape.length + 1))
    return operators, memory


def _expect(logits: object, kind: str, shape: tuple[int, ...]) -> None:
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found != shape:
        raise InputError(f"The controller must return {kind} logits of shape {shape}, got {found}.")
