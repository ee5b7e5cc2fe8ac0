"""RNNLogic's generators of rules."""

import numpy as np
import pytest
import torch

from nsrules.training.rnnlogic.generators import LstmGenerator


def test_the_lstm_generator_is_a_distribution_and_its_beam_finds_the_likeliest():
    torch.manual_seed(0)
    generator = LstmGenerator(np.array([0, 3]), np.array([True, False, True, True]), length=2)
    generator.refit([{(0, 2): 3.0, (3,): 1.0}, {(2, 2): 1.0}], steps=60)
    bodies = [(a,) for a in (0, 2, 3)] + [(a, b) for a in (0, 2, 3) for b in (0, 2, 3)]
    chances = dict(zip(bodies, np.exp(generator.log_priors(0, bodies)), strict=True))
    assert sum(chances.values()) == pytest.approx(1, abs=1e-5) and chances[0, 2] == pytest.approx(0.75, abs=0.06)
    assert generator.likeliest(0, 100) == sorted(bodies, key=chances.get, reverse=True)
    assert generator.likeliest(1, 1) == [(2, 2)] and set(generator.sample(0, 50)) <= set(bodies)
