"""The optimisation problem of one relation: the targets, and each candidate's masses, sign and penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from nsrules.graph.premises import Premise
from nsrules.graph.steps import Feature
from nsrules.kernels.bodies.family_fit import TrainingCells
from nsrules.kernels.bodies.negative_sampling import TEMPERATURE
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.examples import BodyMasses, Examples, softmax_by_query


@dataclass(frozen=True, eq=False)
class Pool:
    """The M candidate rules and the prior features of a relation, evaluated at the C cells of its training queries."""

    cells: TrainingCells  # without masses
    masses: csr_array  # [C, M]
    signs: np.ndarray  # [M] 1 for a rule, −1 for an exception, and 0 for a candidate that may be neither
    penalties: np.ndarray  # [M] the complexity penalties, which are at least 1
    query_count: int  # of distinct queries, which sets the relative strength of the ridge penalties


class Terms(NamedTuple):
    """What the columns of a pool stand for."""

    premises: list[Premise]
    units: np.ndarray  # [M] the typical mass of each premise, by which the pool's masses are divided
    features: tuple[list[Feature], list[Feature]]  # of Y, and of X


def true_targets(parts: Sequence[Examples]) -> np.ndarray:
    """Return [C] the targets of the data alone, without the teacher's share."""
    return np.concatenate([part.true_targets() for part in parts])


def cells_of(parts: Sequence[Examples], features: Sequence[list[Feature]]) -> TrainingCells:
    """Concatenate examples into cells that have the true targets, and no masses yet."""
    sizes = np.concatenate([np.diff(part.starts) for part in parts])
    starts = np.concatenate([[0], sizes.cumsum()])
    return TrainingCells(
        starts=starts,
        ends=np.concatenate([np.full(len(part.queries), int(part.asks_head)) for part in parts]),
        offsets=np.concatenate([part.offsets for part in parts]),
        log_counts=np.concatenate([part.log_counts for part in parts]),
        targets=true_targets(parts),
        features=np.concatenate([part.features(features[part.asks_head], hp.PRIOR_FEATURES + 1) for part in parts]),
        mass_starts=np.zeros(starts[-1] + 1, np.int32),
        rules=np.empty(0, np.int32),
        masses=np.empty(0, np.float32),
    )


def masses_of(parts: Sequence[Examples], premises: list[Premise], hub_limit: int | None) -> BodyMasses:
    """Compute the masses of the premises at the cells of all the examples."""
    found = [part.masses(premises, hub_limit) for part in parts]
    at_cells = vstack([masses.at_cells for masses in found], format="csr")
    return BodyMasses(at_cells, work=np.mean([masses.work for masses in found], axis=0))


def with_values(masses: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix with the sparsity pattern of `masses` and these `values`."""
    return csr_array((values, masses.indices, masses.indptr), masses.shape)


def _signs(
    true: TrainingCells, is_false: np.ndarray, teacher: np.ndarray, masses: csr_array, repeats: float
) -> np.ndarray:
    """Return [M] 1 for a body that may be a rule, −1 for one that may be an exception, and 0 for the others.

    An exception must mean what a reader expects: by itself it marks wrong answers, and does not merely offset another
    rule. Each query occurs `repeats` times in `true`, and `is_false` [Q] marks those whose answer is a known negative.
    """
    is_answer = np.zeros(len(true.targets), bool)
    is_answer[true.starts[:-1][~is_false]] = True
    is_negative = np.zeros(len(true.targets), bool)
    is_negative[true.starts[:-1][is_false]] = True

    # Three distributions over each query's wrong answers: the teacher's, the uniform one, and that of the sample.
    # The last is needed since the teacher may have ruled out exactly those that an exception marks.
    log_counts = np.where(is_answer, -np.inf, true.log_counts)
    plausible = softmax_by_query(log_counts + teacher / TEMPERATURE, true.starts)
    uniform = softmax_by_query(log_counts, true.starts)
    sampled = np.maximum(softmax_by_query(np.where(is_answer, -np.inf, 0), true.starts), is_negative)
    weights = np.column_stack([is_answer, plausible, sampled, uniform]).astype(np.float32) / np.float32(repeats)
    reached = with_values(masses, np.ones_like(masses.data)).T @ weights  # [M, 4]
    answers_reached, plausible_reached, sampled_reached, uniform_reached = reached.T
    at_answers, _, _, at_uniform = (with_values(masses, np.log1p(masses.data)).T @ weights).T

    negatives_reached = np.maximum(plausible_reached, sampled_reached)
    avoids_answers = answers_reached < hp.EXCEPTION_RATIO * negatives_reached
    is_dense = uniform_reached > hp.DENSE_SHARE * len(true.ends) / repeats
    is_weaker_at_answers = is_dense & (at_answers < hp.DENSE_EXCEPTION_RATIO * at_uniform)
    excludes_enough = np.maximum(negatives_reached, uniform_reached) >= hp.MIN_EXCLUDED
    has_support = answers_reached > 2 * hp.MIN_SUPPORT - 1.5  # a fact gives two queries; one may have been skipped
    return np.select([(avoids_answers | is_weaker_at_answers) & excludes_enough, has_support], [-1, 1], 0)


def _complexity_penalties(premises: list[Premise], has_wildcard: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Return [M] a factor for each premise's length, wildcard steps, tests, and `work` to evaluate it."""
    penalties = np.where(has_wildcard, hp.WILDCARD_PENALTY, 1) * (1 + work / hp.EDGES_PER_PENALTY)
    penalties *= hp.STEP_PENALTY ** np.array([premise.last - 1 for premise in premises]).clip(max=2)
    for m, premise in enumerate(premises):
        penalties[m] *= hp.TEST_PENALTY**premise.test_count
        if not premise.body and premise.classified is None:
            penalties[m] *= hp.NO_PATH_PENALTY
    return penalties


def make_pool(
    parts: Sequence[Examples],
    premises: list[Premise],
    computed: BodyMasses,
    features: tuple[list[Feature], list[Feature]],
    query_count: int,
) -> tuple[Pool, Terms]:
    """Make the pool of the premises, whose masses have been `computed`. Those masses are rescaled in place.

    `query_count` counts distinct queries, since one query may be asked on several graphs.
    """
    true = cells_of(parts, features)
    is_false = np.concatenate([part.has_false_answer for part in parts])
    soft_targets = np.concatenate([part.soft_targets() for part in parts])
    teacher_share = hp.TEACHER_SHARE / hp.sample_factor(query_count)
    targets = (teacher_share * soft_targets + (1 - teacher_share) * true.targets).astype(np.float32)
    cells = true._replace(targets=targets)

    # A body's unit is the geometric mean of its masses, weighted by the targets.
    masses = computed.at_cells
    weights = targets + np.float32(1e-4)
    masses.data.clip(min=1e-30, out=masses.data)
    reached = with_values(masses, np.ones_like(masses.data)).T @ weights
    units = np.exp(with_values(masses, np.log(masses.data)).T @ weights / reached.clip(min=1e-30))
    masses.data /= units[masses.indices]
    teacher = np.concatenate([part.teacher for part in parts])
    signs = _signs(true, is_false, teacher, masses, repeats=len(true.ends) / query_count)

    has_wildcard = np.array([parts[0].graph.stay in premise.body for premise in premises], bool)
    # "Less likely if the two have anything in common" would mislead a reader. "… if they are linked" does not.
    signs[(signs < 0) & has_wildcard & (np.array([premise.last for premise in premises]) > 1)] = 0
    pool = Pool(cells, masses, signs, _complexity_penalties(premises, has_wildcard, computed.work), query_count)
    return pool, Terms(premises, units, features)
