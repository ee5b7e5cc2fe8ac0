"""Answering queries: tails, heads, or the relation between two entities."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nsrules.display import Result, chance, table
from nsrules.errors import InputError
from nsrules.evaluation import batch_size, scored_batches
from nsrules.progress import Progress
from nsrules.queries import NONE, Queries
from nsrules.tasks.calibration import Calibration, best_of
from nsrules.tasks.context import Context, Standing, both_ways, located_triples

Question = tuple[int, int, int]  # ids of head, relation and tail, one of them NONE


@dataclass(frozen=True, repr=False)
class Answer(Result):
    entity: str  # or the relation, where that was asked for
    score: float
    probability: float | None  # that it is an answer, if the query has a missing one; None without calibration
    rank: int  # tied answers share one
    supported: bool  # the rules, on balance, speak for it
    known: str | None  # "graph", "valid" or "test" if the data holds the fact
    label: str

    def __str__(self) -> str:
        return f"{self.label} ({self.score:.4g})"


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    head: str | None
    relation: str | None
    tail: str | None
    answers: list[Answer]
    shown: str = field(repr=False)

    def rows(self) -> list[dict[str, Any]]:
        query = {"head": self.head, "relation": self.relation, "tail": self.tail}
        return [{**query, **answer.to_dict()} for answer in self.answers]

    def __str__(self) -> str:
        def remark(answer: Answer) -> str:
            known = {None: "", "graph": "in the graph"}.get(answer.known, f"in the {answer.known} split")
            return "; ".join(filter(None, [known, "" if answer.supported else "no rule speaks for it"]))

        rows = [[str(a.rank), f"{a.score:.4g}", chance(a.probability), a.label, remark(a)] for a in self.answers]
        return f"{self.shown}\n" + table(["rank", "score", "probability", "answer", ""], rows, ">>><<", indent="  ")


def question(context: Context, head: str | None, relation: str | None, tail: str | None) -> Question:
    if [head, relation, tail].count(None) != 1:
        raise InputError("A query gives two of head, relation and tail, and asks for the third.")
    find = context.data.entities.find
    return (
        NONE if head is None else find(head),
        NONE if relation is None else context.relation(relation),
        NONE if tail is None else find(tail),
    )


def read_questions(context: Context, source: Any, reading: dict[str, Any]) -> list[Question]:
    """All are checked before any is answered."""
    questions = []
    for place, triple in located_triples(source, reading):
        try:
            if triple.count("?") != 1:
                raise InputError("write ? for exactly one of head, relation and tail.")
            questions.append(question(context, *(None if name == "?" else name for name in triple)))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return questions


class _Candidates(NamedTuple):
    """Of one question, each [entities] or [relations]."""

    values: np.ndarray  # −∞ for what is left out
    supported: np.ndarray
    probabilities: Callable[[np.ndarray, np.ndarray], list]  # of some candidates with their ranks


def predict(
    context: Context, calibration: Calibration, questions: Sequence[Question], top: int | None, include_known: bool
) -> Iterator[Prediction]:
    """In the order of the questions."""
    size, progress = batch_size(context.graph), Progress("Answering queries", len(questions))
    for first in range(0, len(questions), size):
        some = np.array(questions[first : first + size])
        entities = _entities(context, calibration, some[some[:, 1] != NONE], include_known)
        for asked in some:
            found = _relations(context, calibration, asked, include_known) if asked[1] == NONE else next(entities)
            yield _prediction(context, asked, found, top)
        progress.advance(len(some))


def _entities(
    context: Context, calibration: Calibration, questions: np.ndarray, include_known: bool
) -> Iterator[_Candidates]:
    graph, (heads, relations, tails) = context.graph, questions.T
    queries = Queries.ask(np.maximum(heads, tails), np.where(heads == NONE, graph.inverse(relations), relations))
    values, evidence, log_shares = np.empty((3, len(queries), len(graph.entities)))
    own_ranks = np.zeros(values.shape, int)  # of known facts, among the unknown candidates
    for rows, scores in scored_batches(context.scorer, graph, queries):
        log_shares[rows] = context.log_shares(scores, queries[rows].other_answers(graph))
        values[rows], evidence[rows] = scores
    if include_known:
        known = rows, entities = queries.other_answers(graph)
        judged = context.standing(
            Queries.ask(queries.sources[rows], queries.relations[rows], entities), "Judging known facts"
        )
        values[known], evidence[known], log_shares[known], own_ranks[known] = (
            judged.score,
            judged.evidence,
            judged.log_share,
            judged.rank,
        )

    def probabilities(row: int, best: np.ndarray, ranks: np.ndarray) -> list:
        is_known = own_ranks[row, best] > 0
        ranks = np.where(is_known, own_ranks[row, best], ranks - np.r_[0, is_known.cumsum()][ranks - 1])
        return calibration.of_answers(values[row, best], log_shares[row, best], ranks)

    return (_Candidates(values[row], evidence[row] > 0, partial(probabilities, row)) for row in range(len(queries)))


def pair_score(tails: Standing, heads: Standing) -> np.ndarray:
    """Scores of different relations do not compare, but shares do: the mean log share of the two directions."""
    return (tails.log_share + heads.log_share) / 2


def _relations(context: Context, calibration: Calibration, asked: np.ndarray, include_known: bool) -> _Candidates:
    facts = np.tile(asked, (len(context.learned), 1))
    facts[:, 1] = context.learned
    if not include_known:
        facts = facts[~context.graph.holds(facts)]
    sides = tails, heads = both_ways(context, facts)
    values, supported = np.full(len(context.graph.relations), -np.inf), np.zeros(len(context.graph.relations), bool)
    values[facts[:, 1]], supported[facts[:, 1]] = pair_score(tails, heads), tails.evidence + heads.evidence > 0
    ends = zip(
        facts[:, 1].tolist(),
        *(calibration.of_answers(side.score, side.log_share, side.rank) for side in sides),
        strict=True,
    )
    lesser = {relation: tail and min(tail, head) for relation, tail, head in ends}
    return _Candidates(values, supported, lambda best, _: [lesser[relation] for relation in best])


def _prediction(context: Context, asked: np.ndarray, found: _Candidates, top: int | None) -> Prediction:
    data, column = context.data, int(asked.argmin())
    names = data.entities, data.relations, data.entities
    best, ranks = best_of(found.values, top)
    facts = np.tile(asked, (len(best), 1))
    facts[:, column] = best
    answers = [
        Answer(
            names[column][i],
            float(found.values[i]),
            probability,
            int(rank),
            bool(found.supported[i]),
            known,
            names[column].shown(i),
        )
        for i, probability, rank, known in zip(
            best, found.probabilities(best, ranks), ranks, data.holders(facts), strict=True
        )
    ]
    head, relation, tail = (None if i == NONE else kind[i] for i, kind in zip(asked, names, strict=True))
    shown = ["?" if i == NONE else kind.shown(i) for i, kind in zip(asked, names, strict=True)]
    heading = f"{shown[1]}({shown[0]}, {shown[2]})"
    if column != 1:
        known = context.graph.follow(asked[[2 - column]], asked[[1]] + (column == 0) * len(data.relations))[1]
        some = ", ".join(map(data.entities.shown, known[:3])) + ", …" * (len(known) > 3)
        heading += f"; the graph already has {some}, and probabilities assume one more" * bool(len(known))
    return Prediction(head, relation, tail, answers, heading)
