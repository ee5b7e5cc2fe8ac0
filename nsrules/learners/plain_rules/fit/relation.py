"""Fitting one relation: selecting the maximum number of rules, and then pruning them step by step."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import is_class_relation
from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of
from nsrules.kernels.bodies.family_fit import FamilyParameters, TrainingCells, assess
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.blending import blend
from nsrules.learners.plain_rules.fit.candidates import Teacher, candidate_bodies, candidate_features
from nsrules.learners.plain_rules.fit.conversion import to_rules
from nsrules.learners.plain_rules.fit.examples import Examples, QuerySet, examples_of
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit, with_masses
from nsrules.learners.plain_rules.fit.pool import Pool, Terms, cells_of, make_pool, masses_of, true_targets
from nsrules.learners.plain_rules.fit.refinement.proposals import Proposer
from nsrules.learners.plain_rules.fit.refinement.refine import refine, without_priors_of_classes
from nsrules.learners.plain_rules.fit.ridge import ridge_rules
from nsrules.learners.plain_rules.fit.size_path import DEFAULT_RULE_PENALTY, Pruned, SizePath
from nsrules.learners.plain_rules.rules import DEFAULT_MAX_RULES, RelationRules
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause

_APPROXIMATED_FACTS = 300
_MAX_PROBABILITY = 0.999  # of a false answer, which bounds its loss
# Counting a rule's support stops after this many edges, and the rule is then kept. In a relation of very few facts,
# all its paths may pass an entity twice, so there the count goes on for longer.
_EDGES_PER_COUNT = 20_000
_FEW_FACTS, _EDGES_PER_THOROUGH_COUNT = 12, 2_000_000


class FitOptions(NamedTuple):
    """The limits on a relation's rules, and the effort spent on finding them."""

    max_rules: int
    max_tests: int = 0  # per rule
    has_wildcards: bool = True
    has_constants: bool = False
    effort: float = 1.0  # a factor on the number of optimisation steps

    @property
    def steps(self) -> int:
        """The number of steps of Adam after each change to the set of rules."""
        return max(1, round(self.effort * hp.STEPS))


def fit_size_path(
    teacher: Teacher,
    relation: int,
    training: Sequence[QuerySet],
    held_out: QuerySet | None,
    options: FitOptions,
    rng: np.random.Generator,
) -> SizePath:
    """Fit a relation's rules at every size, from `options.max_rules` down to none.

    The first set of `training` uses the whole training graph. Any others ask the same queries with edge dropout.
    """
    graph = training[0].graph
    hub_limit = teacher.widest
    options = options._replace(effort=options.effort * hp.sample_factor(len(training[0].queries)))
    parts = [examples for query_set in training for examples in examples_of(teacher, query_set, rng)]
    held_out_parts = [] if held_out is None else examples_of(teacher, held_out, rng)
    facts = facts_of(graph, relation)
    labels = facts if is_class_relation(facts) else None
    constants = ridge_rules(graph, relation, classifies=labels is not None) if options.has_constants else ()
    constants, parts, held_out_parts, intercepts = blend(constants, parts, held_out_parts, labels, options.max_rules)
    fixed = RelationRules(intercepts, constants=constants)
    options = options._replace(max_rules=options.max_rules - len(fixed.members()))

    without_dropout = [part for part in parts if part.graph is graph]
    premises = [
        Premise(body) for body in candidate_bodies(teacher, relation, without_dropout, options.has_wildcards, rng)
    ]
    features = candidate_features(teacher, graph, relation), candidate_features(teacher, graph, graph.inverse(relation))
    pool, terms = make_pool(parts, premises, masses_of(parts, premises, hub_limit), features, len(training[0].queries))

    size = max(options.max_rules, DEFAULT_MAX_RULES)  # a short list is better if it is pruned from a longer one
    fit = _select_rules(graph, relation, pool, terms, size, options.steps, rng)
    fit = _prefer_named(graph, relation, fit, terms, true_targets(parts), size, options.steps)
    if options.max_tests:
        proposer = Proposer(relation, without_dropout, hub_limit, options.max_tests)
        parts, fit, terms = refine(proposer, parts, fit, terms, size, options.steps)
        fit = without_priors_of_classes(parts, fit, terms, options.steps, bool(intercepts))

    fit = _shortened(graph, relation, fit, terms, options)
    validation = _Validation(held_out_parts, fit.rules, terms, hub_limit) if held_out_parts else None
    return prune_to_nothing(fit, terms, fixed, true_targets(parts), validation, options)


