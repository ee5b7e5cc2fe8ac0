"""Ordering candidates by their lists of confidences, best first and lexicographically, without storing any list.

Each list is a node of a trie. All candidates begin at the root, and when a rule fires for one it moves down to a child.
Rules come by falling confidence, so a node's children are made in the order in which they rank.
"""

from typing import NamedTuple

import numpy as np

from nsrules.kernels.runtime.compiling import builder, helper, inlined

ROOT = 0  # it is nobody's child, so it also stands for no child
# A node's list is its parent's with one more confidence. Its population is the candidates that have that list.
NODE = np.dtype([("parent", "i8"), ("last_child", "i8"), ("population", "i8"), ("confidence", "f8")], align=True)


class Trie(NamedTuple):
    """The lists of one query's candidates."""

    nodes: np.ndarray  # records of NODE, of which the first few are in use
    node_of: np.ndarray  # [N] each candidate's node


@helper
def plant(trie: Trie) -> None:
    """Make the first of the nodes the root. Every candidate must stand there."""
    root = trie.nodes[ROOT]
    root.last_child = ROOT
    root.population = len(trie.node_of) + 1  # one too many, so that the last candidate leaves it too
    root.confidence = np.inf


@inlined
def has_space(trie: Trie, node_count: int) -> bool:
    """Tell whether there are free nodes enough for one more rule, even if it fires for every candidate."""
    return node_count + len(trie.node_of) <= len(trie.nodes)


@inlined
def is_alone(trie: Trie, candidate: int) -> bool:
    """Tell whether a candidate ties with no other."""
    return trie.nodes[trie.node_of[candidate]].population == 1


@inlined
def _is_settled(trie: Trie, candidate: int, confidence: float) -> bool:
    """Tell whether no rule of this confidence or less can change a candidate's place.

    Another candidate can still join a node of this very confidence, but no earlier one.
    """
    return is_alone(trie, candidate) and trie.nodes[trie.node_of[candidate]].confidence != confidence


@inlined
def move_down(trie: Trie, node_count: int, candidate: int, confidence: float) -> int:
    """Append a confidence to a candidate's list, and return the new number of nodes."""
    nodes = trie.nodes
    at = trie.node_of[candidate]
    node = nodes[at]
    has_that_child = node.last_child != ROOT and nodes[node.last_child].confidence == confidence
    if not has_that_child:
        if _is_settled(trie, candidate, confidence):
            return node_count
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
def narrow(trie: Trie, node: int, needed: int, confidence: float) -> tuple[int, int]:
    """Follow the last of the best few candidates, after all rules of this confidence have been applied.

    Before those rules, it was among the `needed` best of this `node`. Return the same two figures as they are now.
    """
    nodes = trie.nodes
    deepest = node
    while nodes[deepest].last_child != ROOT and nodes[nodes[deepest].last_child].confidence == confidence:
        deepest = nodes[deepest].last_child
    while deepest != node and nodes[deepest].population < needed:
        needed -= nodes[deepest].population
        deepest = nodes[deepest].parent
    return deepest, needed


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

    given_out = np.zeros(node_count, np.int64)  # the places before each node's next child, and then before its own
    for node in range(ROOT + 1, node_count):
        parent = nodes[node].parent
        given_out[node] = given_out[parent]
        given_out[parent] += sizes[node]

    ordered = np.empty_like(candidates)
    for candidate in candidates:
        ordered[given_out[node_of[candidate]]] = candidate
        given_out[node_of[candidate]] += 1
    return ordered
