"""The degree features of the entities in one query's subgraph, at a cost independent of the graph's size.

`Profiles` groups the entities that have the same features. A *kind* is such a group, renumbered from 0 for one query,
so that a function of the features is computed once per kind. The sampled groups come first. The source and the answer
follow with a kind each, because hiding changes their degrees. The groups of the other rows come last.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph.profiles import Profiles
from nsrules.graph.queries import NONE
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, UNSEEN, KindScratch, LocalIndex
from nsrules.kernels.chains.subgraph import PREFETCH_DISTANCE
from nsrules.kernels.runtime.compiling import builder, helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.walkable import KernelQuery


class Kinds(NamedTuple):
    """One query's kinds. A kind's features are its group's *terms*, one per operator, corrected by `changes`."""

    profiles: Profiles
    columns: np.ndarray  # [2R] each operator's column
    of_group: np.ndarray  # [G] each group's kind, or UNSEEN
    of_row: np.ndarray  # the kind of each row
    groups: np.ndarray  # [kinds] each kind's group
    changes: np.ndarray  # records of what hiding adds to the features `has` and `log` of a `kind` in a `column`


@builder
def find_kinds(
    profiles: Profiles,
    query: KernelQuery,
    local: LocalIndex,
    scratch: KindScratch,
    sampled: np.ndarray,
    first_row: int,
    last_row: int,
) -> Kinds:
    """Return the kinds of the `sampled` groups and of a range of rows. Call `reset_kinds` before the next query."""
    kind_count = _number_kinds(profiles, local, scratch, sampled, first_row, last_row)
    change_count = _add_end_kinds(profiles, query, local, scratch, len(sampled))
    groups = scratch.groups[:kind_count]
    return Kinds(profiles, local.columns, scratch.of_group, scratch.of_row, groups, scratch.changes[:change_count])


@helper
def reset_kinds(kinds: Kinds) -> None:
    """Reset the scratch for the next `find_kinds`. All fields of `kinds` except `of_group` stay valid."""
    for group in kinds.groups:
        kinds.of_group[group] = UNSEEN


@inlined
def terms_of(kinds: Kinds, kind: int) -> range:
    """Return the range of a kind's terms in the profiles."""
    group = kinds.groups[kind]
    return range(unsigned(kinds.profiles.starts[group]), unsigned(kinds.profiles.starts[group + 1]))


@inlined
def column_of(kinds: Kinds, term: int) -> int:
    """Return the column of a term's operator."""
    return kinds.columns[kinds.profiles.operators[term]]


@helper
def _number_kinds(
    profiles: Profiles, local: LocalIndex, scratch: KindScratch, sampled: np.ndarray, first_row: int, last_row: int
) -> int:
    """Assign a kind to each sampled group and to the group of each row, and return the number of kinds."""
    for kind, group in enumerate(sampled):
        scratch.of_group[group] = kind
        scratch.groups[kind] = group

    count = unsigned(len(sampled) + 2)  # two kinds are reserved for the source and the answer
    highest_row = unsigned(last_row - 1)
    for row in range(unsigned(first_row), unsigned(last_row)):
        far = local.entities[min(row + unsigned(4 * PREFETCH_DISTANCE), highest_row)]
        near = local.entities[min(row + unsigned(2 * PREFETCH_DISTANCE), highest_row)]
        prefetch(profiles.groups, far)
        prefetch(scratch.of_group, profiles.groups[near])

        # Take the group's kind, or else the next free one, without a branch (as in `extract_subgraph`).
        group = profiles.groups[local.entities[row]]
        kind = min(unsigned(scratch.of_group[group]), count)
        scratch.of_group[group] = kind
        scratch.of_row[row] = kind
        scratch.groups[count] = group
        count += unsigned(kind == count)
    return signed(count)


@helper
def _add_end_kinds(
    profiles: Profiles, query: KernelQuery, local: LocalIndex, scratch: KindScratch, first_kind: int
) -> int:
    """Assign kinds to the source and the answer, record how hiding changes their features, and count the changes."""
    count = 0
    for side in (AT_SOURCE, AT_ANSWER):
        entity = query.answer if side == AT_ANSWER and query.answer != NONE else query.source
        kind = first_kind + side
        group = profiles.groups[entity]
        scratch.groups[kind] = group
        scratch.of_row[local.rows[entity]] = kind

        for term in range(profiles.starts[group], profiles.starts[group + 1]):
            operator = profiles.operators[term]
            if local.rescalings[operator, side] == 0:  # no edge of this segment is hidden
                continue
            edges_left = np.rint(math.expm1(profiles.logs[term])) - 1
            change = scratch.changes[count]
            count += 1
            change.kind = kind
            change.column = local.columns[operator]
            change.has = -1 if edges_left == 0 else 0
            change.log = math.log1p(edges_left) - profiles.logs[term]
    return count