def _prune(graph: Graph, relation: int, fit: FamilyFit, terms: Terms, size: int, steps: int) -> None:
    """Remove the rules that lack support, prune the others to `size`, and train them again."""
    has_support = _has_support(graph, relation, fit, terms)
    fit.pool.signs[fit.rules[~has_support]] = 0
    fit.keep(has_support)
    fit.prune(size)
    fit.assign_families()
    fit.train(steps)


def _grow(graph: Graph, relation: int, fit: FamilyFit, terms: Terms, size: int, steps: int) -> None:
    """Add the candidates that best explain the residual, and prune to `size` again."""
    fit.grow(max(size // 2, 2))
    fit.train(steps)
    _prune(graph, relation, fit, terms, size, steps)


def _select_rules(
    graph: Graph, relation: int, pool: Pool, terms: Terms, size: int, steps: int, rng: np.random.Generator
) -> FamilyFit:
    """Select `size` rules, starting from the most promising candidates."""
    initial_rules = np.flatnonzero(pool.signs)[: max(hp.INITIAL_RULES, 2 * size)]
    fit = FamilyFit(pool, initial_rules, rng, hp.EXCEPTION_FAMILIES)
    fit.train(2 * steps)
    _prune(graph, relation, fit, terms, size, steps)
    if np.count_nonzero(pool.signs) > len(fit.rules):
        _grow(graph, relation, fit, terms, size, steps)
    return fit


def _prefer_named(
    graph: Graph, relation: int, fit: FamilyFit, terms: Terms, targets: np.ndarray, size: int, steps: int
) -> FamilyFit:
    """Replace the wildcard rules by named ones, unless that clearly raises the loss against the true `targets`.

    The exception "X and Y are already linked" reads well, so it may return if no named exception does its job.
    """
    is_wildcard = np.array([graph.stay in premise.body for premise in terms.premises], bool)
    if not is_wildcard[fit.rules].any() or fit.pool.query_count < hp.MIN_QUERIES_TO_REPLACE:
        return fit
    named = copy(fit)
    named.pool = replace(fit.pool, signs=np.where(is_wildcard & (fit.pool.signs > 0), 0, fit.pool.signs))
    named.keep(~is_wildcard[fit.rules])
    _grow(graph, relation, named, terms, size, steps)
    loss_increase = named.with_targets(targets).loss() - fit.with_targets(targets).loss()
    return named if loss_increase < hp.MIN_WILDCARD_GAIN else fit


def _shortened(graph: Graph, relation: int, fit: FamilyFit, terms: Terms, options: FitOptions) -> FamilyFit:
    """Prune gradually to a limit below the usual one. Then try to exchange rules, since pruning is greedy."""
    if len(fit.rules) <= options.max_rules:
        return fit
    for size in _sizes(len(fit.rules))[1:]:
        fit.prune(max(size, options.max_rules))
        fit.train(options.steps)
        if size <= options.max_rules:
            break
    for _ in range(hp.EXCHANGES):
        trial = copy(fit)
        _grow(graph, relation, trial, terms, options.max_rules, options.steps)
        if trial.loss() < fit.loss():
            fit = trial
    return fit


def _has_support(graph: Graph, relation: int, fit: FamilyFit, terms: Terms) -> np.ndarray:
    """Return [M] false for each rule that derives too few facts by paths that pass no entity twice.

    Exceptions and rules with tests are not checked.
    """
    premises = [terms.premises[rule] for rule in fit.rules]
    is_checked = (fit.pool.signs[fit.rules] > 0) & np.array([not premise.tests for premise in premises], bool)
    rows = clauses.to_rows([Clause(relation, premise.body) for premise in compress(premises, is_checked)])
    has_few_facts = len(facts_of(graph, relation)) <= _FEW_FACTS
    counts = clauses.count(graph, rows, budget=_EDGES_PER_THOROUGH_COUNT if has_few_facts else _EDGES_PER_COUNT)
    has_support = ~is_checked
    has_support[is_checked] = (counts.correct >= hp.MIN_SUPPORT) | counts.sampled
    return has_support


class _Validation:
    """The held-out queries of a relation, with the masses of the rules that were selected."""

    def __init__(self, parts: Sequence[Examples], rules: np.ndarray, terms: Terms, hub_limit: int | None) -> None:
        self.rules = rules
        self.cells: TrainingCells = cells_of(parts, terms.features)
        self.is_false = np.concatenate([part.has_false_answer for part in parts])
        self.masses = masses_of(parts, [terms.premises[rule] for rule in rules], hub_limit).at_cells
        self.masses.data /= terms.units[rules][self.masses.indices]

    def losses(self, rules: np.ndarray, weights: FamilyParameters) -> np.ndarray:
        """Return each query's loss under some of the rules: −ln p of a true answer, and −ln(1 − p) of a false one."""
        columns = np.flatnonzero(np.isin(self.rules, rules))
        losses, forward = assess(with_masses(self.cells, self.masses[:, columns]), weights)
        probabilities = forward.shares[self.cells.starts[:-1][self.is_false]]
        losses[self.is_false] = -np.log1p(-probabilities.clip(max=_MAX_PROBABILITY))
        return losses


def _sizes(largest: int) -> list[int]:
    """List numbers of rules that fall geometrically from `largest` to 0."""
    sizes = [largest]
    while sizes[-1] > 0:
        sizes.append(min(round(hp.SIZE_RATIO * sizes[-1]), sizes[-1] - 1))
    return sizes


def prune_to_nothing(
    fit: FamilyFit,
    terms: Terms,
    fixed: RelationRules,
    targets: np.ndarray,
    validation: _Validation | None,
    options: FitOptions,
) -> SizePath:
    """Prune and retrain the rules at each size, then remove the `fixed` rules and the prior, and record the losses.

    The fixed rules are the fit's offsets. The training loss is taken against the true `targets`, since a rule
    that only imitates the teacher has no support in the data.
    """

    def snapshot(added: RelationRules) -> Pruned:
        held_out_losses = np.empty(0) if validation is None else validation.losses(fit.rules, fit.weights)
        rules = to_rules(fit.rules, fit.weights, terms)
        rules = replace(rules, families=rules.families + added.families, constants=added.constants)
        return Pruned(rules, fit.with_targets(targets).loss(), held_out_losses)

    models: list[Pruned] = []
    for size in _sizes(options.max_rules):
        if not models or size < len(fit.rules):
            fit.prune(size)
            fit.train(options.steps)
            models.append(snapshot(fixed))
    if fixed.constants:
        fit.prior_in_use[:] = True
        fit.pool.cells.offsets[:] = 0
        if validation is not None:
            validation.cells.offsets[:] = 0
        fit.train(options.steps)
        models.append(snapshot(RelationRules()))
    fit.prior = np.zeros_like(fit.prior)
    return SizePath([*models, snapshot(RelationRules())])


def approximate(teacher: Teacher, graph: Graph, relation: int, hides_every_link: bool) -> RelationRules:
    """Fit a relation's rules quickly, with nothing held out, to show what the teacher has learned."""
    facts = facts_of(graph, relation)
    if not len(facts):
        return RelationRules()
    rng = np.random.default_rng(0)
    queries = Queries.from_facts(graph, rng.permutation(facts)[:_APPROXIMATED_FACTS])
    training = QuerySet(graph, graph.stated, queries.hiding(graph, every_link=hides_every_link))
    # Without wildcards, all bodies are the teacher's own paths.
    options = FitOptions(DEFAULT_MAX_RULES, has_wildcards=False, effort=0.5)
    path = fit_size_path(teacher, relation, [training], None, options, rng)
    return path.models[path.best_index(len(facts), DEFAULT_RULE_PENALTY)].rules
