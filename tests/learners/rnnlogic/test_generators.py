"""RNNLogic's generators of rules."""

import numpy as np
import pytest
import torch

from nsrules.learners.rnnlogic.generators import LstmGenerator


def test_the_lstm_generator_is_a_distribution_that_it_draws_from():
    torch.manual_seed(0)
    generator = LstmGenerator(np.array([0, 3]), np.array([True, False, True, True]), length=2)
    generator.refit([{(0, 2): 3.0, (3,): 1.0}, {(2, 2): 1.0}], steps=60, has_time=lambda: True)
    bodies = [(a,) for a in (0, 2, 3)] + [(a, b) for a in (0, 2, 3) for b in (0, 2, 3)]
    probabilities = dict(zip(bodies, np.exp(generator.log_priors(0, bodies)), strict=True))
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-5) and probabilities[0, 2] == pytest.approx(
        0.75, abs=0.06
    )
    assert generator.sample(1, 1) == [(2, 2)] and {(0, 2), (3,)} <= set(generator.sample(0, 50)) <= set(bodies)
    assert not generator.refit([{(0,): 1.0}], steps=60, has_time=lambda: False)
    assert np.exp(generator.log_priors(0, [(0, 2)])) == pytest.approx(probabilities[0, 2])
