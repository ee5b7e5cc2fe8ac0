"""The *owners* of an operator: the entities that have an edge of it, and from which a body can therefore start."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph


class Owners(NamedTuple):
    """Each operator's owners are in a fixed random order, so the first few of them are a fair sample."""

    firsts: (
        np.ndarray
    )  # [2R + 2] where each operator's owners begin, and then those of *linked*, which are all entities
    entities: np.ndarray  # [S + N]
    loop_counts: np.ndarray  # [2R] how many of them have no edge of the operator but a self-loop


def owners_of(graph: Graph) -> Owners:
    """Return the owners of every operator of a graph."""
    return graph.derived("owners", lambda: _find_owners(graph))


def _find_owners(graph: Graph) -> Owners:
    shuffled = np.random.default_rng(0).permutation(len(graph.segment_sources))
    segments = shuffled[np.argsort(graph.segment_operators[shuffled], kind="stable")]
    firsts = graph.segment_operators[segments].searchsorted(np.arange(graph.stay + 1))
    first_targets = graph.targets[graph.segment_starts[:-1]]
    is_only_a_loop = (graph.segment_sizes == 1) & (first_targets == graph.segment_sources)
    loop_counts = np.bincount(graph.segment_operators[is_only_a_loop], minlength=graph.stay)
    everyone = np.random.default_rng(0).permutation(len(graph.entities)).astype(np.int32)
    entities = np.concatenate([graph.segment_sources[segments], everyone])
    return Owners(np.append(firsts, len(entities)), entities, loop_counts)
