"""The kernels that train and score plain rules against the NumPy twin."""

import numpy as np
import pytest

pytest.importorskip("numba", reason="the CPU kernels need numba")
pytest.importorskip("scipy")

from family_cases import BODIES, CASES, CONSTANTS, EXACT, FAMILIES, FEATURES, OF_NEIGHBOURS, case_of
from helpers import dense, parameters_of, reference_queries
from scipy.sparse import csr_array

from nsrules import Queries
from nsrules.graph.premises import HasFact, Premise
from nsrules.graph.steps import end_features, reverse, step_degrees
from nsrules.kernels.bodies import family_fit
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.kernels.runtime.lanes import LANES
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import ConstantRule, Family, PriorTerm, RelationRules, Rule


def cells_of(case, dtype):
    """Lay out every candidate of every query for the kernel, with the masses that the kernels walk."""
    graph, queries = case.graph, case.queries
    everyone = np.arange(len(graph.entities))
    is_candidate = np.ones(case.targets.shape, bool)
    is_candidate[queries.other_answers(graph)] = False
    asks_x = queries.relations >= len(graph.relations)

    masses = []
    for b in range(len(queries)):
        bodies = [reverse(graph, body) for body in BODIES] if asks_x[b] else BODIES
        candidates = everyone[is_candidate[b]]
        targets = Targets(np.array([0, len(candidates)]), candidates)
        masses.append(masses_at(graph, queries[[b]], targets, list(map(Premise, bodies)), case.module.widest).at_cells)
    sparse = csr_array(np.concatenate(masses).astype(dtype))

    features = np.zeros((*is_candidate.shape, LANES))
    for column, feature in enumerate(FEATURES):
        features[..., column] = feature.of(step_degrees(graph, everyone, feature.step))
    rows = np.arange(len(queries))
    at_ends = end_features(graph, queries, FEATURES)
    features[rows, queries.sources, : len(FEATURES)] = at_ends[:, 0]
    features[rows, queries.answers, : len(FEATURES)] = at_ends[:, 1]
    features[rows, queries.sources, -1] = 1
    return family_fit.TrainingCells(
        starts=np.cumsum([0, *is_candidate.sum(axis=1)]),
        ends=asks_x.astype(np.int64),
        offsets=np.zeros(is_candidate.sum(), dtype),
        log_counts=np.zeros(is_candidate.sum(), dtype),
        targets=case.targets[is_candidate].astype(dtype),
        features=features[is_candidate].astype(dtype),
        mass_starts=sparse.indptr,
        rules=sparse.indices,
        masses=sparse.data,
    )


def weights_of(case, dtype):
    """Lay out the module's numbers for the kernel, which has the term for X = Y as the last of each end's prior."""
    parameters = parameters_of(case.module)
    weights = family_fit.unflatten(np.zeros((len(BODIES) + 3) * LANES, dtype), LANES)
    weights.gains[:, :FAMILIES] = np.exp(parameters["log_gain"]) * case.twin.membership
    weights.families[:FAMILIES] = parameters["weight"]
    weights.prior[:, : len(FEATURES)] = parameters["prior"]
    weights.prior[:, -1] = parameters["itself"]
    return weights


def flat(weights):
    return np.concatenate([part.ravel() for part in weights])


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("seed, widest", CASES)
def test_the_kernel_that_trains_has_the_twins_loss_and_gradients(seed, widest, dtype, tolerance):
    case = case_of(seed, widest)
    twin_loss, twin_gradients = case.twin.loss_and_gradients(parameters_of(case.module), case.twin_queries)
    cells = cells_of(case, dtype)
    weights = weights_of(case, dtype)
    losses, _ = family_fit.assess(cells, weights)
    assert losses.sum() == pytest.approx(twin_loss, abs=tolerance)

    means = family_fit.mean_gradients(cells, weights)
    by_name = {
        "log_gain": (means.gains * weights.gains)[:, :FAMILIES],
        "weight": means.families[:FAMILIES],
        "prior": means.prior[:, : len(FEATURES)],
        "itself": means.prior[:, -1].sum(),
    }
    for name, mean in by_name.items():
        np.testing.assert_allclose(mean * len(losses), twin_gradients[name], rtol=0, atol=tolerance, err_msg=name)


