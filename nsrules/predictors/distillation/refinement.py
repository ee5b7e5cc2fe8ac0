"""Adding tests to a relation's rules.

The teacher knows nothing of tests, so its share of the target would hold a tested rule back. Each round therefore
first corrects the teacher by what the proposed tests say of the true answers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from nsrules.kernels.lanes import LANES
from nsrules.predictors.distillation.examples import BodyMasses, Examples
from nsrules.predictors.distillation.family_fit import FamilyFit, Pool
from nsrules.predictors.distillation.pool import Terms, make_pool, plain_cells, walk_premises
from nsrules.predictors.distillation.proposals import Proposal
from nsrules.predictors.distillation.writing import resumed, written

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
    for _ in range(
        _CORRECTION_RUNS
    ):  # the gradients of a decisive test fade, and Adam is quick again if it starts anew
        fit.train(_CORRECTION_STEPS, _CORRECTION_PACE)

    corrected = []
    first = 0
    for part in parts:
        own = features[first : first + len(part.entities)]
        corrected.append(replace(part, teacher=part.teacher + own @ fit.prior[int(part.asks_head)]))
        first += len(own)
    return corrected


def with_proposals(
    parts: Sequence[Examples], fit: FamilyFit, terms: Terms, proposals: Sequence[Proposal], widest: int | None
) -> tuple[list[Examples], FamilyFit, Terms]:
    """Start a new fit from the present one, with the proposals among its rules. Also return the corrected examples."""
    rules = written(fit.rules, fit.weights, terms)
    premises = rules.premises() + [proposal.premise for proposal in proposals]
    new_parents = [proposal.parent for proposal in proposals if proposal.parent not in premises]
    with_parents = premises + list(dict.fromkeys(new_parents))
    masses, work = walk_premises(parts, with_parents, widest)

    new = np.arange(len(rules.premises()), len(premises))
    parents = [with_parents.index(proposal.parent) for proposal in proposals]
    of_proposals = masses[:, new].toarray()
    of_parents = masses[:, parents].toarray()
    makes_a_difference = (of_proposals != of_parents).sum(axis=0) > _LEAST_DIFFERENCE * (of_proposals > 0).sum(axis=0)
    parts = _corrected(parts, _corrections(of_proposals, of_parents), fit.pool.query_count, fit.rng)

    walked = BodyMasses(masses[:, : len(premises)], work[: len(premises)])
    pool, new_terms = make_pool(parts, premises, walked, terms.features, fit.pool.query_count)
    has_its_sign = pool.signs[new] == [proposal.sign for proposal in proposals]
    return parts, resumed(rules, new[has_its_sign & makes_a_difference], pool, new_terms, fit.rng), new_terms
