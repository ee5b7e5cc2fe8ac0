"""Fitting one relation's ladder: first as many rules as it may have, and then fewer and fewer."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.kernels.bodies.family_fit import Cells, Weights, assess
from nsrules.learners.plain_rules.fit.candidates import Teacher, candidate_bodies, candidate_features
from nsrules.learners.plain_rules.fit.conversion import written
from nsrules.learners.plain_rules.fit.examples import Asked, Examples, examples_of
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit, with_masses
from nsrules.learners.plain_rules.fit.pool import LEAST_SUPPORT, Terms, make_pool, plain_cells, walk_premises
from nsrules.learners.plain_rules.fit.pruning import LEAST_PRIOR_WORTH, MOST_PRIORS, thinned
from nsrules.learners.plain_rules.fit.refinement.proposals import Proposer
from nsrules.learners.plain_rules.fit.refinement.refine import refine
from nsrules.learners.plain_rules.fit.size_path import DEFAULT_RULE_PENALTY, Pruned, SizePath
from nsrules.learners.plain_rules.rules import MOST_RULES, RelationRules
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause

_APPROXIMATED_FACTS = 300
_FIRST_RULES = 112
_GROWTHS = 2
_STEPS = 50  # of Adam, after each change
_VOTERS = 0.25  # the share of the queries on which the teacher's paths are drawn, beyond the first few
_FEWEST_VOTERS = 40
_SUREST = 0.999  # share of a false answer, which bounds its loss
_EDGES_PER_CHECK = 20_000  # a rule whose count takes more passes, since its paths reach several answers
# In a relation of very few facts, those may well be paths with a detour. So its rules are counted more patiently.
_FEW_FACTS, _EDGES_PER_PATIENT_CHECK = 12, 2_000_000


class Scope(NamedTuple):
    """What a relation's rules may be, and how hard they are sought."""

    most_rules: int
    most_tests: int = 0  # in a rule
    effort: float = 1.0  # less shortens the fit
    adds_short_bodies: bool = True  # whether short bodies that the teacher does not walk are tried too


def _sizes(most: int) -> list[int]:
    """List numbers of rules from `most` down to 0, each about two thirds of the one before."""
    sizes = [most]
    while sizes[-1] > 0:
        sizes.append(min(round(0.7 * sizes[-1]), sizes[-1] - 1))
    return sizes


def _has_support(graph: Graph, relation: int, fit: FamilyFit, terms: Terms) -> np.ndarray:
    """Return [M] false for the rules that derive too few facts by paths without a detour. Exceptions and tests pass."""
    premises = [terms.premises[rule] for rule in fit.rules]
    is_checked = (fit.pool.signs[fit.rules] > 0) & np.array([not premise.tests for premise in premises], bool)
    rows = clauses.to_rows([Clause(relation, premise.body) for premise in compress(premises, is_checked)])
    has_few_facts = len(facts_of(graph, relation)) <= _FEW_FACTS
    counts = clauses.count(graph, rows, budget=_EDGES_PER_PATIENT_CHECK if has_few_facts else _EDGES_PER_CHECK)
    supported = ~is_checked
    supported[is_checked] = (counts.correct >= LEAST_SUPPORT) | counts.sampled
    return supported


