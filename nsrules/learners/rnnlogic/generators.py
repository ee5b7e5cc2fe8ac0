"""RNNLogic's generators. Each holds a distribution over rule bodies per relation, indexed by the relation's *row*."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.errors import InputError
from nsrules.graph.paths import Body
from nsrules.util.progress import Progress

Targets = Sequence[dict[Body, float]]  # for each row, bodies with their weights
LstmState = tuple[Tensor, Tensor]  # the hidden state and the cell state, each [1, B, H]

_MAX_TABLE_SIZE = 10**7
_FORBIDDEN_LOGIT = -1e4
_LEARNING_RATE = 0.01
_WARM_UP_STEPS = 10
_BATCH_SIZE = 384


class Generator(Protocol):
    """The interface that EM requires of a generator."""

    def sample(self, row: int, count: int) -> list[Body]:
        """Sample up to `count` distinct bodies."""

    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray:
        """Return the log-probability of each of the `bodies`."""

    def refit(self, targets: Targets, steps: int, has_time: Callable[[], bool]) -> bool:
        """Move towards the maximum-likelihood fit of the `targets`, in `steps` gradient steps if the model uses any.

        Stops early if `has_time()` is false. Returns whether the refit completed.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return the generator's state for a checkpoint."""

    def load_state_dict(self, state: dict[str, Any], /) -> Any:
        """Restore the state from a checkpoint."""


def _normalised(weights: dict[Body, float]) -> np.ndarray:
    return np.array(list(weights.values())) / sum(weights.values())


class TableGenerator:
    """A table with a probability per body. A refit moves halfway to the targets, to mimic a few gradient steps."""

    def __init__(self, rows: int, operators: np.ndarray, length: int, seed: int) -> None:
        lengths = range(1, length + 1)
        if rows * sum(len(operators) ** n for n in lengths) > _MAX_TABLE_SIZE:
            raise InputError(
                "A table of all bodies is too large for this graph. Lower the length, or use the lstm generator."
            )
        self.bodies = [body for n in lengths for body in itertools.product(operators.tolist(), repeat=n)]
        self.columns = {body: column for column, body in enumerate(self.bodies)}
        self.masses = np.full((rows, len(self.bodies)), 1 / len(self.bodies))
        self.rng = np.random.default_rng(seed)

    def sample(self, row: int, count: int) -> list[Body]:
        # The Gumbel-top-k trick draws without replacement.
        keys = np.log(self.masses[row]) + self.rng.gumbel(size=len(self.bodies))
        return [self.bodies[column] for column in np.argsort(-keys)[:count]]

    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray:
        columns = [self.columns[body] for body in bodies]
        return np.log(self.masses[row, columns])

    def refit(self, targets: Targets, steps: int, has_time: Callable[[], bool]) -> bool:
        for row, weights in enumerate(targets):
            if weights:
                columns = [self.columns[body] for body in weights]
                self.masses[row] /= 2
                self.masses[row, columns] += _normalised(weights) / 2
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"masses": self.masses, "random": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.masses = state["masses"]
        self.rng.bit_generator.state = state["random"]


