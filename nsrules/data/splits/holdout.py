"""Holding out facts of unsplit data, and finding the relations that mirror each other."""

import hashlib

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.names import Names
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
        rows, operators = graph.links(block[:, 0], block[:, 2])
        relations = block[rows, 1]
        is_another_link = operators != relations
        found.append(link_codes(graph, relations, operators)[is_another_link])
    codes, counts = np.unique(np.concatenate(found), return_counts=True)
    totals = np.bincount(facts[:, 1], minlength=len(graph.relations))
    shares = counts / totals[codes // graph.stay]
    return dict(zip(codes.tolist(), shares.tolist(), strict=True))


def mirror_shares(graph: Graph) -> dict[tuple[int, int], float]:
    """By pair of relations (r, s): the share of the facts r(x, y) that come with s(y, x), where any do."""
    relation_count = len(graph.relations)
    facts = graph.facts[graph.facts[:, 0] != graph.facts[:, 2]]  # a self-loop is its own mirror
    shares = {}
    for code, share in link_shares(graph, facts).items():
        relation, operator = divmod(code, graph.stay)
        if operator >= relation_count:  # the inverse of a relation
            shares[relation, operator - relation_count] = share
    return shares


def mirrors(graph: Graph, share: float = NEARLY_ALWAYS) -> list[tuple[int, int]]:
    """Pairs of relations (r, s) where r(x, y) comes with s(y, x) at least that often."""
    return [pair for pair, found in mirror_shares(graph).items() if found >= share]


def _as_bytes(names: Names) -> np.ndarray:
    return np.fromiter((name.encode(errors="surrogatepass") for name in names.names), object)


def _hashes(graph: Graph, is_mirrored: np.ndarray) -> np.ndarray:
    """A number from 0 to 1 for each fact, from its names. A mirrored relation's comes from its sorted pair alone."""
    entity_names = _as_bytes(graph.entities)
    relation_names = _as_bytes(graph.relations)
    parts = []
    for facts in _blocks(graph.facts):
        heads = entity_names[facts[:, 0]]
        relations = relation_names[facts[:, 1]]
        tails = entity_names[facts[:, 2]]
        keys = np.fromiter(map(b"\0".join, zip(heads, relations, tails, strict=True)), object, len(facts))
        paired = is_mirrored[facts[:, 1]]
        pairs = map(sorted, zip(heads[paired], tails[paired], strict=True))
        keys[paired] = np.fromiter(map(b"\0".join, pairs), object)
        digests = b"".join([hashlib.blake2b(key, digest_size=8).digest() for key in keys])
        parts.append(np.frombuffer(digests, ">u8") / 2**64)
    return np.concatenate(parts)


def _of_relations_or_mirrors(graph: Graph, relations: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Which facts belong to these relations, or mirror a fact that does."""
    heads, fact_relations, tails = graph.facts.T
    chosen = np.isin(fact_relations, relations)
    both_ways = pairs + [(second, first) for first, second in pairs]
    for asked, mirror in both_ways:
        if asked in relations:
            rows = np.flatnonzero(fact_relations == mirror)
            chosen[rows] |= graph.find_edges(tails[rows], np.array(asked), heads[rows]) >= 0
    return chosen


def hold_out(
    graph: Graph, pairs: list[tuple[int, int]], relations: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test facts. A hash of the names decides, so neither a seed nor new facts move one.

    Facts of the mirrored `pairs` of relations are hashed by their pair alone, so a fact and its mirror go together.
    Only facts of `relations`, if given, are held out, and the mirrors of those.
    """
    is_mirrored = np.isin(np.arange(len(graph.relations)), pairs)
    hashes = _hashes(graph, is_mirrored)
    is_held = hashes < 2 * HELD_OUT_SHARE
    if relations is not None:
        is_held &= _of_relations_or_mirrors(graph, relations, pairs)
    is_valid = hashes < HELD_OUT_SHARE
    return graph.facts[~is_held], graph.facts[is_held & is_valid], graph.facts[is_held & ~is_valid]
