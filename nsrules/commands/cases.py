"""A weighted sample of a relation's stated and unstated pairs, with their scores from both ends."""

from typing import NamedTuple

import numpy as np

from nsrules.commands.context import Context, Ends
from nsrules.commands.unstated import Pairs, Sampler
from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.steps import facts_of

_PAIRS_A_QUERY = 6  # where a pair needs no walk back
_MOST_QUERIES_AN_END = 128  # likewise
_ABOUT_ONE = 1.2  # answers, on average, for an entity that has any


class Cases(NamedTuple):
    """A weighted sample of C of a relation's pairs, the stated ones first."""

    facts: np.ndarray  # [C, 3]
    scores: np.ndarray  # [C, 2] as a tail, and as a head
    is_stated: np.ndarray  # [C]
    counts: np.ndarray  # [C] how many pairs each stands for

    def joined(self, others: "Cases") -> "Cases":
        """Return these cases, followed by some unstated ones."""
        return Cases._make(np.concatenate(columns) for columns in zip(self, others, strict=True))

    def take(self, rows: np.ndarray) -> "Cases":
        """Choose some cases by their positions, or by a mask."""
        return Cases._make(column[rows] for column in self)

    def with_new(self, others: "Cases") -> "Cases":
        """Return these cases, followed by the unstated `others` that they lack, each of them once."""
        both = self.joined(others)
        _, first_rows = np.unique(both.facts, axis=0, return_index=True)
        return self.joined(both.take(first_rows[first_rows >= len(self.facts)]))

    def weights(self) -> np.ndarray:
        """Return [C] the counts scaled so that a sampled fact is 1. A ridge then answers to the sample's size."""
        return self.counts / self.counts[self.is_stated].max(initial=1)


def both_scores(ends: Ends) -> np.ndarray:
    """Return [F, 2] the scores of facts as tails and as heads."""
    return np.column_stack([ends.tails.score, ends.heads.score])


def has_one_answer(graph: Graph, relation: int) -> list[bool]:
    """Tell whether a query for the relation's tails has about one answer, and whether one for its heads has."""
    stated = facts_of(graph, relation)
    return [len(stated) <= _ABOUT_ONE * len(np.unique(sources)) for sources in stated[:, ::2].T]


def _unstated_with_one_score(sampler: Sampler, one_answer: list[bool], query_count: int) -> Pairs:
    """Sample the unstated pairs for a predictor that is the `same_from_both_ends`.

    With its only answer hidden, an entity looks like one that has none yet. If just its right answer were counted in
    that state, any candidate of an entity without an answer would seem likely. So its wrong answers are counted too.
    """
    pair_count = _PAIRS_A_QUERY * query_count
    parts = [sampler.from_both_ends(min(query_count, _MOST_QUERIES_AN_END), pair_count // 2)]
    for asks_head in np.flatnonzero(one_answer).tolist():
        rivals = sampler.rivals_of_only_answers(bool(asks_head), pair_count)
        parts.append(rivals._replace(counts=rivals.counts / sum(one_answer)))  # two such ends count half each
    return Pairs.joined(parts)


def draw_cases(context: Context, relation: int, query_count: int, rng: np.random.Generator) -> Cases:
    """Sample at most `query_count` of a relation's facts, and its unstated pairs by asking as many entities."""
    graph = context.graph
    all_stated = facts_of(graph, relation)
    stated = all_stated[rng.choice(len(all_stated), min(query_count, len(all_stated)), replace=False)]
    stated_counts = np.full(len(stated), len(all_stated) / max(len(stated), 1))
    ends = context.score_facts(stated)
    sampler = Sampler(context, relation, [Pairs(stated, end.score, stated_counts) for end in ends], rng)

    if context.predictor.same_from_both_ends:
        pairs = _unstated_with_one_score(sampler, has_one_answer(graph, relation), query_count)
        unstated = pairs.facts
        unstated_counts = pairs.counts
        unstated_scores = np.column_stack([pairs.scores, pairs.scores])
    else:
        # A pair may look good from one end alone. So each end finds half of the sample, at half the weight.
        of_tails = sampler.from_one_end(False, query_count // 2, query_count)
        of_heads = sampler.from_one_end(True, query_count // 2, query_count)
        unstated = np.concatenate([of_tails.facts, of_heads.facts])
        unstated_counts = np.concatenate([of_tails.counts, of_heads.counts]) / 2
        unstated_scores = both_scores(context.score_facts(unstated))

    return Cases(
        facts=np.concatenate([stated, unstated]),
        scores=np.concatenate([both_scores(ends), unstated_scores]),
        is_stated=np.arange(len(stated) + len(unstated)) < len(stated),
        counts=np.concatenate([stated_counts, unstated_counts]),
    )


def with_negatives(cases: Cases, context: Context, relation: int, most: int) -> Cases:
    """Add at most so many of a relation's training negatives, weighted to stand for them all.

    The unstated pairs stand for them too. So a negative counts twice, being surer than a fact that is only missing.
    """
    all_false = facts_of(context.data.graph_of("train_negatives"), relation)
    if not len(all_false):
        return cases
    all_false = all_false[~context.stated.holds(all_false)]
    false = sample_of(all_false, most)
    return cases.joined(unstated_cases(context, false, np.full(len(false), len(all_false) / max(len(false), 1))))


def unstated_cases(context: Context, facts: np.ndarray, counts: np.ndarray) -> Cases:
    """Score some unstated facts, which stand for so many pairs each."""
    return Cases(facts, both_scores(context.score_facts(facts)), np.zeros(len(facts), bool), counts)
