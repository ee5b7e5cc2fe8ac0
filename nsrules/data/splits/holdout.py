"""Hold out validation and test facts by hashing their names, and find the relations that mirror each other.

Relation s mirrors r if r(x, y) nearly always comes with s(y, x). A symmetric relation mirrors itself. A fact and its
mirror fact are held out together, since either would reveal the other.
"""

import hashlib

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.names import Names
from nsrules.graph.queries import link_codes

HELD_OUT_SHARE = 0.1  # the fraction of facts for validation, and again for testing
NEARLY_ALWAYS = 0.9
_BATCH_SIZE = 2**17  # facts


def _batches(facts: np.ndarray) -> list[np.ndarray]:
    return np.split(facts, range(_BATCH_SIZE, len(facts), _BATCH_SIZE))


def link_shares(graph: Graph, facts: np.ndarray) -> dict[int, float]:
    """Return, per relation and operator, the fraction of the relation's facts whose pair the operator also links.

    The keys are `link_codes`.
    """
    found = []
    for batch in _batches(facts):
        rows, operators = graph.links(batch[:, 0], batch[:, 2])
        relations = batch[rows, 1]
        is_another_link = operators != relations
        found.append(link_codes(graph, relations, operators)[is_another_link])
    codes, counts = np.unique(np.concatenate(found), return_counts=True)
    totals = np.bincount(facts[:, 1], minlength=len(graph.relations))
    shares = counts / totals[codes // graph.stay]
    return dict(zip(codes.tolist(), shares.tolist(), strict=True))


def mirror_shares(graph: Graph) -> dict[tuple[int, int], float]:
    """For each pair of relations (r, s), return the fraction of facts r(x, y) that come with s(y, x), if not zero."""
    relation_count = len(graph.relations)
    facts = graph.facts[graph.facts[:, 0] != graph.facts[:, 2]]  # a self-loop is its own mirror
    shares = {}
    for code, share in link_shares(graph, facts).items():
        relation, operator = divmod(code, graph.stay)
        if operator >= relation_count:  # the inverse of a relation
            shares[relation, operator - relation_count] = share
    return shares


def mirrors(graph: Graph, share: float = NEARLY_ALWAYS) -> list[tuple[int, int]]:
    """Return the pairs of relations (r, s) for which at least `share` of the facts r(x, y) come with s(y, x)."""
    return [pair for pair, found in mirror_shares(graph).items() if found >= share]


def _as_bytes(names: Names) -> np.ndarray:
    return np.fromiter((name.encode(errors="surrogatepass") for name in names.names), object)


def _hashes(graph: Graph, is_mirrored: np.ndarray) -> np.ndarray:
    """Hash each fact's names to a number in [0, 1). For a mirrored relation, hash only the unordered entity pair."""
    entity_names = _as_bytes(graph.entities)
    relation_names = _as_bytes(graph.relations)
    parts = []
    for facts in _batches(graph.facts):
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
    """Return a mask of the facts that belong to `relations`, or that mirror a fact that does."""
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
    """Return training, validation and test facts. A fact's split depends on its names, and on no seed.

    Facts of the mirrored `pairs` of relations are hashed by their pair alone, so a fact and its mirror go together.
    If `relations` is given, only their facts and the mirrors of those facts are held out.
    """
    is_mirrored = np.isin(np.arange(len(graph.relations)), pairs)
    hashes = _hashes(graph, is_mirrored)
    is_held = hashes < 2 * HELD_OUT_SHARE
    if relations is not None:
        is_held &= _of_relations_or_mirrors(graph, relations, pairs)
    is_valid = hashes < HELD_OUT_SHARE
    return graph.facts[~is_held], graph.facts[is_held & is_valid], graph.facts[is_held & ~is_valid]


def fold_numbers(graph: Graph, pairs: list[tuple[int, int]], relations: np.ndarray, count: int) -> np.ndarray:
    """Return [F] the fold of each fact of the `relations`, for stratified cross-validation, and −1 for other facts.

    All classes of one head are in one fold, and so are the facts that mirror them by the `pairs` of relations.
    """
    heads, fact_relations, tails = graph.facts.T
    is_label = np.isin(fact_relations, relations)
    labelled, firsts = np.unique(heads[is_label], return_index=True)
    tie_breakers = np.random.default_rng(0).random(len(labelled))
    by_class = labelled[np.lexsort([tie_breakers, tails[is_label][firsts]])]
    fold_of_entity = np.full(len(graph.entities), -1)
    fold_of_entity[by_class] = np.arange(len(by_class)) % count
    is_mirror = _of_relations_or_mirrors(graph, relations, pairs) & ~is_label
    return np.select([is_label, is_mirror], [fold_of_entity[heads], fold_of_entity[tails]], -1)
