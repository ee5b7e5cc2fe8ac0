"""From examples and candidates to what the fit works on: cells with targets, and the signs that each body may have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from nsrules.graph.premises import Premise
from nsrules.graph.steps import Feature
from nsrules.kernels.bodies.family_fit import Cells
from nsrules.kernels.bodies.negative_sampling import TEMPERATURE
from nsrules.learners.plain_rules.fit.candidates import FEATURES
from nsrules.learners.plain_rules.fit.examples import BodyMasses, Examples, softmax_by_query
from nsrules.learners.plain_rules.fit.family_fit import Pool

LEAST_SUPPORT = 3  # facts
# The teacher's share of the target, of which the rest is the true answer. Many queries need less of its smoothing.
_TEACHER_SHARES = (0.6, 0.3)
_AT_QUERY_COUNTS = (1000, 6000)
_FOCUS = 0.2  # a query counts as much as the teacher's chance of its answer, to this power
# An exception reaches under this share of the answers that it would reach if they were like their rivals.
_RARER_THAN_RIVALS = 0.15
# In a dense graph a body reaches much of everything, and only its strength can mark wrong answers. It is then an
# exception if its strength at answers is under this share of that at an arbitrary entity.
_WEAKER_THAN_ANY = 0.95
_DENSE_SHARE = 0.15  # the share of all pairs from which a body counts as such
_FEWEST_MARKED = 2  # queries' worth of rivals, for an exception
_LINKED_PRICE = 1.25  # for each *linked* step, so that a named one wins where it does as well
_VAGUE_EXCEPTION_PRICE = 3
_STEP_PRICE = 1.15  # so that the shorter of two rules wins
_TEST_PRICE = 1.3  # for each test
_BODILESS_PRICE = 2  # of a rule with neither a path nor a constant, which speaks of a large part of all pairs
_HARD_CHANCE = 0.2  # a relation is hard if the teacher gives its answers less on average
_LINKED_TAX = 0.015  # nats a query, for each unit of log gain, in a relation that the teacher predicts perfectly
_SELECTIVE_SHARE = 0.5  # of the cells
_NEARLY_ALL = 0.98  # of the targets that a body reaches
_EDGES_PER_PRICE = 50_000  # a body that visits so many for a query must be twice as useful as a cheap one


class Terms(NamedTuple):
    """What the columns of a pool stand for."""

    premises: list[Premise]
    units: np.ndarray  # [premises] the typical mass of each, which the fit divides its masses by
    features: tuple[list[Feature], list[Feature]]  # for Y, and for X


def plain_cells(parts: Sequence[Examples], features: Sequence[list[Feature]]) -> Cells:
    """Join examples into cells whose targets are what the data says. They have no masses yet."""
    sizes = np.concatenate([np.diff(part.starts) for part in parts])
    starts = np.concatenate([[0], sizes.cumsum()])
    return Cells(
        starts=starts,
        ends=np.concatenate([np.full(len(part.queries), int(part.asks_head)) for part in parts]),
        importance=np.ones(len(sizes), np.float32),
        log_counts=np.concatenate([part.log_counts for part in parts]),
        targets=np.concatenate([part.truth() for part in parts]),
        features=np.concatenate([part.features(features[part.asks_head], FEATURES + 1) for part in parts]),
        mass_starts=np.zeros(starts[-1] + 1, np.int32),
        rules=np.empty(0, np.int32),
        masses=np.empty(0, np.float32),
    )


def _like(masses: csr_array, values: np.ndarray) -> csr_array:
    """Return [M, C] a matrix with these values in the places of the masses."""
    return csr_array((values, masses.indices, masses.indptr), masses.shape).T


def _signs(true: Cells, is_denied: np.ndarray, teacher: np.ndarray, masses: csr_array, repeats: float) -> np.ndarray:
    """Return 1 for a body that may be a rule, −1 for one that may be an exception, and 0 for the others.

    A minus sign must mean what a reader takes it for: by itself, with no other rule to offset, the body marks wrong
    answers. Each query stands in `true` `repeats` times, and `is_denied` [Q] if its answer is a known negative.
    """
    is_answer = np.zeros(len(true.targets), bool)
    is_answer[true.starts[:-1][~is_denied]] = True
    is_negative = np.zeros(len(true.targets), bool)
    is_negative[true.starts[:-1][is_denied]] = True
    as_rival = np.where(is_answer, -np.inf, true.log_counts)
    plausible = softmax_by_query(as_rival + teacher / TEMPERATURE, true.starts)
    arbitrary = softmax_by_query(as_rival, true.starts)
    # The teacher may have ruled out just those rivals that an exception marks. They were sampled all the same.
    # A known negative counts as a whole query's rivals.
    sampled = np.maximum(softmax_by_query(np.where(is_answer, -np.inf, 0), true.starts), is_negative)
    weights = np.column_stack([is_answer, plausible, sampled, arbitrary]).astype(np.float32) / np.float32(repeats)
    reached = _like(masses, np.ones_like(masses.data)) @ weights
    answers_reached, plausible_reached, sampled_reached, any_reached = reached.T
    at_answers, _, _, at_any = (_like(masses, np.log1p(masses.data)) @ weights).T

    rivals_reached = np.maximum(plausible_reached, sampled_reached)
    rules_out = answers_reached < _RARER_THAN_RIVALS * rivals_reached
    is_dense = any_reached > _DENSE_SHARE * len(true.ends) / repeats
    is_weaker_at_answers = is_dense & (at_answers < _WEAKER_THAN_ANY * at_any)
    marks_enough = np.maximum(rivals_reached, any_reached) >= _FEWEST_MARKED
    has_support = answers_reached > 2 * LEAST_SUPPORT - 1.5  # a fact gives two queries, and one may have been skipped
    return np.select([(rules_out | is_weaker_at_answers) & marks_enough, has_support], [-1, 1], 0)


def _has_named_twin(premises: list[Premise], reached: np.ndarray, linked: int) -> np.ndarray:
    """Return [M] true for a body whose *linked* steps reach next to nothing that another body's named steps do not.

    `reached` [M] is the sum of the targets at the cells that each body reaches.
    """
    steps = np.full((len(premises), max((premise.last for premise in premises), default=1)), -1)
    for row, (body, _) in zip(steps, premises, strict=True):
        row[: len(body)] = body
    numbers: dict[tuple, int] = {}
    kinds_of_tests = np.array([numbers.setdefault(tests, len(numbers)) for _, tests in premises])
    has_twin = np.zeros(len(premises), bool)
    for m in np.flatnonzero((steps == linked).any(axis=1)):
        matches = np.where(steps[m] == linked, steps >= 0, steps == steps[m])
        is_special_case = np.asarray(matches.all(axis=1))
        is_special_case[m] = False
        is_special_case &= kinds_of_tests == kinds_of_tests[m]
        has_twin[m] = reached[is_special_case].max(initial=0) > _NEARLY_ALL * reached[m]
    return has_twin


def walk_premises(parts: Sequence[Examples], premises: list[Premise], widest: int | None) -> BodyMasses:
    """Walk the premises to the cells of all the examples."""
    found = [part.masses(premises, widest) for part in parts]
    return BodyMasses(
        vstack([some.at_cells for some in found], format="csr"), np.mean([some.work for some in found], axis=0)
    )


def _prices(premises: list[Premise], linked_steps: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Return [M] how many times as useful as the plainest and quickest kind each premise must be."""
    prices = _LINKED_PRICE ** linked_steps.clip(max=2) * (1 + work / _EDGES_PER_PRICE)
    prices *= _STEP_PRICE ** np.array([premise.last - 1 for premise in premises]).clip(max=2)
    for m, premise in enumerate(premises):
        prices[m] *= _TEST_PRICE**premise.test_count
        if not premise.body and premise.classified is None:
            prices[m] *= _BODILESS_PRICE
    return prices


