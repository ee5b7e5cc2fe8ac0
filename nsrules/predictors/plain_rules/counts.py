"""What a relation's rules do on the graph: their shares of the evidence, their counts, and an example each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.kernels.masses import Targets, masses_at
from nsrules.predictors.plain_rules.rules import Family, RelationRules
from nsrules.predictors.plain_rules.tested_counts import tally_tested
from nsrules.rules.clauses import Clause
from nsrules.rules.listing import Tally, tally_rules

_SAMPLED_FACTS = 300  # of a relation, for the shares
_FEW_CORRECT = 20  # a count that has sampled fewer correct predictions says little of the support


class RuleCounts(NamedTuple):
    """One rule's figures. They are stored with the model, so that listing its rules walks nothing."""

    share: float  # of the contributions of all the relation's rules to its stated facts, whatever their sign
    tally: Tally


def masses_of_facts(graph: Graph, queries: Queries, rules: RelationRules, widest: int | None) -> np.ndarray:
    """Return [B, M] the mass of each rule at each query's answer. The queries ask for tails."""
    targets = Targets(np.arange(len(queries) + 1), queries.answers)
    return masses_at(graph, queries, targets, rules.premises(), widest).at_cells


def _with_better_support(tally: Tally, reached: int, facts_a_sampled_one: float) -> Tally:
    """Check an estimated support against the sampled facts, of which the rule has `reached` so many."""
    if reached < _FEW_CORRECT and tally.correct_in_sample >= reached:  # the count's own sample says more
        return tally
    support = round(reached * facts_a_sampled_one)
    if tally.correct_in_sample >= _FEW_CORRECT:  # paths with a detour reach facts too, so this is only an upper bound
        support = min(support, tally.support)
    predictions = max(tally.predictions, support)
    return tally._replace(support=support, predictions=predictions, confidence=support / max(predictions, 1))


def count_relation(graph: Graph, relation: int, rules: RelationRules, widest: int | None) -> list[RuleCounts]:
    """Return the figures of each of a relation's rules, in their order. Each fact is judged with itself hidden."""
    premises = rules.premises()
    if not premises:
        return []
    facts = facts_of(graph, relation)
    sample = sample_of(facts, _SAMPLED_FACTS)
    masses = masses_of_facts(graph, Queries.ask(*sample.T).hiding(graph), rules, widest)
    evidence = np.abs(rules.contributions(masses)).sum(axis=0)
    shares = evidence / max(evidence.sum(), 1e-300)

    clauses = [Clause(relation, premise.body) for premise in premises if not premise.tests]
    tallies = iter(tally_rules(graph, clauses, len(facts)))
    counts = []
    for share, premise, reached in zip(
        shares.tolist(), premises, np.count_nonzero(masses, axis=0).tolist(), strict=True
    ):
        tally = tally_tested(graph, relation, premise, widest) if premise.tests else next(tallies)
        if tally.sampled and not premise.tests:
            tally = _with_better_support(tally, reached, len(facts) / max(len(sample), 1))
        counts.append(RuleCounts(round(share, 6), tally))
    return counts


def by_share(rules: RelationRules, counts: list[RuleCounts]) -> tuple[RelationRules, list[RuleCounts]]:
    """Put the families, and the rules of each, in the order of their shares. Exceptions go last."""
    of_premise = {member.premise: figures for member, figures in zip(rules.members(), counts, strict=True)}

    def place(family: Family) -> tuple[bool, float]:
        return family.weight < 0, -sum(of_premise[rule.premise].share for rule in family.rules)

    families = [
        Family(family.weight, tuple(sorted(family.rules, key=lambda rule: -of_premise[rule.premise].share)))
        for family in sorted(rules.families, key=place)
    ]
    ordered = replace(rules, families=tuple(families))
    return ordered, [of_premise[member.premise] for member in ordered.members()]
