import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

from nsrules.probability.logistic import Features, Logistic, loss_and_gradient, sigmoid


@pytest.mark.parametrize("group_count", [0, 3])
def test_the_gradient_equals_finite_differences(group_count):
    rng = np.random.default_rng(0)
    groups = np.arange(40) % group_count if group_count else None
    parameters, usual = rng.normal(size=(2, 4 + 1 + group_count))
    problem = (rng.normal(size=(40, 4)), rng.random(40) < 0.3, rng.uniform(0.5, 3, 40), groups, usual)
    _, gradient = loss_and_gradient(parameters, *problem)
    expected = approx_fprime(parameters, lambda point: loss_and_gradient(point, *problem)[0])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_the_fit_recovers_known_odds_and_never_falls_with_a_monotone_feature():
    rng = np.random.default_rng(0)
    monotone, free = rng.normal(size=(2, 20_000, 1))
    groups = np.arange(20_000) % 2
    log_odds = 2 * monotone[:, 0] - free[:, 0] - 1 + groups
    labels = rng.logistic(size=20_000) < log_odds
    features = Features(monotone, free, groups)
    fit = Logistic.fit(features, labels, np.ones(20_000))
    assert np.abs(fit.log_odds(features) - log_odds).mean() < 0.1
    turned = Logistic.fit(Features(-monotone, free), labels, np.ones(20_000), knot_quantiles=[0.3, 0.7])
    assert min(turned.slopes[:-1]) > 0 > turned.slopes[-1]


def test_a_few_cases_that_separate_perfectly_keep_the_usual_slope():
    features = Features(np.array([[5.0], [4.0], [0.0]]), np.empty((3, 0)))
    fit = Logistic.fit(features, np.array([True, False, False]), np.ones(3))
    assert 1 < fit.slopes[0] < 1.5


def test_sigmoid_keeps_its_digits_at_the_extremes():
    log_odds = np.array([-1e4, -300, -1, 0, 20, 1e4])
    np.testing.assert_allclose(sigmoid(log_odds), expit(log_odds), rtol=1e-12)
