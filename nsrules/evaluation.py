"""Filtered ranking of any scorer: all entities, both directions, exact expectations over ties."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.util.display import Result, counted, table
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress

HITS = (1, 3, 10)
_CELLS_IN_A_BATCH, _QUERIES_IN_A_BATCH = 2**19, 512


class Scorer(ABC):
    """All that the evaluator knows of a model."""

    @abstractmethod
    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield each query's scores, in order. It costs least if the queries of a relation stand together."""

    def score_blind(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Score the queries without being told their answers."""
        return self.score(graph, Queries.ask(queries.sources, queries.relations))

    def score_to_rank(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield scores in which every candidate compares with the query's answer as it does in `score`.

        A scorer that can stop early, once the answer's rank is settled, overrides this.
        """
        return self.score_blind(graph, queries)


Scoring = Callable[[Graph, Queries], Iterator[Scores]]


def dense_batches(graph: Graph, queries: Queries) -> Iterator[Queries]:
    """Few enough queries at a time for a score of every entity."""
    size = int(np.clip(_CELLS_IN_A_BATCH // len(graph.entities), 4, 1024))
    return (queries[first : first + size] for first in range(0, len(queries), size))


def candidates(
    score: Scoring, graph: Graph, known: Graph, queries: Queries, job: str | None = None
) -> Iterator[tuple[int, Scores]]:
    """(position in `queries`, its scores without the other answers that `known` holds), a relation at a time."""
    order = np.argsort(queries.relations, kind="stable")
    progress = Progress(job, len(queries)) if job else None
    for start in range(0, len(order), _QUERIES_IN_A_BATCH):
        rows = order[start : start + _QUERIES_IN_A_BATCH]
        some = queries[rows]
        spans = (array.tolist() for array in (rows, some.answers, *known.fan_spans(some.sources, some.relations)))
        for scores, row, answer, first, last in zip(score(graph, some), *spans, strict=True):
            others = known.keys[first:last] % len(known.entities)
            yield row, scores.without(others[others != answer])
        if progress:
            progress.advance(len(rows))


class Ranks(NamedTuple):
    """Where each query's answer stands."""

    better: np.ndarray  # candidates that score higher
    tied: np.ndarray  # candidates that score the same, the answer among them
    reached: np.ndarray

    def reciprocal(self) -> np.ndarray:
        """The expectation of 1/rank under a random order of the ties."""
        harmonic = np.r_[0, np.cumsum(1 / np.arange(1, (self.better + self.tied).max(initial=1) + 1))]
        mean = (harmonic[self.better + self.tied] - harmonic[self.better]) / self.tied
        return np.where(self.tied == 1, 1 / (self.better + 1), mean)

    def optimistic_mrr(self) -> float:
        return float(np.mean(1 / (self.better + 1)))

    def pessimistic_mrr(self) -> float:
        return float(np.mean(1 / (self.better + self.tied)))

    def hits(self, k: int) -> np.ndarray:
        return np.clip((k - self.better) / self.tied, 0, 1)


def rank_here(scorer: Scorer, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranks:
    ranks = Ranks(np.empty(len(queries), int), np.empty(len(queries), int), np.empty(len(queries), bool))
    for row, scores in candidates(scorer.score_to_rank, graph, known, queries, job):
        value, evidence = scores.at(queries.answers[row])
        (ranks.better[row], ranks.tied[row]), ranks.reached[row] = scores.above_and_equal(value), evidence != 0
    return ranks


Ranker = Callable[[Any, Graph, Graph, Queries, str | None], Ranks]


def rank(
    scorer: Scorer, graph: Graph, known: Graph, queries: Queries, job: str | None = None, ranker: Ranker = rank_here
) -> Ranks:
    """Each process of the team ranks its share of the queries, and all get the whole result."""
    group = process_group()
    parts = group.gather(ranker(scorer, graph, known, queries[group.share(len(queries))], job))
    return Ranks(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, repr=False)
class Metrics(Result):
    mrr: float
    mrr_interval: tuple[float, float]  # 95%, over the draw of facts
    mrr_optimistic: float
    mrr_pessimistic: float
    hits: dict[int, float] = field(repr=False)
    queries: int
    unreached: int  # queries whose answer no rule reaches
    by_relation: dict[str, dict[str, float]]
    sampled_from: int | None = None  # the split's queries, where only a sample was ranked
    labels: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {"mrr": self.mrr, **{f"hits@{k}": share for k, share in self.hits.items()}, **super().to_dict()}

    def rows(self) -> list[dict[str, Any]]:
        return [{"relation": name, **figures} for name, figures in self.by_relation.items()]

    def __str__(self) -> str:
        columns = ["mrr", *(f"hits@{k}" for k in HITS)]
        rows = [
            [*(f"{figures[key]:.3f}" for key in columns), f"{figures['queries']:,}", self.labels.get(name, name)]
            for name, figures in self.by_relation.items()
        ]
        return summary(self.to_dict()) + "\n\n" + table(["MRR", *columns[1:], "queries", "relation"], rows, ">>>>><")


def summary(metrics: dict[str, Any]) -> str:
    hits = "  ".join(f"hits@{k} {metrics[f'hits@{k}']:.3f}" for k in HITS)
    low, high = metrics["mrr_interval"]
    sample = f", a sample of {metrics['sampled_from']:,}" if metrics["sampled_from"] else ""
    return (
        f"MRR {metrics['mrr']:.3f}  {hits}\n"
        f"  95% interval {low:.3f} to {high:.3f}; "
        f"{metrics['mrr_optimistic']:.3f} if all ties were won, {metrics['mrr_pessimistic']:.3f} if lost\n"
        f"  {counted(metrics['queries'], 'query', 'queries')}{sample}; "
        f"no rule reaches the answer in {metrics['unreached']:,}"
    )


def sample_of(facts: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the facts; always the same ones."""
    if len(facts) <= limit:
        return facts
    return facts[np.sort(np.random.default_rng(0).choice(len(facts), limit, replace=False))]


def evaluate(
    scorer: Scorer, graph: Graph, known: Graph, facts: np.ndarray, limit: int | None = None, ranker: Ranker = rank_here
) -> Metrics:
    """Rank both ends of each fact over `graph`, leaving out the other answers that `known` holds."""
    sample = sample_of(facts, limit or len(facts))
    ranks = rank(scorer, graph, known, Queries.from_facts(graph, sample), "Ranking queries", ranker)
    reciprocal, hits = ranks.reciprocal(), {k: ranks.hits(k) for k in HITS}
    by_fact = reciprocal.reshape(2, -1).mean(axis=0)  # a fact's two queries are not independent
    mrr = float(by_fact.mean())
    margin = float(1.96 * by_fact.std(ddof=1) / np.sqrt(len(by_fact))) if len(by_fact) > 1 else 1.0

    relations = np.tile(sample[:, 1], 2)
    counts = np.bincount(relations)
    sums = {"mrr": np.bincount(relations, reciprocal), **{f"hits@{k}": np.bincount(relations, hits[k]) for k in HITS}}
    present = np.flatnonzero(counts)
    return Metrics(
        mrr=mrr,
        mrr_interval=(max(mrr - margin, 0.0), min(mrr + margin, 1.0)),
        mrr_optimistic=ranks.optimistic_mrr(),
        mrr_pessimistic=ranks.pessimistic_mrr(),
        hits={k: float(shares.mean()) for k, shares in hits.items()},
        queries=len(reciprocal),
        unreached=int(np.count_nonzero(~ranks.reached)),
        by_relation={
            graph.relations[r]: {**{key: float(sums[key][r] / counts[r]) for key in sums}, "queries": int(counts[r])}
            for r in present
        },
        sampled_from=2 * len(facts) if len(sample) < len(facts) else None,
        labels={graph.relations[r]: graph.relations.shown(r) for r in present},
    )
