"""Filtered ranking metrics (MRR and hits@k) for any scorer, with the exact expectation over random tie-breaking."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.frequency import frequency_ranks
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import CandidateScores, Scores
from nsrules.graph.steps import facts_of
from nsrules.util.display import Result, counted, table
from nsrules.util.process_group import process_group
from nsrules.util.progress import Progress

HITS = (1, 3, 10)
SIDES = ("both", "tail", "head")
_SCORES_PER_BATCH = 2**19  # queries × entities, for scorers that hold a dense score matrix
_QUERIES_PER_BATCH = 512
# A relation is treated as a class label if it has few distinct tails, each with several heads, and about one tail per
# head.
_MAX_CLASSES = 50
_MIN_HEADS_PER_CLASS = 5
_MAX_CLASSES_PER_HEAD = 1.2
_MAX_HEADER_WIDTH = 70  # characters


class Scorer(ABC):
    """The interface through which a model is evaluated."""

    @abstractmethod
    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield each query's scores, in order. This is fastest if the queries are grouped by relation."""

    def score_blind(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Score the queries with their answers removed, so that the scorer cannot use them."""
        return self.score_distinct(graph, Queries.ask(queries.sources, queries.relations))

    def score_distinct(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Like `score`, but adjacent queries that hide nothing and differ only in their answers are scored once."""
        hides = queries.hides_a_fact()
        differs = (np.diff(queries.sources) != 0) | (np.diff(queries.relations) != 0)
        is_first = np.ones(len(queries), bool)
        is_first[1:] = differs | hides[1:] | hides[:-1]
        firsts = np.flatnonzero(is_first)
        counts = np.diff(firsts, append=len(queries)).tolist()
        for scores, count in zip(self.score(graph, queries[firsts]), counts, strict=True):
            yield from repeat(scores, count)

    def ranks(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> "Ranks":
        """Rank each query's answer, without hiding any fact. The arguments are those of `filtered_scores`.

        A scorer that can rank without computing every score overrides this.
        """
        places = {}
        for row, scores in filtered_scores(self.score_blind, graph, known, queries, job):
            places[row] = answer_position(queries.answers[row], scores)
        return Ranks.of(places)

    def best_candidates(
        self, graph: Graph, known: Graph, queries: Queries, job: str | None = None
    ) -> Iterator[tuple[int, Scores]]:
        """Like `filtered_scores`, and in its order, but candidates that do not tie for first may get lower scores."""
        return filtered_scores(self.score_blind, graph, known, queries, job)


ScoreFunction = Callable[[Graph, Queries], Iterator[Scores]]


def dense_batches(graph: Graph, queries: Queries) -> Iterator[Queries]:
    """Split the queries into batches that are small enough for a dense [B, N] score matrix."""
    size = int(np.clip(_SCORES_PER_BATCH // len(graph.entities), 4, 1024))
    for first in range(0, len(queries), size):
        yield queries[first : first + size]


def filtered_scores(
    score: ScoreFunction, graph: Graph, known: Graph, queries: Queries, job: str | None = None
) -> Iterator[tuple[int, Scores]]:
    """Score the queries over `graph`, and yield (query index, scores) with the other `known` answers filtered out.

    The results come sorted by relation and source. If a `job` name is given, progress is shown.
    """
    order = np.lexsort([queries.sources, queries.relations])
    progress = Progress(job, len(queries)) if job else None
    for start in range(0, len(order), _QUERIES_PER_BATCH):
        rows = order[start : start + _QUERIES_PER_BATCH]
        batch = queries[rows]
        first_edges, last_edges = known.segment_spans(batch.sources, batch.relations)
        for i, scores in enumerate(score(graph, batch)):
            answers = known.keys[first_edges[i] : last_edges[i]] % len(known.entities)
            yield int(rows[i]), scores.without(answers[answers != batch.answers[i]])
        if progress:
            progress.advance(len(rows))


class AnswerPosition(NamedTuple):
    """The position of one answer among its query's candidates."""

    score: float
    evidence: float  # the part of the score that comes from rules
    better: int  # the number of candidates that score higher
    tied: int  # the number of candidates with the same score, including the answer


def answer_position(answer: int, scores: Scores | CandidateScores) -> AnswerPosition:
    """Return the position of the `answer` among its query's `scores`."""
    score, evidence = scores.at(answer)
    better, tied = scores.above_and_equal(score)
    return AnswerPosition(score, evidence, better, tied)


class Ranks(NamedTuple):
    """The ranks of the answers to B queries. Each field has the shape [B]."""

    better: np.ndarray  # the number of candidates that score higher
    tied: np.ndarray  # the number of candidates with the same score, including the answer
    reached: np.ndarray  # whether any rule reaches the answer

    @classmethod
    def of(cls, places: Mapping[int, AnswerPosition]) -> "Ranks":
        """Build the arrays from each query's result. `places` is keyed by query index."""
        ordered = [places[row] for row in range(len(places))]
        return cls(
            better=np.array([place.better for place in ordered], int),
            tied=np.array([place.tied for place in ordered], int),
            reached=np.array([place.evidence != 0 for place in ordered], bool),
        )

    @classmethod
    def joined(cls, parts: Sequence["Ranks"]) -> "Ranks":
        """Concatenate the ranks of several batches."""
        return cls(
            better=np.concatenate([part.better for part in parts]),
            tied=np.concatenate([part.tied for part in parts]),
            reached=np.concatenate([part.reached for part in parts]),
        )

    def reciprocal(self) -> np.ndarray:
        """Return [B] the expectation of 1/rank under random tie-breaking."""
        harmonic = np.r_[0, np.cumsum(1 / np.arange(1, (self.better + self.tied).max(initial=1) + 1))]
        mean = (harmonic[self.better + self.tied] - harmonic[self.better]) / self.tied
        return np.where(self.tied == 1, 1 / (self.better + 1), mean)

    def reciprocal_by_fact(self) -> np.ndarray:
        """For the queries of `Queries.from_facts`, return the mean of each fact's two reciprocal ranks."""
        return self.reciprocal().reshape(2, -1).mean(axis=0)

    def optimistic_mrr(self) -> float:
        """Return the mean reciprocal rank if every answer came first among its ties."""
        return float(np.mean(1 / (self.better + 1)))

    def pessimistic_mrr(self) -> float:
        """Return the mean reciprocal rank if every answer came last among its ties."""
        return float(np.mean(1 / (self.better + self.tied)))

    def hits(self, k: int) -> np.ndarray:
        """Return [B] the probability that each answer is among the top k, under random tie-breaking."""
        return np.clip((k - self.better) / self.tied, 0, 1)


def rank_on_cpu(scorer: Scorer, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranks:
    """Rank each query's answer on this process's CPU. The arguments are those of `filtered_scores`."""
    return scorer.ranks(graph, known, queries, job)


Ranker = Callable[[Any, Graph, Graph, Queries, str | None], Ranks]


def rank(
    scorer: Scorer, graph: Graph, known: Graph, queries: Queries, job: str | None = None, ranker: Ranker = rank_on_cpu
) -> Ranks:
    """Split the queries among the processes, rank each part with the `ranker`, and gather all ranks in each."""
    group = process_group()
    own_share = queries[group.share(len(queries))]
    return Ranks.joined(group.gather(ranker(scorer, graph, known, own_share, job)))


def rank_facts(scorer: Scorer, graph: Graph, known: Graph, facts: np.ndarray, ranker: Ranker = rank_on_cpu) -> Ranks:
    """Rank the tails of the facts [F, 3] and then their heads, as `rank` does."""
    return rank(scorer, graph, known, Queries.from_facts(graph, facts), "Ranking queries", ranker)


def check_side(side: str) -> None:
    """Raise an `InputError` unless `side` is "both", "tail" or "head"."""
    if side not in SIDES:
        raise InputError(f"side must be both, tail or head, got {side!r}.")


@dataclass(frozen=True, eq=False)
class RankingProtocol:
    """The evaluation protocol: which side of each fact is ranked, and against which entities."""

    side: str = "both"
    allowed: np.ndarray | None = None  # the candidate entities; None means all

    def __post_init__(self) -> None:
        check_side(self.side)

    def queries(self, graph: Graph, facts: np.ndarray) -> tuple[Queries, np.ndarray]:
        """Return the queries for this side of the facts [F, 3], and the index of each query's fact."""
        queries = Queries.from_facts(graph, facts)
        rows = np.arange(len(queries))
        if self.side != "both":
            rows = rows[(rows >= len(facts)) == (self.side == "head")]
        return queries[rows], rows % len(facts)

    def can_answer(self, queries: Queries) -> np.ndarray:
        """Return a mask of the queries whose answer is a candidate. The others cannot be ranked."""
        if self.allowed is None:
            return np.ones(len(queries), bool)
        return np.isin(queries.answers, self.allowed)

    def rank(self, scorer: Scorer, graph: Graph, known: Graph, queries: Queries, job: str | None) -> Ranks:
        """Rank each query's answer among the allowed entities. This is a `Ranker`."""
        if self.allowed is None:
            return rank_on_cpu(scorer, graph, known, queries, job)
        places = {}
        for row, scores in filtered_scores(scorer.score_blind, graph, known, queries, job):
            places[row] = answer_position(queries.answers[row], scores.among(self.allowed))
        return Ranks.of(places)

    def describe(self, graph: Graph, asks_head: np.ndarray) -> str:
        """Describe in words which sides the ranked queries ask for, and against which candidates."""
        ends = "tails and heads"
        if not asks_head.any():
            ends = "tails"
        elif asks_head.all():
            ends = "heads"
        if self.allowed is None:
            return f"{ends} against all {counted(len(graph.entities), 'entity', 'entities')}, filtered"
        return f"{ends} against {counted(len(self.allowed), 'candidate')}, filtered"


STANDARD_PROTOCOL = RankingProtocol()


@dataclass(frozen=True, repr=False)
class Metrics(Result):
    """How well a model ranks held-out facts."""

    mrr: float
    baseline_mrr: float  # of ranking the same queries by how often each entity is the relation's answer
    mrr_interval: tuple[float, float]  # the 95% confidence interval, with facts as the sampling unit
    mrr_optimistic: float
    mrr_pessimistic: float
    hits: dict[int, float] = field(repr=False)
    queries: int
    unreached: int  # queries whose answer no rule reaches
    by_relation: dict[str, dict[str, float]]
    sampled_from: int | None = None  # the number of queries in the whole split, if only a sample was ranked
    protocol: str = ""  # a description of the next three fields
    side: str = "both"
    candidates: int | None = None  # the number of candidates, if a list was given
    left_out: int = 0  # queries whose answer is not on that list
    # Set if every relation is a class label: the `accuracy`, the `majority` baseline's accuracy, and the number of
    # `facts`.
    classes: dict[str, float] | None = None
    confusion: list[dict[str, Any]] | None = None  # set with `classes`: the confusion matrix of each relation
    folds: int | None = None  # the number of folds that were measured, if these are results of cross-validation
    labels: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {"mrr": self.mrr, **{f"hits@{k}": share for k, share in self.hits.items()}, **super().to_dict()}

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"relation": name, "relation_label": self.labels.get(name, name), **figures}
            for name, figures in self.by_relation.items()
        ]

    def _protocol_line(self) -> str:
        line = f"  ranking {self.protocol}"
        if self.left_out:
            line += f"; leaving out {counted(self.left_out, 'query', 'queries')} whose answer is no candidate"
        return line

    def __str__(self) -> str:
        hit_columns = [f"hits@{k}" for k in HITS]
        rows = []
        for name, figures in self.by_relation.items():
            shares = [f"{figures[key]:.3f}" for key in ["mrr", *hit_columns]]
            rows.append([*shares, f"{figures['queries']:,}", self.labels.get(name, name)])
        by_relation = table(["MRR", *hit_columns, "queries", "relation"], rows, ">>>>><")
        title = "Cross-validation: " if self.folds else ""
        return f"{title}{summary(self.to_dict())}\n{self._protocol_line()}\n\n{by_relation}"


def summary(metrics: dict[str, Any]) -> str:
    """Format the overall metrics of `Metrics.to_dict` as four lines, after a classifier's accuracy and errors."""
    hits = "  ".join(f"hits@{k} {metrics[f'hits@{k}']:.3f}" for k in HITS)
    low, high = metrics["mrr_interval"]
    sample = f", a sample of {metrics['sampled_from']:,}" if metrics["sampled_from"] else ""
    text = (
        f"MRR {metrics['mrr']:.3f}  {hits}\n"
        f"  95% interval {low:.3f} to {high:.3f}; "
        f"{metrics['mrr_optimistic']:.3f} if all ties were won, {metrics['mrr_pessimistic']:.3f} if lost\n"
        f"  ranking by frequency alone gets MRR {metrics['baseline_mrr']:.3f}\n"
        f"  {counted(metrics['queries'], 'query', 'queries')}{sample}; "
        f"no rule reaches the answer in {metrics['unreached']:,}"
    )
    if not (classes := metrics.get("classes")):
        return text
    accuracy = (
        f"accuracy {classes['accuracy']:.3f} on {counted(classes['facts'], 'fact')}, "
        f"where the commonest class gets {classes['majority']:.3f}"
    )
    return "\n".join([accuracy, *map(_confusion_table, metrics.get("confusion") or ()), f"As a ranking: {text}"])


def _confusion_table(matrix: dict[str, Any]) -> str:
    """Format a confusion matrix. If the classes' labels would not fit on a line, its columns are numbered."""
    labels = columns = matrix["labels"]
    if len("  ".join(labels)) > _MAX_HEADER_WIDTH:
        columns = [f"#{number}" for number in range(1, len(labels) + 1)]
        labels = [f"{column} {label}" for column, label in zip(columns, labels, strict=True)]
    rows = [[label, *(f"{count:,}" for count in row)] for label, row in zip(labels, matrix["counts"], strict=True)]
    header = [f"{matrix['relation_label']}: true ↓, predicted →", *columns]
    return table(header, rows, "<" + ">" * len(columns), indent="  ")


def fixed_sample(facts: np.ndarray, limit: int) -> np.ndarray:
    """Sample at most `limit` rows with a fixed seed, and keep their order."""
    if len(facts) <= limit:
        return facts
    return facts[np.sort(np.random.default_rng(0).choice(len(facts), limit, replace=False))]


def evaluate(
    scorer: Scorer,
    graph: Graph,
    known: Graph,
    facts: np.ndarray,
    limit: int | None = None,
    ranker: Ranker | None = None,
    protocol: RankingProtocol = STANDARD_PROTOCOL,
) -> Metrics:
    """Rank each fact over `graph` under the `protocol`, filtering out the other answers that `known` holds.

    With a `limit`, only a sample of that many facts is ranked. A `ranker` replaces `protocol.rank`.
    """
    sample = fixed_sample(facts, limit or len(facts))
    metrics = metrics_of([outcomes_of(scorer, graph, known, sample, protocol, ranker)], known, protocol)
    if len(sample) == len(facts):
        return metrics
    return replace(metrics, sampled_from=(metrics.queries + metrics.left_out) // len(sample) * len(facts))


class Outcomes(NamedTuple):
    """What one model made of B queries."""

    facts: np.ndarray  # [B, 3] the fact that each query asks for
    asks_head: np.ndarray  # [B]
    ranks: Ranks
    baseline: np.ndarray  # [B] the reciprocal rank by frequency
    classes: np.ndarray  # [B, 2] the predicted class and the commonest one, or NONE if the query is no classification
    left_out: int  # further queries, whose answer is no candidate


def outcomes_of(
    scorer: Scorer,
    graph: Graph,
    known: Graph,
    facts: np.ndarray,
    protocol: RankingProtocol,
    ranker: Ranker | None = None,
) -> Outcomes:
    """Answer the queries of the `facts`. The arguments are those of `evaluate`."""
    asked, fact_rows = protocol.queries(graph, facts)
    is_ranked = protocol.can_answer(asked)
    if not is_ranked.any():
        end = "head or tail" if protocol.side == "both" else protocol.side
        raise InputError(f"No held-out fact has one of the candidates as its {end}, so there is nothing to rank.")
    queries = asked[is_ranked]
    better, tied = frequency_ranks(graph, known, queries, protocol.allowed)
    return Outcomes(
        facts=facts[fact_rows[is_ranked]],
        asks_head=queries.relations >= len(graph.relations),
        ranks=rank(scorer, graph, known, queries, "Ranking queries", ranker or protocol.rank),
        baseline=Ranks(better, tied, reached=np.zeros(len(queries), bool)).reciprocal(),
        classes=_classify(scorer, graph, known, queries, protocol.allowed),
        left_out=len(asked) - len(queries),
    )


def metrics_of(parts: Sequence[Outcomes], known: Graph, protocol: RankingProtocol) -> Metrics:
    """Summarise the outcomes of one model, or of one model per fold."""
    facts = np.concatenate([part.facts for part in parts])
    asks_head = np.concatenate([part.asks_head for part in parts])
    ranks = Ranks.joined([part.ranks for part in parts])
    _, fact_rows, query_counts = np.unique(facts, axis=0, return_inverse=True, return_counts=True)
    by_fact = np.bincount(fact_rows.ravel(), ranks.reciprocal()) / query_counts
    metrics = Metrics(
        mrr=float(np.average(by_fact, weights=query_counts)),
        baseline_mrr=float(np.concatenate([part.baseline for part in parts]).mean()),
        mrr_interval=_interval(by_fact, query_counts),
        mrr_optimistic=ranks.optimistic_mrr(),
        mrr_pessimistic=ranks.pessimistic_mrr(),
        hits={k: float(ranks.hits(k).mean()) for k in HITS},
        queries=len(facts),
        unreached=int(np.count_nonzero(~ranks.reached)),
        by_relation=_by_relation(known, facts[:, 1], ranks),
        protocol=protocol.describe(known, asks_head),
        side=protocol.side,
        candidates=None if protocol.allowed is None else len(protocol.allowed),
        left_out=sum(part.left_out for part in parts),
        labels={known.relations[relation]: known.relations.shown(relation) for relation in np.unique(facts[:, 1])},
    )

    labels = facts[~asks_head]
    predicted, commonest = np.concatenate([part.classes for part in parts])[~asks_head].T
    if not len(labels) or NONE in predicted:
        return metrics
    classes = {
        "accuracy": float(np.mean(predicted == labels[:, 2])),
        "majority": float(np.mean(commonest == labels[:, 2])),
        "facts": len(labels),
    }
    confusion = [_confusion(known, relation, labels, predicted) for relation in np.unique(labels[:, 1]).tolist()]
    return replace(metrics, classes=classes, confusion=confusion)


def is_class_relation(facts: np.ndarray) -> bool:
    """Return whether one relation's facts [F, 3] look like class labels: the tail is the class of the head."""
    classes = len(np.unique(facts[:, 2]))
    heads = len(np.unique(facts[:, 0]))
    has_few_tails = 1 < classes <= min(_MAX_CLASSES, heads / _MIN_HEADS_PER_CLASS)
    return has_few_tails and len(facts) <= _MAX_CLASSES_PER_HEAD * heads


def _classify(scorer: Scorer, graph: Graph, known: Graph, queries: Queries, allowed: np.ndarray | None) -> np.ndarray:
    """Return [B, 2] the class that scores highest and the commonest one in `graph`, if every relation is a class label.

    Only tail queries count, since a head query asks for the members of a class and is not a classification. As in
    ranking, a head's other true classes are left out. Of classes that tie, the commonest is predicted.
    """
    found = np.full((len(queries), 2), NONE)
    relations = np.unique(queries.relations[queries.relations < len(graph.relations)]).tolist()
    if not all(is_class_relation(facts_of(known, relation)) for relation in relations):
        return found
    for relation in relations:
        (rows,) = np.nonzero(queries.relations == relation)
        sizes = np.bincount(facts_of(graph, relation)[:, 2], minlength=len(graph.entities))
        classes = np.unique(facts_of(known, relation)[:, 2])
        found[rows, 1] = classes[sizes[classes].argmax()]
        candidates = classes if allowed is None else np.intersect1d(classes, allowed)
        for row, scores in filtered_scores(scorer.score_blind, graph, known, queries[rows]):
            ranked, ranks = scores.among(candidates).best(None)
            best = ranked.entities[ranks == 1]
            found[rows[row], 0] = best[sizes[best].argmax()]
    return found


def _confusion(known: Graph, relation: int, labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Count one relation's `labels` [F, 3] by their true class, in rows, and their `predicted` one, in columns."""
    is_own = labels[:, 1] == relation
    classes, cells = np.unique(np.concatenate([labels[is_own, 2], predicted[is_own]]), return_inverse=True)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(cells.reshape(2, -1)), 1)
    return {
        "relation": known.relations[relation],
        "relation_label": known.relations.shown(relation),
        "classes": [known.entities[entity] for entity in classes],
        "labels": [known.entities.shown(entity) for entity in classes],
        "counts": counts.tolist(),
    }


def _interval(by_fact: np.ndarray, query_counts: np.ndarray) -> tuple[float, float]:
    """Return the 95% normal confidence interval of the MRR, clipped to [0, 1].

    The sampling unit is the fact, with the mean of its one or two queries, since those are not independent.
    """
    if len(by_fact) < 2:
        return 0.0, 1.0
    mean = float(np.average(by_fact, weights=query_counts))
    deviations = (by_fact - mean) * query_counts / query_counts.mean()
    margin = float(1.96 * deviations.std(ddof=1) / np.sqrt(len(by_fact)))
    return max(mean - margin, 0.0), min(mean + margin, 1.0)


def _by_relation(graph: Graph, relations: np.ndarray, ranks: Ranks) -> dict[str, dict[str, float]]:
    """Return each relation's metrics, keyed by its name. `relations` [B] holds each query's relation."""
    counts = np.bincount(relations)
    sums = {"mrr": np.bincount(relations, ranks.reciprocal())}
    for k in HITS:
        sums[f"hits@{k}"] = np.bincount(relations, ranks.hits(k))
    by_relation = {}
    for relation in np.flatnonzero(counts):
        means = {key: float(totals[relation] / counts[relation]) for key, totals in sums.items()}
        by_relation[graph.relations[relation]] = {**means, "queries": int(counts[relation])}
    return by_relation
