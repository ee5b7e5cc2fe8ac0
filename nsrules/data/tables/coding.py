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
_FACTS_PER_CHUNK = 5000
_FEW = 1_000_000  # names, counting repeats


def blocks(items: Iterable[Item], size: int = _BLOCK) -> Iterator[list[Item]]:
    """The items in lists of `size`. The last may be shorter."""
    rest = iter(items)
    while block := list(itertools.islice(rest, size)):
        yield block


def used_codes(parts: Iterable[np.ndarray], code_count: int) -> list[int]:
    """Return the distinct codes that occur in any of the arrays, in ascending order."""
    is_used = np.zeros(code_count, bool)
    for codes in parts:
        is_used[codes] = True
    return np.flatnonzero(is_used).tolist()


class Codes:
    """Numbers names as they first appear, entities and relations alike."""

    def __init__(self) -> None:
        self.of: dict[str, int] = defaultdict(itertools.count().__next__)  # looking a new name up gives it a code

    def rows(self, triples: Iterable[Triple]) -> np.ndarray:
        """The codes [F, 3] of these triples."""
        names = itertools.chain.from_iterable(triples)
        parts = [self._one_by_one(itertools.islice(names, _FEW))]
        if len(parts[0]) == _FEW:
            import pyarrow

            parts += self._in_bulk(names)
            pyarrow.default_memory_pool().release_unused()
        return np.concatenate(parts).reshape(-1, 3)

    def _one_by_one(self, names: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self.of.__getitem__, names), np.int32)

    def _in_bulk(self, names: Iterable[str]) -> list[np.ndarray]:
        """Dictionary encoding by Arrow, which is three times as fast as a dict that has outgrown the cache."""
        import pyarrow

        chunks = [pyarrow.array(block, pyarrow.large_string()) for block in blocks(names, 3 * _FACTS_PER_CHUNK)]
        if not chunks:
            return []
        chunks = pyarrow.chunked_array(chunks).dictionary_encode().chunks
        codes = self._one_by_one(chunks[-1].dictionary.to_pylist())  # the last chunk's dictionary has every name
        return [codes[chunk.indices.to_numpy()] for chunk in chunks]

    def triples(self, coded: np.ndarray) -> list[Triple]:
        """The triples that these codes [F, 3] stand for."""
        names = list(self.of)
        return [(names[head], names[relation], names[tail]) for head, relation, tail in coded.tolist()]
