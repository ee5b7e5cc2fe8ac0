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
    is_initial: np.ndarray  # [M] whether a candidate may be in the initial rule set, or only be added later
    gain_penalties: np.ndarray  # [M] the loss per query and unit of log gain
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


def _has_named_equivalent(premises: list[Premise], reached: np.ndarray, linked: int) -> np.ndarray:
    """Return [M] true for a wildcard body if one of its special cases reaches nearly all that it does.

    `reached` [M] is the sum of the targets at the cells that each body reaches.
    """
    steps = np.full((len(premises), max((premise.last for premise in premises), default=1)), -1)
    for row, (body, _) in zip(steps, premises, strict=True):
        row[: len(body)] = body
    numbers: dict[tuple, int] = {}
    test_ids = np.array([numbers.setdefault(tests, len(numbers)) for _, tests in premises])
    has_equivalent = np.zeros(len(premises), bool)
    for m in np.flatnonzero((steps == linked).any(axis=1)):
        matches = np.where(steps[m] == linked, steps >= 0, steps == steps[m])
        is_special_case = np.asarray(matches.all(axis=1))
        is_special_case[m] = False
        is_special_case &= test_ids == test_ids[m]
        has_equivalent[m] = reached[is_special_case].max(initial=0) > hp.NEARLY_ALL * reached[m]
    return has_equivalent


def _complexity_penalties(premises: list[Premise], wildcards: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Return [M] a factor for each premise's length, number of `wildcards`, tests, and `work` to evaluate it."""
    penalties = hp.WILDCARD_PENALTY ** wildcards.clip(max=2) * (1 + work / hp.EDGES_PER_PENALTY)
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
    targets = (hp.TEACHER_SHARE * soft_targets + (1 - hp.TEACHER_SHARE) * true.targets).astype(np.float32)
    probabilities = soft_targets[true.starts[:-1]].clip(min=1e-12)  # [Q] the teacher's, of each answer
    probabilities[is_false] = probabilities.sum() / max(np.count_nonzero(~is_false), 1)  # as for an average fact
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

    linked = parts[0].graph.stay
    wildcards = np.array([premise.body.count(linked) for premise in premises], int)
    # Two bodies that reach most cells may still differ in their masses, so only a selective one can be redundant.
    is_selective = np.bincount(masses.indices, minlength=len(premises)) < hp.SELECTIVE_SHARE * len(targets)
    signs[(signs > 0) & is_selective & _has_named_equivalent(premises, reached, linked)] = 0
    # "Less likely if the two have anything in common" would mislead a reader.
    signs[(signs < 0) & (wildcards > 1)] = 0
    penalties = _complexity_penalties(premises, wildcards, computed.work)
    penalties[(signs < 0) & (wildcards > 0)] *= hp.WILDCARD_EXCEPTION_PENALTY
    gain_penalties = np.where((wildcards > 0) & (signs > 0), hp.WILDCARD_GAIN_PENALTY * probabilities.mean() ** 3, 0.0)
    # Unless the relation is hard, start without wildcard rules. They can be added later, to fit the residual.
    is_initial = (signs != 0) & ((wildcards == 0) | (probabilities.mean() < hp.HARD_RELATION))
    pool = Pool(cells, masses, signs, penalties, is_initial, gain_penalties, query_count)
    return pool, Terms(premises, units, features)
