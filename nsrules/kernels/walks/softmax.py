"""Signed DRUM's prior and loss for one query, at a cost that does not grow with the graph.

The query's *kinds* are the groups of `Profiles` that it needs: the stand-ins, then its source and its answer, whose
degrees hiding has changed, then the groups of the other listed entities. Entities that are not listed enter the softmax
through the stand-ins, and are never visited.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nsrules.kernels.hop import AHEAD, UNSEEN, fan_of, helper, inlined
from nsrules.kernels.lanes import LANES, exp, lane_max, lane_sum, load, maximum, prefetch, store, zeros


class Kinds(NamedTuple):
    """One thread's scratch, like `Room`."""

    of_group: np.ndarray  # [G] UNSEEN between queries
    of_row: np.ndarray  # [N] each listed entity's kind
    groups: np.ndarray  # [G + 2] each kind's group
    changes: np.ndarray  # [2 × 2R] what hiding does to the two ends' terms: kind, column, has, log


@helper
def describe(
    batch: Any, b: int, room: Any, first: int, last: int, profiles: Any, stand_ins: Any, kinds: Any
) -> tuple[int, int]:
    """Fill `kinds` for these rows of query b's list. Returns the numbers of kinds and of changes."""
    count, changed = len(stand_ins), 0
    for kind in range(np.uint64(count)):
        kinds.of_group[stand_ins[kind]], kinds.groups[kind] = kind, stand_ins[kind]
    count += 2
    for i in range(np.uint64(first), np.uint64(last)):
        prefetch(profiles.groups, room.entities[min(i + np.uint64(4 * AHEAD), np.uint64(last - 1))])
        prefetch(kinds.of_group, profiles.groups[room.entities[min(i + np.uint64(2 * AHEAD), np.uint64(last - 1))]])
        group = profiles.groups[room.entities[i]]
        kind = min(np.uint64(kinds.of_group[group]), np.uint64(count))
        kinds.of_group[group], kinds.of_row[i], kinds.groups[np.uint64(count)] = kind, kind, group
        count += np.int64(kind == np.uint64(count))

    for side in range(2):
        end = batch.hiding.answers[b] if side and batch.hiding.answers[b] >= 0 else batch.hiding.sources[b]
        kind, group = len(stand_ins) + side, profiles.groups[end]
        kinds.groups[kind], kinds.of_row[room.slots[end]] = group, kind
        for i in range(profiles.starts[group], profiles.starts[group + 1]):
            if room.gains[profiles.operators[i], side]:
                change, left = kinds.changes[changed], np.rint(math.expm1(profiles.logs[i])) - 1
                change.kind, change.column = kind, room.columns[profiles.operators[i]]
                change.has, change.log = -1 if left == 0 else 0, math.log1p(left) - profiles.logs[i]
                changed += 1
    return count, changed


@helper
def forget(kinds: Any, count: int) -> None:
    for kind in range(np.uint64(count)):
        kinds.of_group[kinds.groups[kind]] = UNSEEN


@inlined
def terms_of(profiles: Any, groups: Any, kind: int, count: int) -> Any:
    """The range of a kind's terms. Asks for those of later kinds, which on a large graph lie far apart."""
    prefetch(profiles.starts, groups[min(kind + np.uint64(2 * AHEAD), np.uint64(count - 1))])
    soon = profiles.starts[groups[min(kind + np.uint64(AHEAD), np.uint64(count - 1))]]
    prefetch(profiles.operators, soon)
    prefetch(profiles.logs, soon)
    prefetch(profiles.logs, soon + 8)
    return range(np.uint64(profiles.starts[groups[kind]]), np.uint64(profiles.starts[groups[kind] + 1]))


@helper
def prior_forward(features: Any, prior: Any, levels: Any) -> None:
    """Each kind's prior, from weights [2, V − 1] for having an operator and for log(1 + degree)."""
    profiles, columns, groups, changes = features
    for_having, for_degree = prior[0], prior[1]
    for kind in range(np.uint64(len(levels))):
        having, degrees = 0.0, 0.0
        for i in terms_of(profiles, groups, kind, len(levels)):
            column = columns[profiles.operators[i]]
            having, degrees = having + for_having[column], degrees + for_degree[column] * profiles.logs[i]
        levels[kind] = having + degrees
    for change in changes:
        levels[change.kind] += for_having[change.column] * change.has + for_degree[change.column] * change.log


@helper
def prior_backward(features: Any, g_levels: Any, g_prior: Any) -> None:
    profiles, columns, groups, changes = features
    g_prior[:] = 0
    g_having, g_degree = g_prior[0], g_prior[1]
    for kind in range(np.uint64(len(g_levels))):
        g = g_levels[kind]
        for i in range(np.uint64(profiles.starts[groups[kind]]), np.uint64(profiles.starts[groups[kind] + 1])):
            column = columns[profiles.operators[i]]
            g_having[column] += g
            g_degree[column] += g * g_prior.dtype.type(profiles.logs[i])
    for change in changes:
        g_having[change.column] += g_levels[change.kind] * change.has
        g_degree[change.column] += g_levels[change.kind] * change.log


@helper
def count_unlisted(
    batch: Any, b: int, room: Any, profiles: Any, kinds: Any, standing: int, scores: Any, unlisted: Any
) -> None:
    """Give query b's other known answers the score −∞. For each stand-in, count the members that are neither."""
    x, y = batch.hiding.sources[b], batch.hiding.answers[b]
    unlisted[standing:] = 0
    for kind in range(np.uint64(standing)):
        unlisted[kind] = profiles.sizes[kinds.groups[kind]]
    for i in range(np.uint64(len(scores))):
        unlisted[kinds.of_row[i]] -= 1
    unlisted[kinds.of_group[profiles.groups[x]]] -= 1  # the ends have kinds of their own
    unlisted[kinds.of_group[profiles.groups[y]]] -= x != y
    first, last = fan_of(batch.starts, batch.operators, x, batch.relations[b])
    for known in batch.targets[first:last]:
        if room.slots[known] != UNSEEN:
            if known != y:
                scores[room.slots[known]] = -np.inf
        elif kinds.of_group[profiles.groups[known]] != UNSEEN:
            unlisted[kinds.of_group[profiles.groups[known]]] -= 1


@helper
def cross_entropy(scores: Any, listed: int, members: Any, answer: int) -> float:
    """−log softmax[answer] over the listed scores, and the later ones taken `members` times each.

    Its gradient replaces the scores, which need LANES of padding.
    """
    count, own, shared = listed + len(members), scores[answer], scores[listed:]
    for kind in range(np.uint64(len(members))):
        shared[kind] = shared[kind] if members[kind] else -np.inf
    scores[count : count + LANES] = -np.inf
    blocks, peaks, sums = np.uint64(count // LANES + 1), load(scores, 0), zeros(scores)
    for block in range(blocks):
        peaks = maximum(peaks, load(scores, block))
    peak = lane_max(peaks)
    for block in range(blocks):
        store(scores, block, exp(load(scores, block) + -peak))
    for kind in range(np.uint64(len(members))):
        shared[kind] *= members[kind]
    for block in range(blocks):
        sums = sums + load(scores, block)
    total = lane_sum(sums)
    for block in range(blocks):
        store(scores, block, load(scores, block) * (1 / total))
    scores[answer] -= 1
    return math.log(total) + (peak - own)
