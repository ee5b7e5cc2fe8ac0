"""Statistics of plain rules on a graph: each rule's counts, its share of the evidence, and an example.

Rules are counted with the kernels that score them. A rule's *predictions* are the pairs at which its mass is positive,
where a stated fact is hidden from its own walk. Its *support* is the number of those pairs that are stated. Self-loops
count only if the relation has one, since otherwise the model never predicts them.

Sample sizes depend only on the graph's degrees, never on what a sample finds, so the estimates are unbiased.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.self_loops import has_self_loops
from nsrules.graph.steps import facts_of, step_sources
from nsrules.kernels.bodies.reach import count_unstated
from nsrules.learners.plain_rules.baseline import constant_evidence, has_an_answer, masses_at_answers, path_evidence
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.paths import best_paths
from nsrules.learners.plain_rules.rules import Family, RelationRules
from nsrules.rules.clauses import pca_operators
from nsrules.rules.listing import SupportCounts

_SEED = 0
# A count that would visit more edges than these limits is estimated from a sample.
_MAX_EDGES_FOR_SUPPORT = 4_000_000
_MAX_EDGES_FOR_UNSTATED = 1_000_000
_EDGES_PER_QUERY = 30  # the fixed cost of a query, in edges
_MIN_FACTS = 300  # in a sample; the shares are computed on this many facts
_MIN_SOURCES = 32
_FACTS_PER_BATCH = 50_000  # for rules with constants, each of which is tried on every fact that it could conclude
_EXAMPLES_TRIED = 3  # facts searched for a path that visits no entity twice


class RuleCounts(NamedTuple):
    """One rule's statistics. They are saved with the model, so that listing its rules needs no walk."""

    share: float  # its mean contribution to the relation's stated facts, over the sum of those means that are positive
    tally: SupportCounts


def _step_size(graph: Graph, step: int, is_first: bool, hub_limit: int | None) -> tuple[float, int]:
    """Return the mean degree of the entities from which a walk takes a step, and the number of the step's edges."""
    _, degrees = step_sources(graph, step)
    if hub_limit and not is_first:
        degrees = degrees[degrees <= hub_limit]
    # A later step starts where an edge led, so an entity's probability grows with its degree.
    weights = np.ones_like(degrees) if is_first else degrees
    return (weights * degrees).sum() / max(weights.sum(), 1), degrees.sum()


def _edges_per_walk(graph: Graph, premise: Premise, hub_limit: int | None) -> float:
    """Estimate the edges that a walk from one entity visits."""
    total = float(_EDGES_PER_QUERY)
    edges = 1.0
    for depth, step in enumerate(premise.body):
        key = step, depth == 0, hub_limit
        mean_degree, edge_count = graph.derived(("mean degree", key), partial(_step_size, graph, *key))
        edges = min(edges * mean_degree, edge_count)
        total += edges
    return total


class _Walks(NamedTuple):
    """The walks that find all pairs of a rule, starting from one of its ends."""

    asked: int  # the relation, or its inverse if the walks start at Y
    premise: Premise  # read from the starting end
    sources: np.ndarray  # by ascending degree
    edges: float  # the estimated number of edges that all the walks visit


def _walks_from(graph: Graph, asked: int, premise: Premise, hub_limit: int | None) -> _Walks:
    step = premise.body[0] if premise.body else graph.stay

    def by_degree() -> np.ndarray:
        entities, degrees = step_sources(graph, step)
        return entities[np.argsort(degrees, kind="stable")]

    constant = premise.constant_at(0)
    if constant is None:
        sources = graph.derived(("sources by degree", step), by_degree)
    else:
        sources = graph.entities.encode([constant])
        sources = sources[sources >= 0]
    edges = _edges_per_walk(graph, premise, hub_limit) if premise.body else len(graph.entities)
    return _Walks(asked, premise, sources, edges * len(sources))


def _cheaper_walks(graph: Graph, relation: int, premise: Premise, hub_limit: int | None) -> _Walks:
    from_heads = _walks_from(graph, relation, premise, hub_limit)
    from_tails = _walks_from(graph, graph.inverse(relation), premise.reversed(graph), hub_limit)
    return from_heads if from_heads.edges <= from_tails.edges else from_tails


