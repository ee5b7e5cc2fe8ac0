"""Encode names as integers while reading, so that a large file is never held in memory as text."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from nsrules.graph import Triple

Item = TypeVar("Item")
# Rows per batch. Built-ins process a whole batch much faster than a Python loop, but larger batches trigger the garbage
# collector.
_BATCH_SIZE = 256
_FACTS_PER_CHUNK = 5000
_MAX_DICT_ENCODED = 1_000_000  # names, counting repeats; the rest are encoded by Arrow


def batched(items: Iterable[Item], size: int = _BATCH_SIZE) -> Iterator[list[Item]]:
    """Yield the items in lists of `size`. The last may be shorter."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def used_codes(parts: Iterable[np.ndarray], code_count: int) -> list[int]:
    """Return the distinct codes that occur in any of the arrays, in ascending order."""
    is_used = np.zeros(code_count, bool)
    for codes in parts:
        is_used[codes] = True
    return np.flatnonzero(is_used).tolist()


class NameEncoder:
    """Gives each name an integer code, in order of first appearance. Entities and relations share the codes."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = defaultdict(itertools.count().__next__)  # looking up a new name assigns its code

    def encode(self, triples: Iterable[Triple]) -> np.ndarray:
        """Return the codes [F, 3] of these triples."""
        names = itertools.chain.from_iterable(triples)
        parts = [self._one_by_one(itertools.islice(names, _MAX_DICT_ENCODED))]
        if len(parts[0]) == _MAX_DICT_ENCODED:
            import pyarrow

            parts += self._in_bulk(names)
            pyarrow.default_memory_pool().release_unused()
        return np.concatenate(parts).reshape(-1, 3)

    def _one_by_one(self, names: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self.codes.__getitem__, names), np.int32)

    def _in_bulk(self, names: Iterable[str]) -> list[np.ndarray]:
        """Use Arrow's dictionary encoding, which is three times as fast as a dict that has outgrown the CPU cache."""
        import pyarrow

        chunks = [pyarrow.array(batch, pyarrow.large_string()) for batch in batched(names, 3 * _FACTS_PER_CHUNK)]
        if not chunks:
            return []
        chunks = pyarrow.chunked_array(chunks).dictionary_encode().chunks
        codes = self._one_by_one(chunks[-1].dictionary.to_pylist())  # the last chunk's dictionary has every name
        return [codes[chunk.indices.to_numpy()] for chunk in chunks]

    def decode(self, coded: np.ndarray) -> list[Triple]:
        """Return the triples of names for these codes [F, 3]."""
        names = list(self.codes)
        return [(names[head], names[relation], names[tail]) for head, relation, tail in coded.tolist()]
