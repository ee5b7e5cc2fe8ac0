"""The steps that the models are made of. Each `*_backward` turns g = ∂L/∂output into ∂L/∂inputs."""

import numpy as np

TINY = 1e-20


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def softmax_backward(s: np.ndarray, g: np.ndarray) -> np.ndarray:
    # ∂s_j/∂z_i = s_j (δ_ij − s_i), so ∂L/∂z_i = s_i (g_i − g·s).
    return s * (g - (g * s).sum(axis=-1, keepdims=True))


def hop(u: np.ndarray, a: np.ndarray, operators: np.ndarray) -> np.ndarray:
    """v = Σ_k a[k] · u M_k."""
    return a @ (u @ operators)


def hop_backward(u: np.ndarray, a: np.ndarray, operators: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # ∂L/∂u = Σ_k a[k] · M_k g, and ∂L/∂a[k] = u · M_k g.
    pulled = operators @ g  # [K, N]
    return a @ pulled, pulled @ u


def normalize(v: np.ndarray) -> np.ndarray:
    """u = v / Σv. A state with no mass stays as it is."""
    return v / v.sum() if v.sum() > TINY else v


def normalize_backward(v: np.ndarray, g: np.ndarray) -> np.ndarray:
    # ∂u_j/∂v_i = (δ_ij − u_j) / Σv, so ∂L/∂v_i = (g_i − g·u) / Σv.
    return (g - g @ normalize(v)) / v.sum() if v.sum() > TINY else g


def mass_loss(p: np.ndarray, answer: int) -> tuple[float, np.ndarray]:
    """L = −log max(p_y, ε), and ∂L/∂p: −1/p_y at the answer, or 0 where the clamp holds."""
    g = np.zeros_like(p)
    if p[answer] >= TINY:
        g[answer] = -1 / p[answer]
    return -np.log(max(p[answer], TINY)), g


def chain(u: np.ndarray, a: np.ndarray, operators: np.ndarray, normalized: bool) -> list[np.ndarray]:
    """The states u_0 … u_T of one chain under attention a [T, K]."""
    states = [u]
    for step in a:
        v = hop(states[-1], step, operators)
        states.append(normalize(v) if normalized else v)
    return states


def chain_backward(
    states: list[np.ndarray], a: np.ndarray, operators: np.ndarray, normalized: bool, g: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """∂L/∂a and each hop's ∂L/∂v from g = ∂L/∂u_T: undo each step, the last first."""
    g_a = np.zeros_like(a)
    g_v = np.zeros((len(a), len(g)))
    for t in reversed(range(len(a))):
        if normalized:
            g = normalize_backward(hop(states[t], a[t], operators), g)
        g_v[t] = g
        g, g_a[t] = hop_backward(states[t], a[t], operators, g)
    return g_a, g_v
