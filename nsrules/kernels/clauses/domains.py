"""Each operator's *domain*: the entities that have an edge of it, from which a body can therefore start."""

from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph


class Domains(NamedTuple):
    """All domains, concatenated. Each is in a fixed random order, so any prefix of it is a uniform sample."""

    firsts: np.ndarray  # [2R + 2] the offset of each domain; the last is the wildcard step's, which has all entities
    entities: np.ndarray  # [S + N]
    loop_counts: np.ndarray  # [2R] the number of entities whose only edge of the operator is a self-loop


def domains_of(graph: Graph) -> Domains:
    """Return the domains of all operators. They are cached on the graph."""
    return graph.derived("domains", lambda: _find_domains(graph))


def _find_domains(graph: Graph) -> Domains:
    shuffled = np.random.default_rng(0).permutation(len(graph.segment_sources))
    segments = shuffled[np.argsort(graph.segment_operators[shuffled], kind="stable")]
    firsts = graph.segment_operators[segments].searchsorted(np.arange(graph.stay + 1))
    first_targets = graph.targets[graph.segment_starts[:-1]]
    is_only_a_loop = (graph.segment_sizes == 1) & (first_targets == graph.segment_sources)
    loop_counts = np.bincount(graph.segment_operators[is_only_a_loop], minlength=graph.stay)
    everyone = np.random.default_rng(0).permutation(len(graph.entities)).astype(np.int32)
    entities = np.concatenate([graph.segment_sources[segments], everyone])
    return Domains(np.append(firsts, len(entities)), entities, loop_counts)
