"""One relation's rules at ever smaller sizes, each with its losses."""

from collections.abc import Sequence
from copy import copy
from dataclasses import astuple, dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import TEST_TYPES, Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import Feature, facts_of
from nsrules.kernels.family_fit import Cells, Weights, assess
from nsrules.predictors.distillation.candidates import Teacher, candidate_bodies, candidate_features
from nsrules.predictors.distillation.examples import Examples, Scoring, draw_examples
from nsrules.predictors.distillation.family_fit import FamilyFit, with_masses
from nsrules.predictors.distillation.pool import LEAST_SUPPORT, Terms, make_pool, plain_cells, walk_premises
from nsrules.predictors.distillation.proposals import Proposer
from nsrules.predictors.distillation.refinement import with_proposals
from nsrules.predictors.distillation.writing import written
from nsrules.predictors.plain_rules.rules import MOST_RULES, Family, Prior, RelationRules, Rule
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause

UNCHECKED_PRICE = 5.0  # of a rule, in nats over its relation's queries, where nothing is held out
_APPROXIMATED_FACTS = 300
MOST_PRIORS = 6  # for each end
LEAST_PRIOR_WORTH = 0.02  # nats
_FIRST_RULES = 112
_GROWTHS = 2
_REFINEMENTS, _REFINEMENTS_WITHOUT_ATTRIBUTES = 4, 2
_STEPS = 50  # of Adam, after each change
_LEAP, _RELATIVE_LEAP, _MOST_SPARED = 0.03, 0.1, 2  # a rise in the loss by thinning, in nats and as a share
_VOTERS = 0.25  # the share of the queries on which the teacher's paths are drawn, beyond the first few
_FEWEST_VOTERS = 40
_SUREST = 0.999  # share of a false answer, which bounds its loss
_EDGES_A_CHECK = 20_000  # a rule whose count takes more passes, since its paths reach several answers
# In a relation of very few facts, those may well be paths with a detour. So its rules are counted more patiently.
_FEW_FACTS, _EDGES_A_PATIENT_CHECK = 12, 2_000_000


class Asked(NamedTuple):
    """Queries of one relation, for either end, each with its facts hidden."""

    graph: Graph  # to walk
    known: Graph  # holds the other true answers
    queries: Queries
    negatives: Graph | None = None  # holds the answers that are false


class Scope(NamedTuple):
    """What a relation's rules may be, and how hard they are sought."""

    most_rules: int
    most_tests: int = 0  # in a rule
    effort: float = 1.0  # less shortens the fit
    adds_short_bodies: bool = True  # whether short bodies that the teacher does not walk are tried too
    offered: tuple[Premise, ...] = ()  # are candidates, whatever the teacher walks
    barred: frozenset[Premise] = frozenset()  # are never candidates


class Rung(NamedTuple):
    """A relation's rules at one size."""

    rules: RelationRules
    loss: float  # of the mean training query
    held_out_losses: np.ndarray  # of each held-out query


def _rule_state(rule: Rule) -> list:
    return [rule.body, rule.gain, [[type(test).__name__, *astuple(test)] for test in rule.tests]]


def _restored_rule(state: list) -> Rule:
    body, gain, tests = state
    return Rule(tuple(body), gain, tuple(TEST_TYPES[name](*fields) for name, *fields in tests))


@dataclass(frozen=True, eq=False)
class Ladder:
    """A relation's rules from the most to none, and last with no prior either."""

    rungs: list[Rung]

    @classmethod
    def empty(cls) -> "Ladder":
        """Return the ladder of a relation that was not fitted. Its two rungs have no rule and no prior."""
        nothing = Rung(RelationRules(), loss=0.0, held_out_losses=np.empty(0))
        return cls([nothing, nothing])

    def cheapest(self, fact_count: int, price: float) -> int:
        """Return the rung with the least sum of the loss over all the relation's queries and the price of its rules."""
        costs = [2 * fact_count * rung.loss + price * len(rung.rules.members()) for rung in self.rungs[:-1]]
        return int(np.argmin(costs))

    def state(self) -> list:
        """Return what a checkpoint holds of the ladder."""
        state = []
        for rules, loss, held_out_losses in self.rungs:
            families = [[weight, [_rule_state(rule) for rule in own]] for weight, own in rules.families]
            state.append([[families, rules.priors, rules.itself], loss, held_out_losses])
        return state

    @classmethod
    def restored(cls, state: list) -> "Ladder":
        """Undo `state`, in which every tuple has become a list."""
        rungs = []
        for (families, priors, itself), loss, held_out_losses in state:
            rules = RelationRules(
                tuple(Family(w, tuple(map(_restored_rule, rules))) for w, rules in families),
                tuple(Prior(end, Feature(*feature), weight) for end, feature, weight in priors),
                itself,
            )
            rungs.append(Rung(rules, loss, held_out_losses))
        return cls(rungs)


