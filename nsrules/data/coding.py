"""Names to numbers while reading, so that a large file is never held as text."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from nsrules.graph import Triple

Item = TypeVar("Item")
# Rows. Whole blocks go through Python's built-ins at a fraction of a loop's cost; larger ones wake the collector.
_BLOCK = 256


def blocks(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, _BLOCK)), [])


class Codes:
    """Numbers names as they first appear, entities and relations alike."""

    def __init__(self) -> None:
        self.of: dict[str, int] = defaultdict(itertools.count().__next__)

    def rows(self, triples: Iterable[Triple]) -> np.ndarray:
        """[F, 3]."""
        return np.fromiter(map(self.of.__getitem__, itertools.chain.from_iterable(triples)), np.int32).reshape(-1, 3)

    def triples(self, coded: np.ndarray) -> list[Triple]:
        names = list(self.of)
        return [(names[head], names[relation], names[tail]) for head, relation, tail in coded.tolist()]
