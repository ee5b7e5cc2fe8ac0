"""Entities grouped by their *profile*: their degree for each operator. A prior depends on nothing else.

Feature k is "has an edge of operator k", and feature 2R + k is log(1 + how many).
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import HiddenFans

_SAMPLES = 64


class Profiles(NamedTuple):
    """G groups of entities with equal profiles. A group has one *term* for each operator that its members have."""

    groups: np.ndarray  # [N] each entity's group
    sizes: np.ndarray  # [G] the number of members
    starts: np.ndarray  # [G + 1] where each group's terms begin
    operators: np.ndarray  # [terms]
    logs: np.ndarray  # [terms] log(1 + degree)


class SampledGroups(NamedTuple):
    """Samples of M groups. A weighted sum over any one sample estimates the sum over all groups without bias."""

    groups: np.ndarray  # [samples, M]
    weights: np.ndarray  # [samples, M] 1 / the group's inclusion probability


class _TermsByOperator(NamedTuple):
    starts: np.ndarray  # [2R + 1] where each operator's terms begin
    groups: np.ndarray  # [terms]
    logs: np.ndarray  # [terms]


def profiles_of(graph: Graph) -> Profiles:
    """Group the graph's entities by profile. The result is cached."""
    return graph.derived("profiles", lambda: _group(graph))


def _group(graph: Graph) -> Profiles:
    # An entity's profile is its sequence of (operator, degree) pairs. As bytes, it can be the key of a dict.
    pairs = np.stack([graph.segment_operators, np.diff(graph.segment_starts)], axis=1, dtype=np.int32, casting="unsafe")
    pair_bytes = 2 * pairs.itemsize
    raw = pairs.tobytes()
    bounds = (graph.first_segments * pair_bytes).tolist()
    numbers: dict[bytes, int] = {}  # each distinct profile's index, in order of first appearance
    by_entity = (numbers.setdefault(raw[first:last], len(numbers)) for first, last in itertools.pairwise(bounds))
    groups = np.fromiter(by_entity, np.uint32)

    # Sorting the groups by their number of terms makes the kernels' inner loops easy for the branch predictor.
    term_counts = np.fromiter(map(len, numbers), int) // pair_bytes
    by_term_count = np.argsort(term_counts, kind="stable")
    new_numbers = by_term_count.argsort().astype(np.uint32)
    groups = new_numbers[groups]
    starts = np.append(0, term_counts[by_term_count].cumsum())
    distinct = sorted(numbers, key=len)
    operators, degrees = np.frombuffer(b"".join(distinct), np.int32).reshape(-1, 2).T
    return Profiles(groups, np.bincount(groups), starts, operators.astype(np.uint32), np.log1p(degrees))


def term_groups(profiles: Profiles) -> np.ndarray:
    """Return [terms] the group of each term."""
    return np.arange(len(profiles.sizes), dtype=np.int32).repeat(np.diff(profiles.starts))


def sampled_groups(graph: Graph, count: int | None) -> SampledGroups:
    """Return samples of `count` groups each, or one sample of all groups if `count` is None or covers them all."""
    return graph.derived(("sampled groups", count), lambda: _sample_groups(profiles_of(graph), count))


def _sample_groups(profiles: Profiles, count: int | None) -> SampledGroups:
    """Draw the samples by systematic sampling with probability proportional to size."""
    total = len(profiles.sizes)
    if count is None or total <= count:
        every_group = np.arange(total, dtype=np.uint32)
        return SampledGroups(every_group[None], np.ones((1, total)))

    # Priors tend to favour entities of high degree, so a group's size is its members times (1 + their degree).
    degrees = np.bincount(term_groups(profiles), weights=np.expm1(profiles.logs), minlength=total)
    sizes = profiles.sizes * (1 + degrees)
    largest_first = np.argsort(-sizes, kind="stable")
    sizes = sizes[largest_first]
    size_from_here = sizes[::-1].cumsum()[::-1]

    # A group whose inclusion probability would reach 1 is in every sample. The others share the remaining slots.
    certain = 0
    while certain < count - 1 and sizes[certain] * (count - certain) >= size_from_here[certain]:
        certain += 1
    slots = count - certain
    probabilities = sizes[certain:] * slots / size_from_here[certain]

    # Lay the probabilities end to end, and take the groups at points spaced 1 apart. Each sample has its own offset.
    offsets = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    points = offsets[:, None] + np.arange(slots)  # [samples, slots]
    drawn = probabilities.cumsum().searchsorted(points)

    certain_groups = np.tile(largest_first[:certain], (_SAMPLES, 1))
    drawn_groups = largest_first[certain:][drawn]
    groups = np.hstack([certain_groups, drawn_groups])
    weights = np.hstack([np.ones(certain_groups.shape), 1 / probabilities[drawn]])
    return SampledGroups(groups.astype(np.uint32), weights)


def _terms_by_operator(graph: Graph) -> _TermsByOperator:
    profiles = profiles_of(graph)
    order = np.argsort(profiles.operators, kind="stable")
    starts = np.append(0, np.bincount(profiles.operators, minlength=graph.stay).cumsum())
    return _TermsByOperator(starts, term_groups(profiles)[order], profiles.logs[order])


def prior_scores(graph: Graph, weights: Mapping[int, float]) -> np.ndarray:
    """Return [N] Σ weight × feature, where `weights` maps a feature's number to its weight."""
    profiles = profiles_of(graph)
    terms = graph.derived("terms by operator", lambda: _terms_by_operator(graph))
    by_group = np.zeros(len(profiles.sizes))
    for feature, weight in weights.items():
        is_degree, operator = divmod(feature, graph.stay)
        own = slice(terms.starts[operator], terms.starts[operator + 1])
        values = terms.logs[own] if is_degree else 1
        np.add.at(by_group, terms.groups[own], weight * values)
    return by_group.take(profiles.groups)


def hidden_features(graph: Graph, segments: HiddenFans) -> tuple[np.ndarray, np.ndarray]:
    """Return how hiding changes the features of each query's source and answer: (feature, change), both [B, 2H, 2]."""
    change_in_having = np.where(segments.degrees == 1, -1.0, 0.0)
    change_in_log = np.log1p(np.maximum(segments.degrees - 1, 0)) - np.log1p(segments.degrees)
    features = np.concatenate([segments.operators, segments.operators + graph.stay], axis=1)
    return features, np.concatenate([change_in_having, change_in_log], axis=1)