def examples_of(teacher: Scoring, asked: Asked, rng: np.random.Generator) -> list[Examples]:
    """Draw the examples for each end that is asked for."""
    relations = asked.queries.relations
    ends = [asked.queries[relations == relation] for relation in np.unique(relations)]
    return [draw_examples(teacher, asked.graph, asked.known, queries, rng, asked.negatives) for queries in ends]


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
    counts = clauses.count(graph, rows, budget=_EDGES_A_PATIENT_CHECK if has_few_facts else _EDGES_A_CHECK)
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


def _thinned(fit: FamilyFit, loss: float, size: int, steps: int, pace: float) -> tuple[FamilyFit, float]:
    """Return a copy of a fit with this `loss` that is thinned to `size` and trained again, and its own loss.

    Where a rule settles its queries beyond doubt, the loss is flat, and the curvature takes the rule for worthless.
    So if the loss leaps, the dropped rule that is missed most is spared, and the better result is kept.
    """
    results = []
    spared: list[int] = []
    while True:
        trial = copy(fit)
        trial.thin(size, MOST_PRIORS, LEAST_PRIOR_WORTH, spared)
        trial.train(steps, pace)
        results.append((trial, trial.loss()))
        dropped = np.flatnonzero(~np.isin(fit.rules, trial.rules)).tolist()
        leaps = results[-1][1] - loss > max(_LEAP, _RELATIVE_LEAP * loss)
        if not leaps or not dropped or len(spared) == min(size, _MOST_SPARED):
            return min(results, key=lambda result: result[1])
        spared.append(max(dropped, key=fit.loss))


def _without_priors_of_constants(parts: list[Examples], fit: FamilyFit, terms: Terms, steps: int) -> FamilyFit:
    """Drop the prior terms at an end whose constants the rules conclude, if the rules can do without them.

    Such terms know a constant by its number of facts, which is another in every graph.
    """
    premises = [terms.premises[rule] for rule in fit.rules]
    concludes_y = any(premise.constant_at(premise.last) is not None for premise in premises)
    concludes_x = any(premise.constant_at(0) is not None for premise in premises)
    for end in np.flatnonzero([concludes_y, concludes_x]).tolist():
        trial = copy(fit)
        truth = np.concatenate([part.truth() for part in parts])
        trial.drop_priors(end)
        trial.train(4 * steps)
        if trial.aimed_at(truth).loss() < fit.aimed_at(truth).loss() + _LEAP:
            fit = trial
    return fit


def _refine(
    relation: int, parts: list[Examples], fit: FamilyFit, terms: Terms, widest: int | None, size: int, scope: Scope
) -> tuple[FamilyFit, Terms]:
    """Take turns at adding the tests that the residual asks for, and thinning the rules to `size` again."""
    steps = max(1, round(scope.effort * _STEPS))
    whole = [part for part in parts if part.graph is parts[0].graph]
    proposer = Proposer(relation, whole, widest, scope.most_tests, scope.barred, earlier=[])
    (rng,) = fit.rng.spawn(1)  # so that the fit is not changed by a search that finds nothing
    for _ in range(_REFINEMENTS if parts[0].graph.attributes else _REFINEMENTS_WITHOUT_ATTRIBUTES):
        proposals = proposer.proposals(fit, terms, rng)
        if not proposals:
            break
        parts, fit, terms = with_proposals(parts, fit, terms, proposals, widest)
        fit.train(2 * steps)
        fit.settle()
        fit, _ = _thinned(fit, fit.loss(), size, steps, pace=1.0)
    return _without_priors_of_constants(parts, fit, terms, steps), terms


