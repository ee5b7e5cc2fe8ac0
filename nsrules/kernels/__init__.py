"""All the Numba code, with the launchers that check its arguments."""
