"""The controllers. `forward` returns one query relation's logits, and a function that backpropagates through them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

Parameters = dict[str, np.ndarray]


class Logits(NamedTuple):
    operators: np.ndarray  # [J, T, K]
    memory: np.ndarray | None  # [J, T + 1, T + 1]
    # (∂L/∂operators, ∂L/∂memory, the gradients to add to)
    backward: Callable[[np.ndarray, np.ndarray | None, Parameters], None]


class Controller(Protocol):
    def forward(self, parameters: Parameters, row: int) -> Logits: ...


@dataclass(frozen=True)
class Table:
    """z = own[row] + shared; with a basis of D blocks, z = own[row] · basis / √D + shared."""

    shape: tuple[int, ...]  # (J, T, K)
    name: str = "controller.logits"

    def forward(self, parameters: Parameters, row: int) -> Logits:
        own, shared, basis = (f"{self.name}.{part}" for part in ("own", "shared", "basis"))
        mix = parameters[own][row]
        root = np.sqrt(len(mix))
        z = mix @ parameters[basis] / root if basis in parameters else mix
        if shared in parameters:
            z = z + parameters[shared]

        def backward(g: np.ndarray, _: np.ndarray | None, gradients: Parameters) -> None:
            g = g.ravel()
            if basis in parameters:
                gradients[own][row] += parameters[basis] @ g / root
                gradients[basis] += np.outer(mix, g) / root
            else:
                gradients[own][row] += g
            if shared in parameters:
                gradients[shared] += g

        return Logits(z.reshape(self.shape).copy(), None, backward)


@dataclass(frozen=True)
class PrunedTable:
    """z[k] = its own value if k is kept and alive, and otherwise the shared value "rest" (0 if there is none)."""

    width: int
    kept: np.ndarray  # [Q, ..., n]
    alive: np.ndarray
    name: str = "controller"

    def forward(self, parameters: Parameters, row: int) -> Logits:
        named, rest = f"{self.name}.named", f"{self.name}.rest"
        chosen = np.eye(self.width)[self.kept[row]] * self.alive[row][..., None]  # [..., n, K] one-hot
        unnamed = 1 - chosen.sum(axis=-2)
        z = np.einsum("...n,...nk->...k", parameters[named][row], chosen)
        if rest in parameters:
            z += unnamed * parameters[rest][row]

        def backward(g: np.ndarray, _: np.ndarray | None, gradients: Parameters) -> None:
            gradients[named][row] += np.einsum("...k,...nk->...n", g, chosen)
            if rest in parameters:  # it is used at many positions, whose gradients add
                gradients[rest][row] += (g * unnamed).sum(axis=-1, keepdims=True)

        return Logits(z, None, backward)


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def _lstm(x: np.ndarray, w: np.ndarray, u: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, Callable]:
    """Return outputs [steps, H] for inputs x [steps, H], and a function for backpropagation through time.

    (i, f, g, o) = (σ, σ, tanh, σ)(x_t W + h_{t−1} U + bias);  c_t = f c_{t−1} + i g;  h_t = o tanh c_t.
    """
    h, c = np.zeros((2, len(x) + 1, len(u)))  # row t holds the state before step t
    gates = []
    for t in range(len(x)):
        z_i, z_f, z_g, z_o = np.split(x[t] @ w + h[t] @ u + bias, 4)
        i, f, g, o = _sigmoid(z_i), _sigmoid(z_f), np.tanh(z_g), _sigmoid(z_o)
        c[t + 1] = f * c[t] + i * g
        h[t + 1] = o * np.tanh(c[t + 1])
        gates.append((i, f, g, o))

    def backward(g_outputs: np.ndarray) -> tuple[np.ndarray, ...]:
        g_z = np.zeros((len(x), len(bias)))
        g_h, g_c = np.zeros((2, len(u)))  # the gradients from later steps
        for t in reversed(range(len(x))):
            i, f, g, o = gates[t]
            squashed = np.tanh(c[t + 1])
            g_h = g_h + g_outputs[t]  # h_t feeds the output and the next step
            g_c = g_c + g_h * o * (1 - squashed**2)  # c_t feeds h_t and c_{t+1}
            # σ' = σ(1 − σ) and tanh' = 1 − tanh².
            g_z_i = g_c * g * i * (1 - i)
            g_z_f = g_c * c[t] * f * (1 - f)
            g_z_g = g_c * i * (1 - g**2)
            g_z_o = g_h * squashed * o * (1 - o)
            g_z[t] = np.concatenate([g_z_i, g_z_f, g_z_g, g_z_o])
            g_h = u @ g_z[t]
            g_c = g_c * f
        return g_z @ w.T, x.T @ g_z, h[:-1].T @ g_z, g_z.sum(axis=0)  # for x, W, U and the bias

    return h[1:], backward


@dataclass(frozen=True)
class Lstm:
    """One LSTM per chain, or two if bidirectional, over the query relation T times.

    With outputs h_t, the operator logits are z_t = h_t W + b for t < T. An end token gives one more output h_T, and
    with it the memory logits m[t, τ] = h_t · h_τ. It changes no earlier output of a forward LSTM, but all those of a
    backward one. So a bidirectional controller reads it only with `memory`, which Neural-LP needs and DRUM does not.
    """

    rank: int
    length: int
    bidirectional: bool = False
    memory: bool = False

    def initial(self, queries: int, operators: int, rng: np.random.Generator, hidden: int = 128) -> Parameters:
        """Sample initial parameters as the published systems do, for these numbers of query relations and operators."""
        directions = 2 if self.bidirectional else 1
        count = directions * self.rank
        tokens = rng.uniform(-1, 1, (queries + 1, hidden))
        glorot = np.sqrt(6 / (2 * hidden + 4 * hidden))
        bias = np.zeros((count, 1, 4 * hidden))
        bias[..., hidden : 2 * hidden] = 1  # the forget gate's
        return {
            "controller.embedding": tokens / np.linalg.norm(tokens, axis=1, keepdims=True),
            "controller.input_weight": rng.uniform(-glorot, glorot, (count, hidden, 4 * hidden)),
            "controller.hidden_weight": rng.uniform(-glorot, glorot, (count, hidden, 4 * hidden)),
            "controller.bias": bias,
            "controller.output_weight": rng.normal(size=(directions * hidden, operators)),
            "controller.output_bias": np.zeros(operators),
        }

    def forward(self, parameters: Parameters, row: int) -> Logits:
        embedding, output, output_bias = (f"controller.{n}" for n in ("embedding", "output_weight", "output_bias"))
        w, u, bias = (f"controller.{n}" for n in ("input_weight", "hidden_weight", "bias"))
        tokens = [row] * self.length
        reads_end = self.memory or not self.bidirectional
        if reads_end:
            tokens.append(-1)
        size = parameters[embedding].shape[1]
        orders = [slice(None)]
        if self.bidirectional:
            orders.append(slice(None, None, -1))

        h = np.zeros((self.rank, len(tokens), len(orders) * size))
        runs = []
        for direction, order in enumerate(orders):
            columns = slice(direction * size, (direction + 1) * size)
            x = parameters[embedding][tokens[order]]
            for j in range(self.rank):
                n = direction * self.rank + j  # which LSTM
                outputs, lstm_backward = _lstm(x, parameters[w][n], parameters[u][n], parameters[bias][n, 0])
                h[j, order, columns] = outputs
                runs.append((n, j, order, columns, lstm_backward))

        def backward(g_operators: np.ndarray, g_memory: np.ndarray | None, gradients: Parameters) -> None:
            gradients[output] += np.einsum("jth,jtk->hk", h[:, : self.length], g_operators)
            gradients[output_bias] += g_operators.sum(axis=(0, 1))
            g_h = np.zeros_like(h)
            g_h[:, : self.length] = g_operators @ parameters[output].T
            if g_memory is not None:  # h_t appears on both sides of the dot products
                g_h += (g_memory + g_memory.mT) @ h
            for n, j, order, columns, lstm_backward in runs:
                g_x, g_w, g_u, g_bias = lstm_backward(g_h[j, order, columns])
                np.add.at(gradients[embedding], tokens[order], g_x)
                gradients[w][n] += g_w
                gradients[u][n] += g_u
                gradients[bias][n] += g_bias

        operators = h[:, : self.length] @ parameters[output] + parameters[output_bias]
        return Logits(operators, h @ h.mT if reads_end else None, backward)
