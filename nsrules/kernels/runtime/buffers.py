"""Output whose size is not known in advance: arrays that grow, and buffers that are filled over several launches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nsrules.graph import spans
from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.compiling import builder

ThreadOutput = Sequence[np.ndarray]


def launch_in_rounds(launch: Callable[[int], Sequence[ThreadOutput]], query_count: int) -> Iterator[list[np.ndarray]]:
    """Relaunch a kernel until all queries are done, and yield the rows of each launch in the order of the queries.

    `launch(done)` runs threads that claim queries from number `done` on, until their buffers are full. Each thread
    returns `(sizes, *columns)`. `sizes` [B] is its number of rows per query, or NONE for a query that it did not take,
    and each column holds those rows, query after query.

    This yields `[queries, starts, *columns]`: the Q queries that the launch finished, and [Q + 1] their first rows.
    """
    done = 0
    while done < query_count:
        outputs = launch(done)
        sizes = np.max([output[0] for output in outputs], axis=0)
        queries = np.flatnonzero(sizes != NONE)
        starts = np.append(0, sizes[queries].cumsum())
        yield [queries, starts, *_merge_columns(outputs, queries, starts)]
        done += len(queries)


def _merge_columns(outputs: Sequence[ThreadOutput], queries: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Interleave the threads' columns, so that the rows of `queries[i]` begin at `starts[i]`."""
    _, *first_columns = outputs[0]
    if len(outputs) == 1:
        return [column[: starts[-1]] for column in first_columns]
    merged = [np.empty(starts[-1], column.dtype) for column in first_columns]
    for sizes, *columns in outputs:
        taken = np.flatnonzero(sizes[queries] != NONE)
        _, rows = spans(starts[taken], starts[taken + 1])
        for target, column in zip(merged, columns, strict=True):
            target[rows] = column[: len(rows)]
    return merged


@builder
def grown(buffer: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of a 1-D array with capacity for 4 × `size` elements, so that it rarely needs to grow again."""
    longer = np.empty(4 * size, buffer.dtype)
    for i in range(len(buffer)):  # a loop compiles much faster than a slice assignment
        longer[i] = buffer[i]
    return longer