def _count_unstated(
    graph: Graph, walks: _Walks, hub_limit: int | None, is_source: np.ndarray, is_answer: np.ndarray
) -> tuple[int, int]:
    """Count the unstated pairs that the walks connect, and those of them whose source and answer are marked [N]."""
    queries = Queries.ask(walks.sources, walks.asked)
    with_self_loops = has_self_loops(graph.stated)[walks.asked % len(graph.relations)]
    pairs, marked = count_unstated(graph, queries, walks.premise, hub_limit, with_self_loops, is_answer).T
    return int(pairs.sum()), int(marked[is_source[walks.sources]].sum())


def count_exactly(graph: Graph, relation: int, premise: Premise, hub_limit: int | None) -> tuple[int, int, int]:
    """Return a rule's number of predictions, its support, and the denominator of its PCA confidence."""
    facts = facts_of(graph, relation)
    support = int(np.count_nonzero(masses_at_answers(graph, Queries.ask(*facts.T).hiding(graph), [premise], hub_limit)))
    pca_operator = int(pca_operators(graph.stated, np.array(relation)))
    is_complete = has_an_answer(graph, pca_operator)

    walks = _cheaper_walks(graph, relation, premise, hub_limit)
    anything = np.ones_like(is_complete)
    marks = (is_complete, anything) if walks.asked == pca_operator else (anything, is_complete)
    unstated, complete = _count_unstated(graph, walks, hub_limit, *marks)
    return support + unstated, support, support + complete


def _known_ends(graph: Graph, asked: int) -> np.ndarray:
    """Mark [2, N] the entities that are a source of a query relation, and those that are an answer."""
    return np.stack([has_an_answer(graph, asked), has_an_answer(graph, graph.inverse(asked))])


