import numpy as np
import pytest
from scipy.optimize import approx_fprime

from nsrules.commands.logistic import Logistic, loss_and_gradient


@pytest.mark.parametrize("group_count", [0, 3])
def test_the_gradient_equals_finite_differences(group_count):
    rng = np.random.default_rng(0)
    groups = np.arange(40) % group_count if group_count else None
    problem = (rng.normal(size=(40, 4)), rng.random(40) < 0.3, rng.uniform(0.5, 3, 40), groups)
    parameters = rng.normal(size=4 + 1 + group_count)
    _, gradient = loss_and_gradient(parameters, *problem)
    expected = approx_fprime(parameters, lambda point: loss_and_gradient(point, *problem)[0])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_the_fit_recovers_known_odds_and_never_falls():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 2))
    groups = np.arange(20_000) % 2
    log_odds = 2 * features[:, 0] - 1 + groups
    labels = rng.logistic(size=20_000) < log_odds
    fit = Logistic.fit(features, labels, groups=groups)
    assert np.abs(fit.log_odds(features, groups) - log_odds).mean() < 0.1
    assert min(Logistic.fit(-features, labels, bends=2).slopes) > 0
