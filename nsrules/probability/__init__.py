"""Turning any model's scores into probabilities.

1. `negative_sampling` draws a weighted sample of one relation's facts and unstated pairs.
2. `fit` computes the pairs' `features`, and fits a `logistic` regression to them.
3. `calibration` stores a model's fits, and applies them to the scores that commands compute.
4. `reliability` checks the result by counting, and shares no code with the sampler.

`domain_range` estimates which entities can be a relation's heads and tails.
"""
