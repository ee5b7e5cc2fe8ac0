"""The encoding of a clause as a row of integers. See `nsrules.rules.clauses.Clause` for the meaning of each part."""

import numpy as np

from nsrules.graph.queries import NONE
from nsrules.kernels.runtime.checks import require_ids

HEAD = 0  # an operator
CONSTANT = 1  # the entity in the head, or NONE for a cyclic clause, or SELF
END = 2  # the entity in which the body ends, or NONE, or SELF
LENGTH = 3  # of the body
BODY = 4  # the first of its operators; the row is padded with NONE

SELF = -2  # the constant of a clause that concludes a self-loop, and the end of a body whose last step is one


def check_rows(rows: np.ndarray, entity_count: int, relation_count: int, linked: bool = False) -> None:
    """Raise ValueError if a clause of `rows` [M, BODY + L] has an id out of range, or lacks a required body.

    With `linked`, a cyclic body may also have wildcard steps.
    """
    bodies = rows[:, BODY:]
    lengths = rows[:, LENGTH]
    require_ids("heads", rows[:, HEAD], 0, 2 * relation_count)
    require_ids("constants", rows[:, CONSTANT], SELF, entity_count)
    require_ids("ends", rows[:, END], SELF, entity_count)
    require_ids("lengths", lengths, 0, bodies.shape[1] + 1)
    in_use = np.arange(bodies.shape[1]) < lengths[:, None]
    may_be_linked = (rows[:, CONSTANT, None] == NONE) & (rows[:, END, None] == NONE) & linked
    is_linked = may_be_linked & (bodies == 2 * relation_count)
    require_ids("operators", bodies[in_use & ~is_linked], 0, 2 * relation_count)
    needs_a_body = (rows[:, CONSTANT] == NONE) | (rows[:, END] != NONE)
    if (needs_a_body & (lengths == 0)).any():
        raise ValueError("Expected a body in every clause that is cyclic or has an end, but one has none.")
