"""Thinning a fit without losing a rule that it cannot do without."""

from copy import copy

import numpy as np

from nsrules.learners.plain_rules.fit.family_fit import FamilyFit

MOST_PRIORS = 6  # for each end
LEAST_PRIOR_WORTH = 0.02  # nats
_LEAP, _RELATIVE_LEAP, _MOST_SPARED = 0.03, 0.1, 2  # a rise in the loss by thinning, in nats and as a share


def thinned(fit: FamilyFit, loss: float, size: int, steps: int, pace: float) -> tuple[FamilyFit, float]:
    """Return a copy of a fit with this `loss` that is thinned to `size` and trained again, and its own loss.

    Where a rule settles its queries beyond doubt, the loss is flat, and the curvature takes the rule for worthless.
    So if the loss leaps, the dropped rule that is missed most is spared, and the better result is kept.
    """
    results = []
    spared: list[int] = []
    while True:
        trial = copy(fit)
        trial.thin(size, MOST_PRIORS, LEAST_PRIOR_WORTH, spared)
        trial.train(steps, pace)
        results.append((trial, trial.loss()))
        dropped = np.flatnonzero(~np.isin(fit.rules, trial.rules)).tolist()
        leaps = results[-1][1] - loss > max(_LEAP, _RELATIVE_LEAP * loss)
        if not leaps or not dropped or len(spared) == min(size, _MOST_SPARED):
            return min(results, key=lambda result: result[1])
        spared.append(max(dropped, key=fit.loss))
