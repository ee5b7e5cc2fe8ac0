"""Holding out facts of unsplit data, and finding the relations that mirror each other."""

import hashlib

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import link_codes

HELD_OUT_SHARE = 0.1  # for validation, and as much again for testing
NEARLY_ALWAYS = 0.9
_BLOCK = 2**17  # facts


def _blocks(facts: np.ndarray) -> list[np.ndarray]:
    return np.split(facts, range(_BLOCK, len(facts), _BLOCK))


def link_shares(graph: Graph, facts: np.ndarray) -> dict[int, float]:
    """By `link_codes`: the share of a relation's facts whose pair the graph also links by that operator."""
    found = []
    for block in _blocks(facts):
        owners, operators = graph.links(block[:, 0], block[:, 2])
        relations = block[owners, 1]
        found.append(link_codes(graph, relations, operators)[operators != relations])
    codes, counts = np.unique(np.concatenate(found), return_counts=True)
    totals = np.bincount(facts[:, 1], minlength=len(graph.relations))
    return dict(zip(codes.tolist(), (counts / totals[codes // graph.stay]).tolist(), strict=True))


def mirrors(graph: Graph, share: float = NEARLY_ALWAYS) -> list[tuple[int, int]]:
    """Pairs of relations (r, s) where r(x, y) comes with s(y, x) at least that often."""
    count = len(graph.relations)
    facts = graph.facts[graph.facts[:, 0] != graph.facts[:, 2]]  # a self-loop is its own mirror
    links = [divmod(code, graph.stay) for code, found in link_shares(graph, facts).items() if found >= share]
    return [(relation, operator - count) for relation, operator in links if operator >= count]


def _draws(facts: np.ndarray, by_pair: np.ndarray, names: list[np.ndarray]) -> np.ndarray:
    """A number from 0 to 1 for each fact. `names` are the entities' and the relations', as bytes."""
    heads, relations, tails = names[0][facts[:, 0]], names[1][facts[:, 1]], names[0][facts[:, 2]]
    keys = np.fromiter(map(b"\0".join, zip(heads, relations, tails, strict=True)), object, len(facts))
    paired = by_pair[facts[:, 1]]
    keys[paired] = np.fromiter(map(b"\0".join, map(sorted, zip(heads[paired], tails[paired], strict=True))), object)
    return np.frombuffer(b"".join([hashlib.blake2b(key, digest_size=8).digest() for key in keys]), ">u8") / 2**64


def hold_out(
    graph: Graph, pairs: list[tuple[int, int]], relations: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test facts. A hash of the names decides, so neither a seed nor new facts move one.

    Facts of the mirrored `pairs` of relations are hashed by their pair alone, so a fact and its mirror go together.
    Only facts of `relations`, if given, are held out, and the mirrors of those.
    """
    by_pair = np.isin(np.arange(len(graph.relations)), pairs)
    names = [
        np.fromiter((name.encode(errors="surrogatepass") for name in kind.names), object)
        for kind in (graph.entities, graph.relations)
    ]
    draws = np.concatenate([_draws(facts, by_pair, names) for facts in _blocks(graph.facts)])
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