def _losses(parts: Sequence[Examples], cells: Cells, weights: Weights) -> np.ndarray:
    """Return each query's loss by the data alone: −log p of a true answer, and −log(1 − p) of a false one."""
    losses, done = assess(cells, weights)
    is_denied = np.concatenate([part.is_denied for part in parts])
    false_shares = done.shares[cells.starts[:-1][is_denied]]
    losses[is_denied] = -np.log1p(-false_shares.clip(max=_SUREST))
    return losses


def climb_down(
    teacher: Teacher,
    relation: int,
    training: Sequence[Asked],
    held_out: Asked | None,
    scope: Scope,
    rng: np.random.Generator,
) -> Ladder:
    """Fit as many rules for a relation as the scope allows, and then fewer and fewer.

    The first of `training` walks the whole training graph; any others ask the same queries on thinned ones.
    """
    graph = training[0].graph
    parts = [examples for asked in training for examples in examples_of(teacher, asked, rng)]
    whole = [part for part in parts if part.graph is graph]
    voters = [part.first(max(_FEWEST_VOTERS, round(_VOTERS * len(part.queries)))) for part in whole]
    bodies = candidate_bodies(teacher, relation, voters, rng, scope.adds_short_bodies)
    listed = dict.fromkeys([*scope.offered, *map(Premise, bodies)])
    premises = [premise for premise in listed if premise not in scope.barred]
    features = candidate_features(teacher, graph, relation), candidate_features(teacher, graph, graph.inverse(relation))
    walked = walk_premises(parts, premises, teacher.widest)
    pool, terms = make_pool(parts, premises, walked, features, len(training[0].queries))

    fit = FamilyFit(pool, np.flatnonzero(pool.starts_out)[: max(_FIRST_RULES, 2 * scope.most_rules)], rng)
    size = max(round(1.25 * scope.most_rules), scope.most_rules + 8)
    _search(graph, relation, fit, terms, size, scope.effort)
    if scope.most_tests:
        fit, terms = _refine(relation, parts, fit, terms, teacher.widest, size, scope)

    survivors = fit.rules
    if held_out is not None:
        tests = examples_of(teacher, held_out, rng)
        test_cells = plain_cells(tests, features)
        test_masses = walk_premises(tests, [terms.premises[rule] for rule in survivors], teacher.widest).at_cells
        test_masses.data /= terms.units[survivors][test_masses.indices]

    def rung(loss: float) -> Rung:
        weights = fit.weights
        held_out_losses = np.empty(0)
        if held_out is not None:
            columns = np.flatnonzero(np.isin(survivors, fit.rules))
            held_out_losses = _losses(tests, with_masses(test_cells, test_masses[:, columns]), weights)
        return Rung(written(fit.rules, weights, terms), loss, held_out_losses)

    rungs: list[Rung] = []
    loss = fit.loss()
    for size in _sizes(scope.most_rules):
        if rungs and size >= len(fit.rules):
            continue
        steps = max(1, round(scope.effort * _STEPS * (1 if rungs else 2)))
        fit, loss = _thinned(fit, loss, size, steps, pace=0.7)
        rungs.append(rung(loss))
    fit.prior = np.zeros_like(fit.prior)
    rungs.append(rung(fit.loss()))
    return Ladder(rungs)


def approximate(teacher: Teacher, graph: Graph, relation: int, hides_every_link: bool) -> RelationRules:
    """Fit a relation's rules quickly, with nothing held out, to show what the teacher has learned."""
    facts = facts_of(graph, relation)
    if not len(facts):
        return RelationRules()
    rng = np.random.default_rng(0)
    queries = Queries.from_facts(graph, rng.permutation(facts)[:_APPROXIMATED_FACTS])
    asked = Asked(graph, graph.stated, queries.hiding(graph, every_link=hides_every_link))
    ladder = climb_down(teacher, relation, [asked], None, Scope(MOST_RULES, effort=0.5, adds_short_bodies=False), rng)
    return ladder.rungs[ladder.cheapest(len(facts), UNCHECKED_PRICE)].rules
