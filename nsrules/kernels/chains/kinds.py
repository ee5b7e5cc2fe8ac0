"""The features of one query's entities, at a cost that does not grow with the graph.

The query's *kinds* are the groups of `Profiles` that it needs, numbered from 0: first the sampled groups, then its
source and its answer, whose degrees hiding has changed, and then the groups of the other listed entities.
"""

import math
from typing import NamedTuple

import numpy as np

from nsrules.graph.profiles import Profiles
from nsrules.graph.queries import NONE
from nsrules.kernels.chains.scratch import AT_ANSWER, AT_SOURCE, UNSEEN, KindScratch, Listing
from nsrules.kernels.chains.unfolding import AHEAD
from nsrules.kernels.runtime.compiling import builder, helper, inlined, signed, unsigned
from nsrules.kernels.runtime.intrinsics import prefetch
from nsrules.kernels.runtime.walkable import Query


class Kinds(NamedTuple):
    """A kind has the terms of its group, one for each operator that the members have, and then its changes."""

    profiles: Profiles
    columns: np.ndarray  # [2R] each operator's column
    of_group: np.ndarray  # [G] each group's kind, or UNSEEN
    of_row: np.ndarray  # each listed entity's kind
    groups: np.ndarray  # [kinds] each kind's group
    changes: np.ndarray  # what hiding adds to the features `has` and `log` of a `kind` in a `column`


@builder
def find_kinds(
    profiles: Profiles,
    query: Query,
    listing: Listing,
    scratch: KindScratch,
    sampled: np.ndarray,
    first_row: int,
    last_row: int,
) -> Kinds:
    """Return the kinds of the `sampled` groups and of a range of rows. Call `forget_kinds` before the next query."""
    kind_count = _number_kinds(profiles, listing, scratch, sampled, first_row, last_row)
    change_count = _describe_ends(profiles, query, listing, scratch, len(sampled))
    groups = scratch.groups[:kind_count]
    return Kinds(profiles, listing.columns, scratch.of_group, scratch.of_row, groups, scratch.changes[:change_count])


@helper
def forget_kinds(kinds: Kinds) -> None:
    """Leave the scratch as `find_kinds` expects it. Only `of_group` loses its meaning."""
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
    profiles: Profiles, listing: Listing, scratch: KindScratch, sampled: np.ndarray, first_row: int, last_row: int
) -> int:
    """Give a kind to each sampled group and to the group of each row, and return the number of kinds."""
    for kind, group in enumerate(sampled):
        scratch.of_group[group] = kind
        scratch.groups[kind] = group

    count = unsigned(len(sampled) + 2)  # two are kept for the ends
    highest_row = unsigned(last_row - 1)
    for row in range(unsigned(first_row), unsigned(last_row)):
        far = listing.entities[min(row + unsigned(4 * AHEAD), highest_row)]
        near = listing.entities[min(row + unsigned(2 * AHEAD), highest_row)]
        prefetch(profiles.groups, far)
        prefetch(scratch.of_group, profiles.groups[near])

        # The group's kind if it has one, and otherwise the next: without a branch, as `unfold` numbers its rows.
        group = profiles.groups[listing.entities[row]]
        kind = min(unsigned(scratch.of_group[group]), count)
        scratch.of_group[group] = kind
        scratch.of_row[row] = kind
        scratch.groups[count] = group
        count += unsigned(kind == count)
    return signed(count)


@helper
def _describe_ends(profiles: Profiles, query: Query, listing: Listing, scratch: KindScratch, first_kind: int) -> int:
    """Give the source and the answer kinds of their own, list what hiding does to them, and count those changes."""
    count = 0
    for side in (AT_SOURCE, AT_ANSWER):
        entity = query.answer if side == AT_ANSWER and query.answer != NONE else query.source
        kind = first_kind + side
        group = profiles.groups[entity]
        scratch.groups[kind] = group
        scratch.of_row[listing.rows[entity]] = kind

        for term in range(profiles.starts[group], profiles.starts[group + 1]):
            operator = profiles.operators[term]
            if listing.gains[operator, side] == 0:  # the segment loses nothing
                continue
            edges_left = np.rint(math.expm1(profiles.logs[term])) - 1
            change = scratch.changes[count]
            count += 1
            change.kind = kind
            change.column = listing.columns[operator]
            change.has = -1 if edges_left == 0 else 0
            change.log = math.log1p(edges_left) - profiles.logs[term]
    return count
