"""A hash set with open addressing and linear probing, by which the miner skips the rules that it has seen."""

import numpy as np

from nsrules.kernels.runtime.compiling import ONE, kernel, unsigned
from nsrules.kernels.runtime.splitmix import GOLDEN_GAMMA, mix

_EMPTY = unsigned(0)


class HashSet:
    """A set of rows of integers. It holds only their 63-bit hashes, so a row costs 16 to 32 bytes."""

    def __init__(self) -> None:
        self.table = np.zeros(1024, np.uint64)  # its length is a power of two, and it is at most half full
        self.size = 0

    def add(self, rows: np.ndarray) -> np.ndarray:
        """Add the rows [M, width], and return those that were new, each once."""
        needed = 2 * (self.size + len(rows))
        if needed > len(self.table):
            held = self.table[self.table != _EMPTY]
            self.table = np.zeros(2 ** needed.bit_length(), np.uint64)
            _insert(self.table, held)
        new_rows = rows[_insert(self.table, _hash_rows(rows))]
        self.size += len(new_rows)
        return new_rows


@kernel
def _hash_rows(rows: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(rows), np.uint64)
    for m in range(len(rows)):
        value = GOLDEN_GAMMA
        for number in rows[m]:
            positive = unsigned(number + 3)  # the lowest number in a clause is −2
            value = mix(value + positive) + GOLDEN_GAMMA
        hashes[m] = value | ONE  # never _EMPTY
    return hashes


@kernel
def _insert(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Put the hashes into the table one after another, and return whether each was new."""
    is_new = np.empty(len(hashes), np.bool_)
    mask = unsigned(len(table) - 1)
    for m in range(len(hashes)):
        slot = (hashes[m] >> ONE) & mask
        while table[slot] != _EMPTY and table[slot] != hashes[m]:
            slot = (slot + ONE) & mask
        is_new[m] = table[slot] == _EMPTY
        table[slot] = hashes[m]
    return is_new
