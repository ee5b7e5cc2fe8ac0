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
from typing import Any, NamedTuple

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


class _LstmState(NamedTuple):
    """Both are [LSTMs, U, H]."""

    output: Tensor
    cell: Tensor


class LstmController(nn.Module):
    """One LSTM per chain reads the query relation T times. All LSTMs run as one batch.

    Neural-LP's memory needs one more output, for its read-out, so an end token follows. DRUM has no end token.
    """

    directions = 1
    doubling: Tensor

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
        self.register_buffer("doubling", torch.tensor([1.0, 1, 2, 1]).repeat_interleave(hidden), persistent=False)
        self.output_weight = nn.Parameter(torch.randn(self.directions * hidden, shape.operators))
        self.output_bias = nn.Parameter(torch.zeros(shape.operators))

    def _read_tokens(self, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Return what each relation adds to the gates, [LSTMs, U, 4H], and what the end token adds, [LSTMs, 1, 4H]."""
        tokens = torch.cat([self.embedding.index_select(0, relations), self.embedding[-1:]])
        gates = torch.baddbmm(self.bias, tokens.expand(len(self.bias), -1, -1), self.input_weight)
        query, end = gates.split([len(relations), 1], dim=1)
        return query, end

    def _step(self, gates: Tensor, state: _LstmState | None) -> _LstmState:
        """Take one step, given the token's contribution to the gates. A state of None stands for zeros."""
        if state is not None:
            gates = gates + state.output @ self.hidden_weight
        # tanh(x) = 2σ(2x) − 1, and one sigmoid over all the gates is faster than functions of their slices.
        input_gate, forget_gate, content, output_gate = (gates * self.doubling).sigmoid().chunk(4, dim=-1)
        cell = input_gate * (2 * content - 1)
        if state is not None:
            cell = cell.addcmul(forget_gate, state.cell)
        squashed_cell = 2 * (2 * cell).sigmoid() - 1
        return _LstmState(output_gate * squashed_cell, cell)

    def forward(self, relations: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        rank, length = self.shape.rank, self.shape.length
        query, end = self._read_tokens(relations)

        state = None
        if self.directions == 2 and self.shape.memory:
            # A backward LSTM reads the end token first. After that, both directions read the relation T times.
            after_end = self._step(end, None)
            is_backward = (torch.arange(2 * rank, device=end.device) >= rank)[:, None, None]
            state = _LstmState(after_end.output * is_backward, after_end.cell * is_backward)
        outputs = []
        for _ in range(length):
            state = self._step(query, state)
            outputs.append(state.output)

        forwards = [output[:rank] for output in outputs]
        if self.shape.memory:  # only the memory uses the output at the end token
            forwards.append(self._step(end, state).output[:rank])
        hidden = torch.stack(forwards, dim=2)  # [J, U, steps, H]
        if self.directions == 2:
            backwards = outputs[::-1]
            if self.shape.memory:
                backwards.append(after_end.output.expand_as(outputs[0]))
            hidden = torch.cat([hidden, torch.stack(backwards, dim=2)[rank:]], dim=-1)

        hidden = hidden.transpose(0, 1)
        logits = hidden[:, :, :length] @ self.output_weight + self.output_bias
        if self.shape.memory:
            return logits, hidden @ hidden.mT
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
