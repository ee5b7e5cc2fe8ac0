"""Adding tests to a relation's rules.

The teacher cannot express tests, so its share of the target would suppress a rule that has one. Each round therefore
first corrects the teacher's scores, by a regression of the true answers on the proposed tests.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nsrules.graph.premises import Premise
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.fit.conversion import from_rules, to_rules
from nsrules.learners.plain_rules.fit.examples import BodyMasses, Examples
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import Pool, Terms, cells_of, make_pool, masses_of, true_targets
from nsrules.learners.plain_rules.fit.refinement.proposals import Proposal, Proposer
from nsrules.learners.plain_rules.rules import Family, RelationRules, Rule

_MAX_REFINEMENTS = 5
_NEARLY_ALL = 0.98  # of a rule's answers
_LOSS_FOR_PORTABILITY = 0.03  # nats per query that may be lost by removing the prior terms of constants
_CORRECTION_RUNS, _CORRECTION_STEPS, _CORRECTION_RATE_FACTOR = 3, 25, 4.0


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
    """Add to the teacher's scores the linear combination of the features [C, P] that best predicts the answers."""
    true = cells_of(parts, ([], []))
    teacher = np.concatenate([part.teacher for part in parts])
    cells = true._replace(offsets=teacher, features=features)
    nothing = np.empty(0, np.int64)
    no_masses = csr_array((len(teacher), 0), dtype=np.float32)
    fit = FamilyFit(Pool(cells, no_masses, nothing, nothing, query_count), nothing, rng, exception_families=1)
    # The gradient of a decisive test vanishes. Restarting Adam resets its moment estimates, and so its step size.
    for _ in range(_CORRECTION_RUNS):
        fit.train(_CORRECTION_STEPS, _CORRECTION_RATE_FACTOR)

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
    """Find the parents that a proposal can replace, since it reaches nearly all their answers.

    `tested` and `parents` [Q, K] are the masses of each proposal and of its parent at the answers.
    """
    keeps_answers = (tested > 0).sum(axis=0) >= _NEARLY_ALL * (parents > 0).sum(axis=0)
    return {
        own.parent: own.premise for own, keeps in zip(proposals, keeps_answers, strict=True) if keeps and own.sign > 0
    }


def _with_proposals(
    parts: Sequence[Examples], fit: FamilyFit, terms: Terms, proposals: Sequence[Proposal], hub_limit: int | None
) -> tuple[list[Examples], FamilyFit, Terms]:
    """Start a new fit from the present one, with the proposals among its rules. Also return the corrected examples."""
    rules = to_rules(fit.rules, fit.weights, terms)
    listed = [*rules.premises(), *(own.premise for own in proposals), *(own.parent for own in proposals)]
    columns = {premise: column for column, premise in enumerate(dict.fromkeys(listed))}
    masses, work = masses_of(parts, list(columns), hub_limit)
    tested = masses[:, [columns[own.premise] for own in proposals]].toarray()
    parents = masses[:, [columns[own.parent] for own in proposals]].toarray()
    parts = _corrected(parts, _corrections(tested, parents), fit.pool.query_count, fit.rng)

    # Graphs with edge dropout are left out, since there an answer fails a test if the tested fact was dropped.
    whole = [part for part in parts if part.graph is parts[0].graph]
    answers = fit.pool.cells.starts[np.flatnonzero(~np.concatenate([part.has_false_answer for part in whole]))]
    rules = _with_premises(rules, _replacements(proposals, tested[answers], parents[answers]))
    added = [proposal for proposal in proposals if proposal.premise not in rules.premises()]

    premises = rules.premises() + [proposal.premise for proposal in added]
    kept = [columns[premise] for premise in premises]
    pool, terms = make_pool(
        parts, premises, BodyMasses(masses[:, kept], work[kept]), terms.features, fit.pool.query_count
    )
    new = np.arange(len(premises) - len(added), len(premises))
    has_its_sign = pool.signs[new] == [proposal.sign for proposal in added]
    return parts, from_rules(rules, new[has_its_sign], pool, terms, fit.rng), terms


def without_priors_of_classes(
    parts: Sequence[Examples], fit: FamilyFit, terms: Terms, steps: int, has_intercepts: bool
) -> FamilyFit:
    """Drop the prior terms at an end whose constants the rules conclude, if the rules can do without them.

    Such terms identify a constant by its number of facts, which differs between graphs. `has_intercepts` tells whether
    the offsets hold a rule for each class of X.
    """
    truth = true_targets(parts)
    for classified in (0, 1):
        is_classified = any(terms.premises[rule].classified == classified for rule in fit.rules)
        if not (is_classified or (has_intercepts and classified == 0)):
            continue
        trial = copy(fit)
        trial.drop_priors(classified)
        trial.train(4 * steps)
        trial.assign_families()
        trial.train(steps)
        if trial.with_targets(truth).loss() < fit.with_targets(truth).loss() + _LOSS_FOR_PORTABILITY:
            fit = trial
    return fit


def refine(
    proposer: Proposer, parts: list[Examples], fit: FamilyFit, terms: Terms, size: int, steps: int
) -> tuple[list[Examples], FamilyFit, Terms]:
    """Alternate between adding the tests that best explain the residual and pruning the rules to `size`.

    Each change is followed by this many `steps` of Adam. The examples are returned with the corrected teacher.
    """
    (rng,) = fit.rng.spawn(1)  # so that the fit is not changed by a search that finds nothing
    for _ in range(_MAX_REFINEMENTS):
        proposals = proposer.proposals(fit, terms, rng)
        if not proposals:
            break
        parts, fit, terms = _with_proposals(parts, fit, terms, proposals, proposer.hub_limit)
        fit.train(2 * steps)
        fit.assign_families()
        fit.prune(size)
        fit.train(steps)
    return parts, fit, terms
