"""Adding tests to a relation's rules.

The teacher knows nothing of tests, so its share of the target would hold a tested rule back. Each round therefore
first corrects the teacher by what the proposed tests say of the true answers.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from nsrules.graph.premises import IsEntity, Premise
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit.conversion import resumed, written
from nsrules.learners.plain_rules.fit.examples import BodyMasses, Examples
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit, Pool
from nsrules.learners.plain_rules.fit.pool import Terms, make_pool, plain_cells, walk_premises
from nsrules.learners.plain_rules.fit.pruning import thinned
from nsrules.learners.plain_rules.fit.refinement.parents import BARE, facts_asked
from nsrules.learners.plain_rules.fit.refinement.proposals import Proposal, Proposer
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule

_MOST_REFINEMENTS = 5
_DEFAULTS_PER_RULE = 0.2  # the share of the rules that may be constants without a test
_LOSS_FOR_PORTABILITY = 0.03  # nats a query, that a model may pay for doing without the prior terms of constants
_NEARLY_ALL = 0.98  # of a parent's answers
_LEAST_DIFFERENCE = 0.01  # of the cells that a tested rule reaches, at which it must differ from its parent
_CORRECTION_RUNS, _CORRECTION_STEPS, _CORRECTION_PACE = 3, 25, 4.0


def _corrections(tested: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """From the masses [C, K] of proposals and of their parents, make the features that the teacher is corrected by.

    They are the share of the parent's mass that passes the test, and whether the parent has any.
    """
    features = np.zeros((len(tested), -(-2 * tested.shape[1] // LANES) * LANES), np.float32)
    features[:, : 2 * tested.shape[1]] = np.hstack([tested / np.maximum(parents, tested).clip(min=1e-30), parents > 0])
    return features


def _corrected(
    parts: Sequence[Examples], features: np.ndarray, query_count: int, rng: np.random.Generator
) -> list[Examples]:
    """Add to the teacher's scores the sum of these features [C, P] that best predicts the true answers."""
    true = plain_cells(parts, ([], []))
    teacher = np.concatenate([part.teacher for part in parts])
    cells = true._replace(log_counts=true.log_counts + teacher, features=features)
    nothing = np.empty(0, np.int64)
    no_masses = csr_array((len(teacher), 0), dtype=np.float32)
    fit = FamilyFit(Pool(cells, no_masses, nothing, nothing, nothing, nothing, query_count), nothing, rng)
    # The gradients of a decisive test fade, and Adam is quick again if it starts anew.
    for _ in range(_CORRECTION_RUNS):
        fit.train(_CORRECTION_STEPS, _CORRECTION_PACE)

    corrected = []
    first = 0
    for part in parts:
        own = features[first : first + len(part.entities)]
        corrected.append(replace(part, teacher=part.teacher + own @ fit.prior[int(part.asks_head)]))
        first += len(own)
    return corrected


def _with_premises(rules: RelationRules, replacements: dict[Premise, Premise]) -> RelationRules:
    """Give some rules another premise, with the same family and gain."""
    families = []
    for weight, own in rules.families:
        premises = [replacements.get(rule.premise, rule.premise) for rule in own]
        changed = [Rule(body, rule.gain, tests) for rule, (body, tests) in zip(own, premises, strict=True)]
        families.append(Family(weight, tuple(changed)))
    return replace(rules, families=tuple(families))


def _replacements(proposals: Sequence[Proposal], tested: np.ndarray, parents: np.ndarray) -> dict[Premise, Premise]:
    """Find the parents that a proposal makes needless, since it reaches all their answers.

    `tested` and `parents` [Q, K] are the masses of each proposal and of its parent at the answers.
    """
    keeps_answers = (tested > 0).sum(axis=0) >= _NEARLY_ALL * (parents > 0).sum(axis=0)
    return {
        own.parent: own.premise for own, keeps in zip(proposals, keeps_answers, strict=True) if keeps and own.sign > 0
    }


