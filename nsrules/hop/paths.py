"""Which paths a model walks, and what their edges are worth."""

from typing import NamedTuple


class Paths(NamedTuple):
    length: int
    damping: float = 0.0  # an edge's value is (the size of its fan × that of its inverse's)^−damping
    no_return: bool = False  # no edge leads back onto the source
    widest: int | None = None  # no path leaves by a fan of more edges than this
