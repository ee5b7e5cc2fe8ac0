import random

import numpy as np
from helpers import named

import nsrules


def test_planted_wrong_facts_are_the_most_doubted(trees):
    rng, facts = random.Random(0), named(trees, "train") + named(trees, "valid") + named(trees, "test")
    swapped = [fact for fact in facts if fact[1] in ("father", "mother")][::20]
    wrong = {(rng.choice(swapped)[0], relation, tail) for _, relation, tail in swapped} - set(facts)
    lonely = ("stranger", "wife", "other stranger")
    model = nsrules.learn(
        [*(set(facts) - set(swapped)), *wrong, lonely], method="signed-drum", epochs=4, length=2, rank=8
    )
    doubts = model.score()
    by_fact = {(j.head, j.relation, j.tail): j for j in doubts}
    assert len(wrong) >= 10 and len(wrong & set(list(by_fact)[: 2 * len(wrong)])) >= 0.9 * len(wrong)
    assert by_fact[lonely].verdict == "no evidence"
    assert np.mean([by_fact[fact].verdict == "contradicted" for fact in wrong]) >= 0.8
    assert (
        np.mean([(by_fact[f].rival.head, f[1], by_fact[f].rival.tail) in swapped for f in wrong if by_fact[f].rival])
        >= 0.6
    )
    assert np.mean([j.verdict == "supported" for fact, j in by_fact.items() if fact not in wrong]) > 0.97
