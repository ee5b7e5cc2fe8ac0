"""Rank held-out facts: a sample of the validation facts between rounds, and both splits at the end of a run."""

from dataclasses import dataclass

import numpy as np

from nsrules.evaluation import Metrics, Ranker, Scorer, evaluate, fixed_sample, rank
from nsrules.graph.queries import Queries
from nsrules.training.clock import Clock
from nsrules.training.costs import SECONDS_PER_ENTITY_AND_RELATION, SECONDS_PER_FINAL_RANKING, Costs, WalkShape
from nsrules.training.training_data import TrainingData
from nsrules.util.progress import log

_MIN_SAMPLE_SIZE = 100  # facts per validation between rounds
_MAX_SAMPLE_SIZE = 3000
_TIMED_FACTS = 200  # ranked first, to estimate how long a whole split would take
_SAMPLE_MULTIPLE = 500  # the size of a final sample is a multiple of this


@dataclass(frozen=True)
class Validation:
    """Ranks a run's held-out facts with `ranker`. `costs` is the cost model of that ranker."""

    data: TrainingData
    ranker: Ranker
    costs: Costs

    def sample_size(self, seconds: float, walk: WalkShape) -> int:
        """Choose how many validation facts to rank between rounds, so that their walks take about `seconds`."""
        size = int(np.clip(seconds / self.costs.seconds_to_rank(walk), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        if size < len(self.data.valid):
            log.info("Validating on a sample of %s of the %s facts", f"{size:,}", f"{len(self.data.valid):,}")
        return size

    def seconds_for(self, sample_size: int, walk: WalkShape) -> float:
        """Estimate the time that `reciprocal_ranks` takes."""
        facts = min(sample_size, len(self.data.valid))
        relations = min(2 * facts, len(self.data.asked))
        for_relations = SECONDS_PER_ENTITY_AND_RELATION * len(self.data.graph.entities) * relations
        return for_relations + facts * self.costs.seconds_to_rank(walk)

    def reciprocal_ranks(self, scorer: Scorer, sample_size: int) -> np.ndarray:
        """[F] Rank a fixed sample of the validation facts. Each fact gets the mean of its two directions."""
        graph = self.data.graph
        queries = Queries.from_facts(graph, fixed_sample(self.data.valid, sample_size))
        ranks = rank(scorer, graph, self.data.dataset.known, queries, ranker=self.ranker)
        return ranks.reciprocal_by_fact()

    def final_metrics(self, scorer: Scorer, split: str, clock: Clock) -> Metrics | None:
        """Evaluate on the `split`, or on a sample if all of it would take too long. Return None if it is empty."""
        facts = self.data.dataset.held_out(split, self.data.relations)
        if not len(facts):
            return None

        def measure(limit: int) -> Metrics:
            return evaluate(scorer, self.data.graph, self.data.dataset.known, facts, limit, self.ranker)

        if len(facts) <= _TIMED_FACTS:
            return measure(len(facts))
        measure(1)  # builds the indexes, which must not be timed
        began = clock.elapsed()
        metrics = measure(_TIMED_FACTS)
        seconds_per_fact = (clock.elapsed() - began) / _TIMED_FACTS

        limit = _TIMED_FACTS
        if not clock.stop_requested:
            affordable = SECONDS_PER_FINAL_RANKING / seconds_per_fact
            limit = _SAMPLE_MULTIPLE * max(1, int(affordable / _SAMPLE_MULTIPLE))
        if limit < len(facts):
            message = "Measuring on %s of the %s %s facts; `evaluate` ranks them all"
            log.info(message, f"{limit:,}", f"{len(facts):,}", split)
        return metrics if limit == _TIMED_FACTS else measure(limit)


def mean_reciprocal_rank(reciprocal_ranks: np.ndarray) -> float:
    """Return the MRR, which is 0 where there are no validation facts."""
    return float(reciprocal_ranks.mean()) if len(reciprocal_ranks) else 0.0
