"""RNNLogic's generators: distributions over rule bodies, one for each query relation (a *row*)."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from nsrules.errors import InputError
from nsrules.graph.paths import Body
from nsrules.util.progress import Progress

Weights = Sequence[dict[Body, float]]  # for each row
_MOST_TABLE_CELLS = 10**7


class Generator(Protocol):
    def sample(self, row: int, count: int) -> list[Body]: ...

    def likeliest(self, row: int, count: int) -> list[Body]: ...

    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...

    def refit(self, targets: Weights, steps: int) -> None:
        """Move towards the maximum-likelihood fit of the weighted bodies."""


class TableGenerator:
    """One probability for every body. A refit goes half way, as a network's gradient steps would go only part."""

    def __init__(self, rows: int, operators: np.ndarray, length: int, seed: int) -> None:
        if rows * sum(len(operators) ** n for n in range(1, length + 1)) > _MOST_TABLE_CELLS:
            raise InputError(
                "A table of all bodies is too large for this graph. Lower the length, or use the lstm generator."
            )
        self.bodies = [body for n in range(1, length + 1) for body in itertools.product(operators.tolist(), repeat=n)]
        self.columns = {body: column for column, body in enumerate(self.bodies)}
        self.masses = np.full((rows, len(self.bodies)), 1 / len(self.bodies))
        self.rng = np.random.default_rng(seed)

    def state_dict(self) -> dict[str, Any]:
        return {"masses": self.masses, "random": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.masses, self.rng.bit_generator.state = state["masses"], state["random"]

    def sample(self, row: int, count: int) -> list[Body]:
        keys = np.log(self.masses[row]) + self.rng.gumbel(size=len(self.bodies))  # without replacement
        return [self.bodies[column] for column in np.argsort(-keys)[:count]]

    def likeliest(self, row: int, count: int) -> list[Body]:
        return [self.bodies[column] for column in np.argsort(-self.masses[row], kind="stable")[:count]]

    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray:
        return np.log(self.masses[row, [self.columns[body] for body in bodies]])

    def refit(self, targets: Weights, steps: int) -> None:
        for masses, weights in zip(self.masses, targets, strict=True):
            if weights:
                masses /= 2
                masses[[self.columns[body] for body in weights]] += (
                    np.array([*weights.values()]) / sum(weights.values()) / 2
                )


class LstmGenerator(nn.Module):
    """Reads the query relation, then writes a body's operators one by one, and an end token."""

    forbidden: Tensor

    def __init__(self, asked: np.ndarray, walkable: np.ndarray, length: int, hidden: int = 128) -> None:
        super().__init__()
        self.asked, self.length, self.end = asked, length, len(walkable)
        self.embedding = nn.Embedding(self.end + 1, hidden // 2)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.output = nn.Linear(hidden, self.end + 1)
        forbidden = np.tile(np.r_[~walkable, False], (length + 1, 1))  # [position, token]
        forbidden[0, -1] = forbidden[-1, :-1] = True
        self.register_buffer("forbidden", torch.as_tensor(forbidden))

    def _next(self, heads: Tensor, tokens: Tensor, position: int, state: tuple | None = None) -> tuple[Tensor, tuple]:
        """Log-probabilities [B, n, tokens] of what follows each of tokens [B, n], which stand from `position` on."""
        inputs = torch.cat([self.embedding(tokens), self.embedding(heads)[:, None].expand(-1, tokens.shape[1], -1)], -1)
        hidden, state = self.lstm(inputs, state)
        logits = self.output(hidden).masked_fill(self.forbidden[position : position + tokens.shape[1]], -1e4)
        return logits.log_softmax(-1), state

    def _encode(self, row: int, bodies: Sequence[Body]) -> Tensor:
        """[M, length + 2]: the query relation, the body, and end tokens."""
        rows = [(self.asked[row], *body, *[self.end] * (self.length + 1 - len(body))) for body in bodies]
        return torch.as_tensor(np.array(rows, np.int64).reshape(-1, self.length + 2), device=self.forbidden.device)

    def _log_priors(self, tokens: Tensor) -> Tensor:
        log_chances = self._next(tokens[:, 0], tokens[:, :-1], 0)[0].gather(2, tokens[:, 1:, None])[..., 0]
        return (log_chances * (tokens[:, :-1] != self.end)).sum(1)

    @torch.no_grad()
    def log_priors(self, row: int, bodies: list[Body]) -> np.ndarray:
        return self._log_priors(self._encode(row, bodies)).cpu().numpy() if bodies else np.empty(0)

    @torch.no_grad()
    def sample(self, row: int, count: int) -> list[Body]:
        tokens, state = self._encode(row, [()] * 2 * count)[:, :1], None  # twice as many, for many come up again
        for position in range(self.length):
            log_chances, state = self._next(tokens[:, 0], tokens[:, -1:], position, state)
            tokens = torch.cat([tokens, torch.multinomial(log_chances[:, 0].exp(), 1)], dim=1)
        drawn = (tuple(itertools.takewhile(lambda token: token != self.end, body)) for body in tokens[:, 1:].tolist())
        return list(dict.fromkeys(drawn))[:count]

    @torch.no_grad()
    def likeliest(self, row: int, count: int) -> list[Body]:
        """By beam search."""
        tokens, state = self._encode(row, [()])[:, :1], None
        scores = self.output.bias.new_zeros(1)
        whole: list[tuple[float, Body]] = []
        for position in range(self.length + 1):
            log_chances, state = self._next(tokens[:, 0], tokens[:, -1:], position, state)
            scores = scores[:, None] + log_chances[:, 0]
            whole += zip(scores[:, -1].tolist(), map(tuple, tokens[:, 1:].tolist()), strict=True)
            scores, best = scores[:, :-1].flatten().topk(min(count, len(tokens) * self.end))
            tokens = torch.cat([tokens[best // self.end], best[:, None] % self.end], dim=1)
            state = tuple(part[:, best // self.end] for part in state)
        return [body for score, body in sorted(whole, reverse=True)[:count] if score > -1e3]

    def refit(self, targets: Weights, steps: int, batch_size: int = 384) -> None:
        if not any(targets):
            return
        tokens = torch.cat([self._encode(row, list(weights)) for row, weights in enumerate(targets)])
        shares = np.concatenate(
            [np.array([*weights.values()]) / sum(weights.values()) for weights in targets if weights]
        )
        chances = torch.as_tensor(shares.cumsum() / shares.sum(), device=tokens.device)
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        progress = Progress("Fitting the generator", steps)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.01 * min((step + 1) / 10, 1, 2 * (1 - step / steps))
            drawn = torch.searchsorted(chances, torch.rand(batch_size, device=tokens.device)).clamp_max(len(tokens) - 1)
            optimizer.zero_grad()
            (-self._log_priors(tokens[drawn]).mean()).backward()
            optimizer.step()
            progress.advance()
