"""Measure each rule's evidence for a fact against a *baseline*: what the rule gives the same tail for a typical head.

A rule that reaches every popular tail adds much to a score, but says nothing about this head. So a rule's contribution
is only its excess over the baseline, as in integrated gradients. The baselines join the prior, and no score changes.
"""

from typing import NamedTuple

import numpy as np

from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import step_sources
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.kernels.bodies.whole_graph import mean_masses
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.rules import RelationRules

_SAMPLED_HEADS = 200  # a rule with tests is walked from each head on its own


class PathEvidence(NamedTuple):
    """The evidence of M path rules for B facts."""

    masses: np.ndarray  # [B, M]
    contributions: np.ndarray  # [B, M]
    baselines: np.ndarray  # [B]


class ConstantEvidence(NamedTuple):
    """The evidence of rules with constants, with one entry for each fact and each rule that concludes an end of it."""

    facts: np.ndarray
    rules: np.ndarray
    fires: np.ndarray
    contributions: np.ndarray
    baselines: np.ndarray


def heads_of(graph: Graph, asked: int) -> np.ndarray:
    """Return the entities that have an answer for a query relation."""
    return step_sources(graph.stated, asked)[0]


def has_an_answer(graph: Graph, asked: int) -> np.ndarray:
    """Return [N] whether each entity has an answer for a query relation."""
    is_head = np.zeros(len(graph.entities), bool)
    is_head[heads_of(graph, asked)] = True
    return is_head


def masses_at_answers(graph: Graph, queries: Queries, premises: list[Premise], hub_limit: int | None) -> np.ndarray:
    """Return [B, M] the mass of each premise at each query's answer."""
    targets = Targets(np.arange(len(queries) + 1), queries.answers)
    return masses_at(graph, queries, targets, premises, hub_limit).at_cells


def _typical_masses(
    graph: Graph, relation: int, premises: list[Premise], tails: np.ndarray, hub_limit: int | None
) -> np.ndarray:
    """Return [tails, M] each premise's mean mass over the relation's heads, with no fact hidden."""
    typical = np.zeros((len(tails), len(premises)))
    heads = heads_of(graph, relation)
    if not len(heads):
        return typical
    untested = [m for m, premise in enumerate(premises) if not premise.tests]
    for m, masses in zip(
        untested, mean_masses(graph, heads, [premises[m].body for m in untested], hub_limit), strict=True
    ):
        typical[:, m] = masses[tails]

    queries = Queries.ask(fixed_sample(heads, _SAMPLED_HEADS), relation)
    targets = Targets(np.arange(len(queries) + 1) * len(tails), np.tile(tails, len(queries)))
    for m, premise in enumerate(premises):
        if premise.tests:
            masses = masses_at(graph, queries, targets, [premise], hub_limit).at_cells
            typical[:, m] = masses.reshape(len(queries), len(tails)).mean(axis=0)
    return typical


def path_evidence(
    graph: Graph, relation: int, queries: Queries, rules: RelationRules, hub_limit: int | None
) -> PathEvidence:
    """Divide the families' terms into contributions and a baseline. The queries ask for the relation's tails."""
    premises = rules.premises()
    masses = masses_at_answers(graph, queries, premises, hub_limit)
    tails, places = np.unique(queries.answers, return_inverse=True)
    typical = _typical_masses(graph, relation, premises, tails, hub_limit)[places]

    members = rules.members()
    gains = np.array([member.gain for member in members])
    families = np.array([member.family for member in members], int)
    usual = rules.family_sums(typical)
    excess = rules.family_sums(masses) - usual
    # The slope of the chord of ln(1 + sum) between the usual sum and this fact's, or the tangent if they are equal.
    slopes = np.divide(np.log1p(excess / (1 + usual)), excess, out=1 / (1 + usual), where=excess != 0)
    contributions = (slopes * rules.family_weights)[:, families] * gains * (masses - typical)
    return PathEvidence(masses, contributions, np.log1p(usual) @ rules.family_weights)


def constant_evidence(
    index: ConstantIndex, relation: int, queries: Queries, are_training_facts: bool
) -> ConstantEvidence:
    """Give each rule weight × (whether it fires − the share of the heads for which it fires with this tail)."""
    graph = index.graph
    facts, rules, fires = index.tried(queries, np.arange(len(queries)), queries.answers)
    is_head = has_an_answer(graph, relation)

    passed_tests, holders = np.divmod(index.passing, len(graph.entities))
    passing_heads = np.bincount(passed_tests, is_head[holders], len(index.variables))
    tests = index.tests[rules]
    # A rule that tests Y names its head, and so fires for no other.
    firing_heads = np.where(index.variables[tests] == 0, passing_heads[tests], fires & is_head[index.answers[rules]])
    weights = np.where(fires & are_training_facts, index.held_out_weights[rules], index.weights[rules])
    baselines = weights * firing_heads / max(is_head.sum(), 1)
    return ConstantEvidence(facts, rules, fires, weights * fires - baselines, baselines)
