"""An estimated support rests on whichever of two samples says more."""

import pytest

from nsrules.predictors.plain_rules.counts import _with_better_support
from nsrules.rules.listing import Tally


@pytest.mark.parametrize(
    "correct_in_sample, reached, support",
    [(4, 0, 400), (1, 30, 300), (50, 30, 300), (50, 60, 400)],
    ids=["a rare rule", "a poor count", "a count that is too high", "detours"],
)
def test_the_support_and_the_confidence_agree(correct_in_sample, reached, support):
    estimate = Tally(400, 8000, 0.05, True, correct_in_sample, [], 0)
    tally = _with_better_support(estimate, reached, facts_a_sampled_one=10)
    assert (tally.support, tally.confidence) == (support, support / 8000)
