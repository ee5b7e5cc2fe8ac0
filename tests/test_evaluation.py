import itertools

import numpy as np
import pytest
from helpers import graph_of
from hypothesis import given
from hypothesis import strategies as st

from nsrules import InputError
from nsrules.evaluation import RankingProtocol, Scorer, evaluate
from nsrules.graph.scores import Scores, Unreached


class Fixed(Scorer):
    """The same scores for every query."""

    def __init__(self, values):
        self.values = np.array(values, float)

    def score(self, graph, queries):
        assert (queries.answers == -1).all()
        listed = np.arange(0, len(self.values), 2)  # the others score as unreached entities do
        others = Unreached(np.where(np.arange(len(self.values)) % 2, self.values, 1))
        return iter([Scores.of(listed, np.ones(len(listed)), others, self.values[listed])] * len(queries))


def measure(values, fact, others=()):
    graph = graph_of(np.empty((0, 3)), len(values), 1)
    return evaluate(Fixed(values), graph, graph_of([fact, *others], len(values), 1), np.array([fact]))


@given(st.lists(st.integers(0, 2), min_size=2, max_size=5))
def test_ties_get_their_expectation_over_every_order(values):
    tie_breaks = np.array(list(itertools.permutations(range(len(values))))) / len(values)
    ranks = 1 + np.argsort(np.argsort(tie_breaks - values))[:, :2]
    metrics = measure(values, (0, 0, 1))
    assert metrics.mrr == pytest.approx((1 / ranks).mean())
    assert metrics.hits == pytest.approx({k: (ranks <= k).mean() for k in (1, 3, 10)})
    assert metrics.mrr_optimistic == pytest.approx((1 / ranks.min(axis=0)).mean())
    assert metrics.mrr_pessimistic == pytest.approx((1 / ranks.max(axis=0)).mean())
    assert (metrics.queries, metrics.unreached) == (2, 1)


def test_other_true_answers_are_filtered_in_their_own_direction():
    # The tail, 1, has only the filtered 2 above it. The head, 0, has both 1 and 2.
    assert measure([1, 2, 3], (0, 0, 1), others=[(0, 0, 2)]).mrr == pytest.approx((1 + 1 / 3) / 2)


def test_a_query_with_several_answers_is_scored_once():
    class Counting(Fixed):
        scored = 0

        def score(self, graph, queries):
            self.scored += len(queries)
            return super().score(graph, queries)

    facts = np.array([[0, 0, 1], [3, 0, 1], [0, 0, 2]])
    scorer = Counting([3, 2, 1, 0])
    metrics = evaluate(scorer, graph_of(np.empty((0, 3)), 4, 1), graph_of(facts, 4, 1), facts)
    assert scorer.scored == 4 and metrics.mrr == pytest.approx(np.mean([1 / 2, 1 / 2, 1 / 2, 1, 1 / 3, 1]))


class Frequency(Scorer):
    def score(self, graph, queries):
        for operator in queries.relations:
            asks_head, relation = divmod(operator, len(graph.relations))
            answers = graph.stated.facts[graph.stated.facts[:, 1] == relation, 0 if asks_head else 2]
            counts = np.bincount(answers, minlength=len(graph.entities))
            yield Scores.of(np.empty(0), np.empty(0), Unreached(counts.astype(float)))


@pytest.mark.parametrize("side", ["both", "tail", "head"])
@pytest.mark.parametrize("allowed", [None, np.arange(0, 30, 3)])
@pytest.mark.parametrize("excluded", [[], [1]])
def test_the_baseline_is_the_mrr_of_a_model_that_scores_by_frequency(side, allowed, excluded):
    facts = (np.random.default_rng(0).random((200, 3)) ** 2 * [30, 3, 30]).astype(int)
    graph, known = graph_of(facts[:140], 30, 3).excluding(excluded), graph_of(facts[:190], 30, 3)
    options = {"limit": 50, "protocol": RankingProtocol(side, allowed)}
    expected = evaluate(Frequency(), graph, known, facts[140:], **options).mrr
    metrics = evaluate(Fixed(np.arange(30)), graph, known, facts[140:], **options)
    assert metrics.baseline_mrr == pytest.approx(expected) != metrics.mrr


def test_the_smallest_difference_is_no_tie():
    assert measure([1, np.nextafter(1, 2)], (1, 0, 1)).mrr == 1


def test_nan_is_an_error():
    with pytest.raises(InputError, match="not a finite number"):
        measure([1, np.nan], (0, 0, 0))


@given(st.lists(st.tuples(*[st.integers(-2, 2)] * 2, st.booleans(), st.booleans()), min_size=1, max_size=8), st.data())
def test_listed_scores_answer_as_dense_ones_do(entities, data):
    plain, evidence, listed, known = map(np.array, zip(*entities, strict=True))
    order = np.flatnonzero(listed)[::-1]
    scores = Scores.of(order, 30.0 * evidence[order], Unreached(30.0 * plain)).without(np.flatnonzero(known))
    dense = np.where(known, -np.inf, 30.0 * (plain + listed * evidence))
    assert (scores.dense() == dense).all()
    assert [scores.at(entity)[0] for entity in range(len(dense))] == dense.tolist()
    assert scores.above_and_equal(30.0) == ((dense > 30).sum(), (dense == 30).sum())
    assert scores.log_total(lambda values: values) == pytest.approx(0 if known.all() else np.logaddexp.reduce(dense))
    count = data.draw(st.integers(1, 9))
    best, ranks = scores.best(count)
    assert best.entities.tolist() == [e for e in np.argsort(-dense, kind="stable")[:count] if not known[e]]
    assert ranks.tolist() == [1 + (dense > value).sum() for value in best.values]
