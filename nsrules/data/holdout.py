"""Holding out facts of unsplit data, and finding the relations that mirror each other."""

import hashlib

import numpy as np

from nsrules.graph import Graph
from nsrules.queries import link_codes

HELD_OUT_SHARE = 0.1  # for validation, and as much again for testing
NEARLY_ALWAYS = 0.9


def link_shares(graph: Graph, facts: np.ndarray) -> dict[int, float]:
    """By `link_codes`: the share of a relation's facts whose pair the graph also links by that operator."""
    owners, operators = graph.links(facts[:, 0], facts[:, 2])
    relations = facts[owners, 1]
    other = operators != relations
    codes, counts = np.unique(link_codes(graph, relations[other], operators[other]), return_counts=True)
    totals = np.bincount(facts[:, 1], minlength=len(graph.relations))
    return dict(zip(codes.tolist(), (counts / totals[codes // graph.stay]).tolist(), strict=True))


def mirrors(graph: Graph, share: float = NEARLY_ALWAYS) -> list[tuple[int, int]]:
    """Pairs of relations (r, s) where r(x, y) comes with s(y, x) at least that often."""
    count = len(graph.relations)
    facts = graph.facts[graph.facts[:, 0] != graph.facts[:, 2]]  # a self-loop is its own mirror
    links = [divmod(code, graph.stay) for code, found in link_shares(graph, facts).items() if found >= share]
    return [(relation, operator - count) for relation, operator in links if operator >= count]


def hold_out(graph: Graph, relations: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test facts. A hash of the names decides, so neither a seed nor new facts move one.

    Facts of mirrored relations are hashed by their pair alone, so a fact and its mirror go together.
    Only facts of `relations`, if given, are held out, and the mirrors of those.
    """
    pairs = mirrors(graph)
    by_pair = {relation for pair in pairs for relation in pair}
    draws = np.empty(len(graph.facts))
    for index, fact in enumerate(graph.facts.tolist()):
        head, relation, tail = graph.named(fact)
        key = "\0".join(sorted([head, tail]) if fact[1] in by_pair else [head, relation, tail])
        draws[index] = (
            int.from_bytes(hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()) / 2**64
        )
    if relations is not None:
        heads, kinds, tails = graph.facts.T
        eligible = np.isin(kinds, relations)
        for asked, mirror in [*pairs, *(pair[::-1] for pair in pairs)]:
            if asked in relations:
                rows = np.flatnonzero(kinds == mirror)
                eligible[rows] |= graph.find_edges(tails[rows], np.array(asked), heads[rows]) >= 0
        draws[~eligible] = 1.0
    parts = np.digitize(draws, [HELD_OUT_SHARE, 2 * HELD_OUT_SHARE])
    return graph.facts[parts == 2], graph.facts[parts == 0], graph.facts[parts == 1]
