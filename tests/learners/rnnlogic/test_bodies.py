"""Finding and choosing the bodies that RNNLogic tries."""

import numpy as np

from nsrules.graph import Graph
from nsrules.learners.rnnlogic.bodies import WalkEstimator, count_sampled_bodies, select_rules

# Four people live in one town, each knows the next, and the town lies in a land.
PEOPLE = ["a", "b", "c", "d"]
GRAPH = Graph.from_triples(
    [(person, "home", "town") for person in PEOPLE]
    + [(person, "knows", PEOPLE[place - 1]) for place, person in enumerate(PEOPLE)]
    + [("town", "lies in", "land")]
)
HOME, KNOWS, LIES_IN, HOME_OF, KNOWN_BY, _ = range(6)


def test_the_size_of_a_walk_is_estimated_and_a_body_that_leads_elsewhere_reaches_nothing():
    reach = WalkEstimator(GRAPH).reach(KNOWS, [(KNOWN_BY,), (HOME, HOME_OF), (HOME, LIES_IN), (LIES_IN, HOME)])
    assert reach.entities.tolist() == [1, 4, 0, 0]
    assert reach.work[1] > 3 * reach.work[0]


def test_rules_are_taken_by_utility_and_cost_within_both_limits():
    utility = np.array([5.0, 9.0, 4.0, 0.0, 3.0, 1000.0])
    work = np.array([10.0, 95.0, 10.0, 1.0, 10.0, 101.0])
    assert select_rules(utility, work, max_rules=9, max_work=100).tolist() == [0, 2, 4]
    assert select_rules(utility, work, max_rules=2, max_work=10**6).tolist() == [1, 5]


def test_sampled_bodies_lead_from_head_to_tail_whichever_end_their_paths_start_from():
    facts = GRAPH.facts[GRAPH.facts[:, 1] == HOME].repeat(5, axis=0)
    counts = count_sampled_bodies(GRAPH, facts, np.ones(6, bool), 2, np.random.default_rng(0))
    assert set(counts) == {(KNOWS, HOME), (KNOWN_BY, HOME)} and sum(counts.values()) == 4 * len(facts)
