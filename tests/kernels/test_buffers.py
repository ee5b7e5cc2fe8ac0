"""The driver that relaunches a kernel until all queries are done."""

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.buffers import launch_in_rounds

ROWS = [[10, 11], [], [30], [40, 41, 42], [50]]  # by query


def thread_output(queries):
    sizes = np.full(len(ROWS), NONE)
    sizes[queries] = [len(ROWS[b]) for b in queries]
    unused_space = [-7, -7]
    return sizes, np.array([row for b in queries for row in ROWS[b]] + unused_space)


def test_the_rows_of_all_threads_and_launches_come_in_the_order_of_the_queries():
    claimed = {0: [[1, 2], [], [0, 3]], 4: [[4]]}  # each thread's queries, by the number done before the launch
    rounds = launch_in_rounds(lambda done: list(map(thread_output, claimed[done])), len(ROWS))
    assert [[array.tolist() for array in arrays] for arrays in rounds] == [
        [[0, 1, 2, 3], [0, 2, 2, 3, 6], [10, 11, 30, 40, 41, 42]],
        [[4], [0, 1], [50]],
    ]