def _estimate_unstated(graph: Graph, relation: int, premise: Premise, hub_limit: int | None) -> tuple[int, int, bool]:
    """Estimate the numbers of unstated pairs, and of those with known ends. Also tell if the sources were sampled."""
    walks = _cheaper_walks(graph, relation, premise, hub_limit)
    stride = max(min(int(walks.edges / _MAX_EDGES_FOR_UNSTATED), len(walks.sources) // _MIN_SOURCES), 1)
    first = np.random.default_rng([_SEED, relation, *premise.body]).integers(stride)
    sample = walks._replace(sources=walks.sources[first::stride])
    pairs, typed_pairs = _count_unstated(graph, sample, hub_limit, *_known_ends(graph, walks.asked))
    return stride * pairs, stride * typed_pairs, stride > 1


def _example(graph: Graph, derived: Queries, premise: Premise, hub_limit: int | None) -> list[int]:
    """Return the entities on a path for one of the `derived` facts, preferring a path that visits no entity twice."""
    found = best_paths(graph, derived[:_EXAMPLES_TRIED], premise, hub_limit, max_paths=1)
    paths = [path.entities for of_fact in found for path in of_fact.best]
    return min(paths, key=lambda path: len(path) - len(set(path)), default=[])


def _count_paths(
    graph: Graph, relation: int, facts: np.ndarray, rules: RelationRules, hub_limit: int | None
) -> list[RuleCounts]:
    """Count the path rules, with their mean contributions as shares. Expensive counts are estimated from samples."""
    premises = rules.premises()
    if not premises:
        return []
    affordable = [int(_MAX_EDGES_FOR_SUPPORT / _edges_per_walk(graph, premise, hub_limit)) for premise in premises]
    sizes = [min(max(size, _MIN_FACTS), len(facts)) for size in affordable]
    queries = Queries.ask(*facts[: max(sizes)].T).hiding(graph)
    evidence = path_evidence(graph, relation, queries[:_MIN_FACTS], rules, hub_limit)
    means = evidence.contributions.sum(axis=0) / max(len(evidence.masses), 1)

    further: dict[Premise, np.ndarray] = {}  # the masses at the facts after those
    for size in set(sizes):  # rules with one sample size share their walks
        alike = [premise for premise, own in zip(premises, sizes, strict=True) if own == size]
        further |= zip(alike, masses_at_answers(graph, queries[_MIN_FACTS:size], alike, hub_limit).T, strict=True)

    counts = []
    for premise, mean, first_masses in zip(premises, means, evidence.masses.T, strict=True):
        masses = np.append(first_masses, further[premise])
        derived = queries[np.flatnonzero(masses)]
        support = round(len(derived) * len(facts) / max(len(masses), 1))
        unstated, typed, is_estimate = _estimate_unstated(graph, relation, premise, hub_limit)
        sampled = is_estimate or len(masses) < len(facts)
        tally = SupportCounts(
            support, support + unstated, support + typed, sampled, _example(graph, derived, premise, hub_limit)
        )
        counts.append(RuleCounts(mean, tally))
    return counts


def _count_constants(graph: Graph, relation: int, facts: np.ndarray, rules: RelationRules) -> list[RuleCounts]:
    """Count the rules with constants exactly, with their mean contributions as shares."""
    if not rules.constants:
        return []
    index = ConstantIndex.of(graph, rules.constants)
    sums = np.zeros(len(rules.constants))
    supports = np.zeros(len(rules.constants), int)
    examples = np.zeros(len(rules.constants), int)  # a row of `facts`, if the rule has support
    for first in range(0, len(facts), _FACTS_PER_BATCH):
        queries = Queries.ask(*facts[first : first + _FACTS_PER_BATCH].T).hiding(graph)
        evidence = constant_evidence(index, relation, queries, are_training_facts=True)
        sums += np.bincount(evidence.rules, evidence.contributions, len(sums))
        supports += np.bincount(evidence.rules[evidence.fires], minlength=len(sums))
        examples[evidence.rules[evidence.fires]] = first + evidence.facts[evidence.fires]
    means = sums / max(len(facts), 1)
    is_known = _known_ends(graph, relation)
    with_self_loops = has_self_loops(graph.stated)[relation]

    counts = []
    for number, (rule, answer) in enumerate(zip(rules.constants, index.answers.tolist(), strict=True)):
        variable, support = rule.test.variable, int(supports[number])
        holders = index.holders(number)
        holders = holders[(answer >= 0) & (with_self_loops | (holders != answer))]
        # A stated fact is a prediction only if the rule fires with that fact hidden, and then it is in the support.
        unstated = holders[
            graph.stated.find_edges(holders, graph.inverse(relation) if variable else relation, answer) < 0
        ]
        typed = int(np.count_nonzero(is_known[variable, unstated] & is_known[1 - variable, answer]))
        example = facts[examples[number], ::2].tolist() if support else []
        tally = SupportCounts(support, support + len(unstated), support + typed, False, example)
        counts.append(RuleCounts(means[number], tally))
    return counts


def count_relation(graph: Graph, relation: int, rules: RelationRules, hub_limit: int | None) -> list[RuleCounts]:
    """Return the statistics of each of a relation's path rules, and then of each of its rules with constants."""
    if not (rules.families or rules.constants):
        return []
    facts = np.random.default_rng([_SEED, relation]).permutation(facts_of(graph, relation))
    counts = _count_paths(graph, relation, facts, rules, hub_limit) + _count_constants(graph, relation, facts, rules)
    total = max(sum(max(count.share, 0) for count in counts), 1e-300)
    return [count._replace(share=round(max(float(count.share), 0) / total, 6)) for count in counts]


def by_share(rules: RelationRules, counts: list[RuleCounts]) -> tuple[RelationRules, list[RuleCounts]]:
    """Sort the families, and the rules within each, by descending share. Exceptions come last."""
    of_premise = dict(zip(rules.premises(), counts, strict=False))

    def sort_key(family: Family) -> tuple[bool, float]:
        return family.weight < 0, -sum(of_premise[rule.premise].share for rule in family.rules)

    families = [
        Family(family.weight, tuple(sorted(family.rules, key=lambda rule: -of_premise[rule.premise].share)))
        for family in sorted(rules.families, key=sort_key)
    ]
    ordered = replace(rules, families=tuple(families))
    return ordered, [of_premise[member.premise] for member in ordered.members()] + counts[len(of_premise) :]
