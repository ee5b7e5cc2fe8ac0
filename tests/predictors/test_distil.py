import numpy as np
from nsrules.predictors.rulebook.distil import horn_derivatives, horn_loss
from scipy.optimize import approx_fprime


def test_the_horn_fits_gradient_and_hessian_equal_finite_differences():
    rng = np.random.default_rng(0)
    features = np.log2(1.0 + rng.integers(4, size=(7, 5, 3)))
    log_counts = np.log(rng.integers(1, 9, size=(7, 5)))
    weights = rng.normal(size=3)

    def derivatives(point):
        _, shares = horn_loss(features, log_counts, point)
        return horn_derivatives(features, shares, point)

    gradient, hessian = derivatives(weights)
    expected = approx_fprime(weights, lambda point: horn_loss(features, log_counts, point)[0])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    np.testing.assert_allclose(hessian, approx_fprime(weights, lambda point: derivatives(point)[0]), atol=1e-5)