def make_pool(
    parts: Sequence[Examples],
    premises: list[Premise],
    walked: BodyMasses,
    features: tuple[list[Feature], list[Feature]],
    query_count: int,
) -> tuple[Pool, Terms]:
    """Make the pool of premises that have been `walked`. It takes over their masses.

    `query_count` counts different queries; one may be asked on several graphs.
    """
    true = plain_cells(parts, features)
    teacher = np.concatenate([part.teacher for part in parts])
    masses = walked.at_cells

    is_denied = np.concatenate([part.is_denied for part in parts])
    taught = np.concatenate([part.taught() for part in parts])
    teacher_share = np.interp(query_count, _AT_QUERY_COUNTS, _TEACHER_SHARES)
    targets = (teacher_share * taught + (1 - teacher_share) * true.targets).astype(np.float32)
    chances = taught[true.starts[:-1]].clip(min=1e-12)  # the teacher's, of each answer
    chances[is_denied] = chances.sum() / max(np.count_nonzero(~is_denied), 1)  # a negative counts as a usual fact does
    importance = chances**_FOCUS
    cells = true._replace(targets=targets, importance=(importance / importance.mean()).astype(np.float32))

    # A body's unit is the geometric mean of its masses, weighted by the targets.
    weights = targets + np.float32(1e-4)
    masses.data.clip(min=1e-30, out=masses.data)
    total_weights = _like(masses, np.ones_like(masses.data)) @ weights
    units = np.exp(_like(masses, np.log(masses.data)) @ weights / total_weights.clip(min=1e-30))
    masses.data /= units[masses.indices]
    signs = _signs(true, is_denied, teacher, masses, repeats=len(true.ends) / query_count)

    linked = parts[0].graph.stay
    linked_steps = np.array([premise.body.count(linked) for premise in premises], int)
    # Two bodies that reach most cells may still differ in their masses, so only a selective one yields to its twin.
    is_selective = np.bincount(masses.indices, minlength=len(premises)) < _SELECTIVE_SHARE * len(targets)
    signs[(signs > 0) & is_selective & _has_named_twin(premises, total_weights, linked)] = 0
    # "Less likely if the two have anything in common" would mislead a reader.
    signs[(signs < 0) & (linked_steps > 1)] = 0
    prices = _prices(premises, linked_steps, walked.work)
    prices[(signs < 0) & (linked_steps > 0)] *= _VAGUE_EXCEPTION_PRICE
    # Where a relation is well understood, a *linked* rule would mostly take the credit for what named ones say too.
    is_vague = (linked_steps > 0) & (signs > 0)
    taxes = np.where(is_vague, _LINKED_TAX * chances.mean() ** 3, 0.0)
    # There, too, named rules have the first word, and a *linked* one joins only if it explains what they leave.
    starts_out = (signs != 0) & ((linked_steps == 0) | (chances.mean() < _HARD_CHANCE))
    return Pool(cells, masses, signs, prices, starts_out, taxes, query_count), Terms(premises, units, features)