def _search(graph: Graph, relation: int, fit: FamilyFit, terms: Terms, size: int, effort: float) -> None:
    """Take turns at thinning the rules to `size` and adding those that the residual asks for."""
    steps = max(1, round(effort * _STEPS))
    fit.train(2 * steps)
    for growths_left in range(max(1, round(effort * _GROWTHS)), -1, -1):
        supported = _has_support(graph, relation, fit, terms)
        fit.pool.signs[fit.rules[~supported]] = 0
        fit.keep(supported)
        if len(fit.rules) > 1.5 * size:
            fit.thin(round(1.5 * size), 2 * MOST_PRIORS)
            fit.train(steps)
        fit.thin(size, MOST_PRIORS, LEAST_PRIOR_WORTH)
        fit.settle()
        fit.train(steps)
        if not growths_left or np.count_nonzero(fit.pool.signs) == len(fit.rules):
            return
        fit.grow(size // 2)
        fit.train(steps)


def _losses(parts: Sequence[Examples], cells: Cells, weights: Weights) -> np.ndarray:
    """Return each query's loss by the data alone: −log p of a true answer, and −log(1 − p) of a false one."""
    losses, done = assess(cells, weights)
    is_denied = np.concatenate([part.is_denied for part in parts])
    false_shares = done.shares[cells.starts[:-1][is_denied]]
    losses[is_denied] = -np.log1p(-false_shares.clip(max=_SUREST))
    return losses


def fit_size_path(
    teacher: Teacher,
    relation: int,
    training: Sequence[Asked],
    held_out: Asked | None,
    scope: Scope,
    rng: np.random.Generator,
) -> SizePath:
    """Fit as many rules for a relation as the scope allows, and then fewer and fewer.

    The first of `training` walks the whole training graph; any others ask the same queries on thinned ones.
    """
    graph = training[0].graph
    parts = [examples for asked in training for examples in examples_of(teacher, asked, rng)]
    whole = [part for part in parts if part.graph is graph]
    voters = [part.first(max(_FEWEST_VOTERS, round(_VOTERS * len(part.queries)))) for part in whole]
    bodies = candidate_bodies(teacher, relation, voters, rng, scope.adds_short_bodies)
    premises = [Premise(body) for body in bodies]
    features = candidate_features(teacher, graph, relation), candidate_features(teacher, graph, graph.inverse(relation))
    walked = walk_premises(parts, premises, teacher.widest)
    pool, terms = make_pool(parts, premises, walked, features, len(training[0].queries))

    fit = FamilyFit(pool, np.flatnonzero(pool.starts_out)[: max(_FIRST_RULES, 2 * scope.most_rules)], rng)
    size = max(round(1.25 * scope.most_rules), scope.most_rules + 8)
    _search(graph, relation, fit, terms, size, scope.effort)
    if scope.most_tests:
        proposer = Proposer(relation, whole, teacher.widest, scope.most_tests)
        fit, terms = refine(proposer, parts, fit, terms, size, steps=max(1, round(scope.effort * _STEPS)))

    survivors = fit.rules
    if held_out is not None:
        tests = examples_of(teacher, held_out, rng)
        test_cells = plain_cells(tests, features)
        test_masses = walk_premises(tests, [terms.premises[rule] for rule in survivors], teacher.widest).at_cells
        test_masses.data /= terms.units[survivors][test_masses.indices]

    # The size is chosen by the true answers alone: a rule that only imitates the teacher has no support in the data.
    truth = np.concatenate([part.truth() for part in parts])

    def rung() -> Pruned:
        weights = fit.weights
        held_out_losses = np.empty(0)
        if held_out is not None:
            columns = np.flatnonzero(np.isin(survivors, fit.rules))
            held_out_losses = _losses(tests, with_masses(test_cells, test_masses[:, columns]), weights)
        return Pruned(written(fit.rules, weights, terms), fit.aimed_at(truth).loss(), held_out_losses)

    rungs: list[Pruned] = []
    loss = fit.loss()
    for size in _sizes(scope.most_rules):
        if rungs and size >= len(fit.rules):
            continue
        steps = max(1, round(scope.effort * _STEPS * (1 if rungs else 2)))
        fit, loss = thinned(fit, loss, size, steps, pace=0.7)
        rungs.append(rung())
    fit.prior = np.zeros_like(fit.prior)
    rungs.append(rung())
    return SizePath(rungs)


def approximate(teacher: Teacher, graph: Graph, relation: int, hides_every_link: bool) -> RelationRules:
    """Fit a relation's rules quickly, with nothing held out, to show what the teacher has learned."""
    facts = facts_of(graph, relation)
    if not len(facts):
        return RelationRules()
    rng = np.random.default_rng(0)
    queries = Queries.from_facts(graph, rng.permutation(facts)[:_APPROXIMATED_FACTS])
    asked = Asked(graph, graph.stated, queries.hiding(graph, every_link=hides_every_link))
    ladder = fit_size_path(
        teacher, relation, [asked], None, Scope(MOST_RULES, effort=0.5, adds_short_bodies=False), rng
    )
    return ladder.rungs[ladder.cheapest(len(facts), DEFAULT_RULE_PENALTY)].rules