class LstmGenerator(nn.Module):
    """An LSTM that reads the query relation, and generates a body's operators one by one, then an end token.

    A *sequence* is a row of tokens: the query relation, followed by the tokens generated so far.
    """

    forbidden: Tensor  # [position, token]

    def __init__(self, asked: np.ndarray, walkable: np.ndarray, length: int, hidden: int = 128) -> None:
        super().__init__()
        self.asked = asked
        self.length = length
        self.end = len(walkable)  # the end token comes after the operators
        self.embedding = nn.Embedding(self.end + 1, hidden // 2)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.output = nn.Linear(hidden, self.end + 1)
        forbidden = np.zeros((length + 1, self.end + 1), bool)
        forbidden[:, : self.end] = ~walkable
        forbidden[0, self.end] = True  # a body is never empty
        forbidden[length, : self.end] = True  # and never exceeds the maximum length
        self.register_buffer("forbidden", torch.as_tensor(forbidden))

    def _next(
        self, heads: Tensor, tokens: Tensor, position: int, state: LstmState | None = None
    ) -> tuple[Tensor, LstmState]:
        """Return log-probabilities [B, n, tokens] of the token after each of `tokens` [B, n], and the new state.

        The tokens start at index `position` of sequences whose query relations are `heads` [B].
        """
        count = tokens.shape[1]
        embedded_tokens = self.embedding(tokens)
        embedded_heads = self.embedding(heads)[:, None].expand(-1, count, -1)
        hidden, new_state = self.lstm(torch.cat([embedded_tokens, embedded_heads], -1), state)
        logits = self.output(hidden).masked_fill(self.forbidden[position : position + count], _FORBIDDEN_LOGIT)
        return logits.log_softmax(-1), new_state

    def _after_last(self, sequences: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        """Return log-probabilities [B, tokens] of the next token, given the `state` before the last one."""
        position = sequences.shape[1] - 1
        log_probabilities, new_state = self._next(sequences[:, 0], sequences[:, -1:], position, state)
        return log_probabilities[:, 0], new_state

    def _start_sequences(self, row: int, count: int) -> Tensor:
        """Return [count, 1], sequences that hold only the row's query relation."""
        return torch.full((count, 1), int(self.asked[row]), device=self.forbidden.device)

    def _sequences(self, row: int, bodies: Sequence[Body]) -> Tensor:
        """Return [M, length + 2], the `bodies` as complete sequences, padded with end tokens."""
        sequences = np.full((len(bodies), self.length + 2), self.end, np.int64)
        sequences[:, 0] = self.asked[row]
        for sequence, body in zip(sequences, bodies, strict=True):
            sequence[1 : 1 + len(body)] = body
        return torch.as_tensor(sequences, device=self.forbidden.device)

    def _log_priors(self, sequences: Tensor) -> Tensor:
        """Return [M], the log-probability of each sequence up to and including its first end token."""
        read = sequences[:, :-1]
        written = sequences[:, 1:]
        log_probabilities, _ = self._next(sequences[:, 0], read, position=0)
        of_written = log_probabilities.gather(2, written[..., None])[..., 0]
        return of_written.masked_fill(read == self.end, 0).sum(1)

    @torch.no_grad()
    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray:
        if not bodies:
            return np.empty(0)
        return self._log_priors(self._sequences(row, bodies)).cpu().numpy()

    @torch.no_grad()
    def sample(self, row: int, count: int) -> list[Body]:
        sequences = self._start_sequences(row, count)
        state = None
        for _ in range(self.length):
            log_probabilities, state = self._after_last(sequences, state)
            cumulative = log_probabilities.exp().cumsum(1)  # inverse transform sampling is faster than `multinomial`
            uniform = 1 - torch.rand(count, 1, device=cumulative.device)
            sequences = torch.cat([sequences, torch.searchsorted(cumulative, uniform * cumulative[:, -1:])], dim=1)
        drawn = []
        for tokens in sequences[:, 1:].tolist():
            drawn.append(tuple(itertools.takewhile(lambda token: token != self.end, tokens)))
        return list(dict.fromkeys(drawn))

    def refit(self, targets: Targets, steps: int, has_time: Callable[[], bool]) -> bool:
        """Take Adam steps on batches of bodies that are sampled by weight. All rows have the same total weight."""
        if not any(targets):
            return True
        sequences = torch.cat([self._sequences(row, list(weights)) for row, weights in enumerate(targets)])
        shares = np.concatenate([_normalised(weights) for weights in targets if weights])
        cumulative = torch.as_tensor(shares.cumsum() / shares.sum(), device=sequences.device)
        optimizer = torch.optim.Adam(self.parameters(), _LEARNING_RATE)
        progress = Progress("Fitting the generator", steps)
        for step in range(steps):
            if not has_time():
                return False
            rising = (step + 1) / _WARM_UP_STEPS
            falling = 2 * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(rising, 1, falling)
            uniform = torch.rand(_BATCH_SIZE, device=sequences.device)
            drawn = torch.searchsorted(cumulative, uniform).clamp_max(len(sequences) - 1)  # inverse transform sampling
            optimizer.zero_grad()
            loss = -self._log_priors(sequences[drawn]).mean()
            loss.backward()
            optimizer.step()
            progress.advance()
        return True
