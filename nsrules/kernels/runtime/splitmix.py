"""SplitMix64, as a hash function and as a random number generator with one 64-bit word of state."""

import numpy as np

from nsrules.kernels.runtime.compiling import inlined, signed, unsigned

GOLDEN_GAMMA = unsigned(0x9E3779B97F4A7C15)


@inlined
def mix(value: int) -> int:
    """Scramble the bits of an unsigned word."""
    value = (value ^ (value >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return value ^ (value >> unsigned(31))


@inlined
def random_below(state: np.ndarray, bound: int) -> int:
    """Advance `state` [1], and return a random integer in [0, bound) by Lemire's multiply-and-shift method."""
    state[0] += GOLDEN_GAMMA
    upper_half = mix(state[0]) >> unsigned(32)
    return signed((upper_half * unsigned(bound)) >> unsigned(32))