def _with_proposals(
    parts: Sequence[Examples], fit: FamilyFit, terms: Terms, proposals: Sequence[Proposal], widest: int | None
) -> tuple[list[Examples], FamilyFit, Terms]:
    """Start a new fit from the present one, with the proposals among its rules. Also return the corrected examples."""
    rules = written(fit.rules, fit.weights, terms)
    listed = [*rules.premises(), *(own.premise for own in proposals), *(own.parent for own in proposals)]
    columns = {premise: column for column, premise in enumerate(dict.fromkeys(listed))}
    masses, work = walk_premises(parts, list(columns), widest)
    tested = masses[:, [columns[own.premise] for own in proposals]].toarray()
    parents = masses[:, [columns[own.parent] for own in proposals]].toarray()
    parts = _corrected(parts, _corrections(tested, parents), fit.pool.query_count, fit.rng)

    makes_a_difference = (tested != parents).sum(axis=0) > _LEAST_DIFFERENCE * (tested > 0).sum(axis=0)
    proposals = list(compress(proposals, makes_a_difference))
    # Thinned graphs are left out, for there an answer fails a test whenever the tested fact has been dropped.
    whole = [part for part in parts if part.graph is parts[0].graph]
    answers = fit.pool.cells.starts[np.flatnonzero(~np.concatenate([part.is_denied for part in whole]))]
    cells = np.ix_(answers, makes_a_difference)
    rules = _with_premises(rules, _replacements(proposals, tested[cells], parents[cells]))
    added = [proposal for proposal in proposals if proposal.premise not in rules.premises()]

    premises = rules.premises() + [proposal.premise for proposal in added]
    kept = [columns[premise] for premise in premises]
    pool, terms = make_pool(
        parts, premises, BodyMasses(masses[:, kept], work[kept]), terms.features, fit.pool.query_count
    )
    new = np.arange(len(premises) - len(added), len(premises))
    has_its_sign = pool.signs[new] == [proposal.sign for proposal in added]
    return parts, resumed(rules, new[has_its_sign], pool, terms, fit.rng), terms


def _without_priors_of_constants(
    proposer: Proposer, parts: list[Examples], fit: FamilyFit, terms: Terms, size: int, steps: int
) -> tuple[FamilyFit, Terms]:
    """Drop the prior terms at an end whose constants the rules conclude, if the rules can do without them.

    Such terms know a constant by its number of facts, which is another in every graph. If the constants are few, a
    rule without any test may stand in for the prior of each.
    """
    graph = parts[0].graph
    truth = np.concatenate([part.truth() for part in parts])
    for classified in (0, 1):
        if all(terms.premises[rule].classified != classified for rule in fit.rules):
            continue
        variable = 1 - classified
        constants = np.unique(facts_asked(proposer.parts, proposer.relation)[:, 2 * variable]).tolist()
        tests = [IsEntity(variable, graph.entities[constant]) for constant in constants]
        defaults = [Proposal(BARE, test, BARE.with_test(test), sign=1, gain=0.0) for test in tests]
        most_loss = fit.aimed_at(truth).loss() + _LOSS_FOR_PORTABILITY
        trials = [(copy(fit), terms)]
        if len(defaults) <= _DEFAULTS_PER_RULE * size:
            trials.append(_with_proposals(parts, fit, terms, defaults, proposer.widest)[1:])
        for trial, trial_terms in trials:
            trial.drop_priors(classified)
            trial.train(4 * steps)
            trial.settle()
            trial.train(steps)
            if trial.aimed_at(truth).loss() < most_loss:
                fit, terms = trial, trial_terms
                break
    return fit, terms


def refine(
    proposer: Proposer, parts: list[Examples], fit: FamilyFit, terms: Terms, size: int, steps: int
) -> tuple[FamilyFit, Terms]:
    """Take turns at adding the tests that the residual asks for, and thinning the rules to `size` again.

    Each change is followed by so many `steps` of Adam.
    """
    (rng,) = fit.rng.spawn(1)  # so that the fit is not changed by a search that finds nothing
    for _ in range(_MOST_REFINEMENTS):
        proposals = proposer.proposals(fit, terms, rng)
        if not proposals:
            break
        parts, fit, terms = _with_proposals(parts, fit, terms, proposals, proposer.widest)
        fit.train(2 * steps)
        fit.settle()
        fit, _ = thinned(fit, fit.loss(), size, steps, pace=1.0)
    return _without_priors_of_constants(proposer, parts, fit, terms, size, steps)