def test_the_kernels_gradients_are_the_finite_differences_on_weighted_cells_with_offsets():
    rng = np.random.default_rng(0)
    cells = cells_of(case_of(0, None), np.float64)
    cells = cells._replace(
        offsets=rng.normal(size=len(cells.targets)),
        log_counts=rng.uniform(0, 3, len(cells.targets)),
        features=rng.normal(size=(len(cells.targets), 2 * LANES)),  # more than one register
    )
    numbers = rng.normal(0, 0.5, (len(BODIES) + 5) * LANES)
    weights = family_fit.unflatten(numbers, 2 * LANES)
    weights.gains[:] = np.exp(weights.gains)

    def loss_at(moved):
        losses, _ = family_fit.assess(cells, family_fit.unflatten(moved, 2 * LANES))
        return losses.mean()

    steps = 1e-5 * np.eye(len(numbers))
    differences = [(loss_at(numbers + step) - loss_at(numbers - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(flat(family_fit.mean_gradients(cells, weights)), differences, rtol=0, atol=1e-8)


def test_a_cell_that_stands_for_several_entities_counts_as_they_would():
    case = case_of(0, None)
    cells = cells_of(case, np.float64)
    weights = weights_of(case, np.float64)
    losses, done = family_fit.assess(cells, weights)
    counts = np.random.default_rng(0).integers(1, 9, len(cells.targets))
    growth = np.add.reduceat(counts * done.shares, cells.starts[:-1])  # of each softmax's denominator
    counted_losses, _ = family_fit.assess(cells._replace(log_counts=np.log(counts)), weights)
    np.testing.assert_allclose(counted_losses, losses + np.log(growth), **EXACT)


def test_descent_ends_where_the_gradient_balances_the_penalty():
    case = case_of(0, None)
    cells = cells_of(case, np.float32)
    size = (len(BODIES) + 3) * LANES
    is_gain = np.arange(size) < len(BODIES) * LANES
    numbers = np.random.default_rng(0).normal(0, 0.5, size).astype(np.float32)
    descent = family_fit.AdamSettings(
        free=flat(weights_of(case, np.float32)) != 0,
        rates=np.full(size, 0.02, np.float32),
        ridges=np.full(size, 0.02, np.float32),
        centres=np.full(size, 0.5, np.float32),
        lowest=np.full(size, -20, np.float32),
        highest=np.full(size, 20, np.float32),
    )
    before = numbers.copy()
    family_fit.descend(cells, np.tile(np.arange(len(cells.ends)), (2000, 1)), numbers, descent)
    assert np.array_equal(numbers != before, descent.free)

    values = np.where(is_gain, np.exp(numbers), numbers) * descent.free
    gradient = flat(family_fit.mean_gradients(cells, family_fit.unflatten(values, LANES)))
    gradient[is_gain] *= values[is_gain]  # the gradient with respect to log c
    penalty = descent.ridges * (numbers - descent.centres)
    np.testing.assert_allclose(gradient[descent.free], -penalty[descent.free], rtol=0, atol=2e-4)


def test_a_rules_removal_is_the_drop_in_the_score_without_it():
    case = case_of(0, None)
    cells = cells_of(case, np.float32)
    weights = weights_of(case, np.float32)
    _, done = family_fit.assess(cells, weights)
    removals = family_fit.removals(cells, weights, done, np.arange(len(cells.targets)))
    for rule in range(len(BODIES)):
        gains = weights.gains.copy()
        gains[rule] = 0
        _, done_without = family_fit.assess(cells, weights._replace(gains=gains))
        np.testing.assert_allclose(removals[:, rule], (done.logs - done_without.logs) @ weights.families, atol=1e-4)


@pytest.mark.parametrize("hides", [True, False])
@pytest.mark.parametrize("seed, widest", CASES)
def test_the_saved_rules_score_as_the_twins_do(seed, widest, hides):
    # The saved rules' tests of neighbours ignore hiding, so they are compared only with nothing hidden.
    case = case_of(seed, widest, overlapping=False, constants=CONSTANTS + OF_NEIGHBOURS * (not hides))
    if not hides:
        queries = Queries.ask(case.queries.sources, case.queries.relations, case.queries.answers)
        case = case._replace(queries=queries, twin_queries=reference_queries(case.graph, queries))
    parameters = parameters_of(case.module)
    gains = np.exp(parameters["log_gain"])
    families = []
    for family, weight in enumerate(parameters["weight"]):
        members = np.flatnonzero(case.twin.membership[:, family])
        families.append(Family(weight, tuple(Rule(BODIES[rule], gains[rule, family]) for rule in members)))
    priors = []
    for end, row in zip("YX", parameters["prior"], strict=True):
        priors += [PriorTerm(end, feature, weight) for feature, weight in zip(FEATURES, row, strict=True)]
    constants = []
    for rule, weight in zip(case.module.constants, parameters["constant_weight"], strict=True):
        test = HasFact(rule.variable, rule.step, case.graph.entities[rule.target], rule.through, rule.at_least)
        constants.append(ConstantRule(test, case.graph.entities[rule.answer], weight, held_out_weight=0.0))
    rules = RelationRules(tuple(families), tuple(priors), float(parameters["itself"]), tuple(constants))

    scores = dense(PlainRules({0: rules, 1: rules}, widest).score(case.graph, case.queries))
    np.testing.assert_allclose(scores, case.twin.scores(parameters, case.twin_queries), **EXACT)
