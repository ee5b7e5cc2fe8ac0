"""Turning any model's scores into probabilities.

1. `negative_sampling` draws a weighted sample of one relation's stated and unstated pairs.
2. `fit` describes the pairs by `features`, and fits a `logistic` regression to them.
3. `calibration` keeps a model's fits, and applies them for the commands.
4. `reliability` checks the result by counting, and shares no code with the sampler.

`domain_range` estimates which entities can be a relation's heads and tails.
"""
