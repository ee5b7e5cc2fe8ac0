"""Ordering candidates lexicographically by their descending lists of confidences, without storing the lists.

Each list is a node of a trie. All candidates start at the root, and a candidate moves to a child when a rule fires for
it. Rules are applied by descending confidence, so a node's children are created in rank order.
"""

from typing import NamedTuple

import numpy as np

from nsrules.kernels.runtime.compiling import builder, helper, inlined

ROOT = 0  # the root is no node's child, so 0 also means "no child"
# A node's list is its parent's list plus one confidence. Its population is the number of candidates with that list.
NODE = np.dtype([("parent", "i8"), ("last_child", "i8"), ("population", "i8"), ("confidence", "f8")], align=True)


class Trie(NamedTuple):
    """The confidence lists of one query's candidates."""

    nodes: np.ndarray  # records of NODE, of which a prefix is in use
    node_of: np.ndarray  # [N] each candidate's node


@helper
def reset_trie(trie: Trie) -> None:
    """Reset the trie to its root. Every candidate must already be at the root."""
    root = trie.nodes[ROOT]
    root.last_child = ROOT
    root.population = len(trie.node_of) + 1  # N + 1, so that no candidate at the root counts as alone
    root.confidence = np.inf


@inlined
def has_space(trie: Trie, node_count: int) -> bool:
    """Return whether enough nodes are free for one more rule, even if it fires for every candidate."""
    return node_count + len(trie.node_of) <= len(trie.nodes)


@inlined
def _has_child(trie: Trie, node: np.record, confidence: float) -> bool:
    return node.last_child != ROOT and trie.nodes[node.last_child].confidence == confidence


@inlined
def is_settled(trie: Trie, candidate: int, confidence: float) -> bool:
    """Return whether a candidate's rank is final under all rules of this confidence or less.

    It must be alone in its node. Another candidate can still join a node of exactly this confidence, and the candidate
    can still join a child of this confidence.
    """
    node = trie.nodes[trie.node_of[candidate]]
    return node.population == 1 and node.confidence != confidence and not _has_child(trie, node, confidence)


@inlined
def move_down(trie: Trie, node_count: int, candidate: int, confidence: float) -> int:
    """Append a confidence to a candidate's list, and return the new number of nodes."""
    nodes = trie.nodes
    at = trie.node_of[candidate]
    node = nodes[at]
    if is_settled(trie, candidate, confidence):
        return node_count
    if not _has_child(trie, node, confidence):
        node.last_child = node_count
        node_count += 1
        child = nodes[node.last_child]
        child.parent = at
        child.last_child = ROOT
        child.population = 0
        child.confidence = confidence
    node.population -= 1
    nodes[node.last_child].population += 1
    trie.node_of[candidate] = node.last_child
    return node_count


@inlined
def leaf_below(trie: Trie, node: int) -> int:
    """Return the deepest descendant. The node was a leaf before the latest confidence, so these form one chain."""
    while trie.nodes[node].last_child != ROOT:
        node = trie.nodes[node].last_child
    return node


@builder
def in_order(trie: Trie, node_count: int, candidates: np.ndarray) -> np.ndarray:
    """Sort the candidates that have left the root, the best first, by a counting sort over the nodes in postorder.

    A node's descendants come before it, and earlier children before later ones.
    """
    nodes, node_of = trie
    sizes = np.zeros(node_count, np.int64)  # the candidates in each node's subtree
    for node in range(node_count - 1, ROOT, -1):
        sizes[node] += nodes[node].population
        sizes[nodes[node].parent] += sizes[node]

    offsets = np.zeros(node_count, np.int64)  # the output offset of each node's next child; finally, its own
    for node in range(ROOT + 1, node_count):
        parent = nodes[node].parent
        offsets[node] = offsets[parent]
        offsets[parent] += sizes[node]

    ordered = np.empty_like(candidates)
    for candidate in candidates:
        ordered[offsets[node_of[candidate]]] = candidate
        offsets[node_of[candidate]] += 1
    return ordered
