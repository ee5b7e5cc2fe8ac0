"""Answering queries: tails, heads, or the relation between two entities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nsrules.display import Result, table
from nsrules.errors import InputError
from nsrules.evaluation import batch_size, scored_batches
from nsrules.progress import Progress
from nsrules.queries import NONE, Queries
from nsrules.tasks.context import Context, Standing, located_triples

Question = tuple[int, int, int]  # ids of head, relation and tail, one of them NONE


@dataclass(frozen=True, repr=False)
class Answer(Result):
    entity: str  # or the relation, where that was asked for
    score: float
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

        rows = [[str(answer.rank), f"{answer.score:.4g}", answer.label, remark(answer)] for answer in self.answers]
        return f"{self.shown}\n" + table(["rank", "score", "answer", ""], rows, ">><<", indent="  ")


def question(context: Context, head: str | None, relation: str | None, tail: str | None) -> Question:
    if [head, relation, tail].count(None) != 1:
        raise InputError("A query gives two of head, relation and tail, and asks for the third.")
    find = context.data.entities.find
    return (
        NONE if head is None else find(head),
        NONE if relation is None else context.relation(relation),
        NONE if tail is None else find(tail),
    )


def read_questions(context: Context, source: Any) -> list[Question]:
    """All are checked before any is answered."""
    questions = []
    for place, triple in located_triples(source):
        try:
            if triple.count("?") != 1:
                raise InputError("write ? for exactly one of head, relation and tail.")
            questions.append(question(context, *(None if name == "?" else name for name in triple)))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return questions


def predict(
    context: Context, questions: Sequence[Question], top: int | None, include_known: bool
) -> Iterator[Prediction]:
    """In the order of the questions."""
    size, progress = batch_size(context.graph), Progress("Answering queries", len(questions))
    for first in range(0, len(questions), size):
        some = np.array(questions[first : first + size])
        entity_scores = _entity_scores(context, some[some[:, 1] != NONE], include_known)
        for asked in some:
            values, supported = (
                _relation_scores(context, asked, include_known) if asked[1] == NONE else next(entity_scores)
            )
            yield _prediction(context, asked, values, supported, top)
        progress.advance(len(some))


def _entity_scores(
    context: Context, questions: np.ndarray, include_known: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each question, [N] scores with −∞ for what is left out, and [N] whether the rules speak for the entity."""
    graph, (heads, relations, tails) = context.graph, questions.T
    queries = Queries.ask(np.maximum(heads, tails), np.where(heads == NONE, graph.inverse(relations), relations))
    values, evidence = np.empty((2, len(queries), len(graph.entities)))
    for rows, scores in scored_batches(context.scorer, graph, queries):
        values[rows], evidence[rows] = scores
    known = rows, entities = queries.other_answers(graph)
    values[known] = -np.inf
    if include_known:
        judged = context.standing(
            Queries.ask(queries.sources[rows], queries.relations[rows], entities), "Judging known facts"
        )
        values[known], evidence[known] = judged.score, judged.evidence
    return zip(values, evidence > 0, strict=True)


def pair_score(tails: Standing, heads: Standing) -> np.ndarray:
    """Scores of different relations do not compare, but shares do: the mean log share of the two directions."""
    return (tails.log_share + heads.log_share) / 2


def both_ways(context: Context, facts: np.ndarray, job: str | None = None) -> tuple[Standing, Standing]:
    """How each fact stands when its tail is asked for, and when its head is."""
    standing = context.standing(Queries.from_facts(context.graph, facts), job)
    return Standing(*(part[: len(facts)] for part in standing)), Standing(*(part[len(facts) :] for part in standing))


def _relation_scores(context: Context, asked: np.ndarray, include_known: bool) -> tuple[np.ndarray, np.ndarray]:
    facts = np.tile(asked, (len(context.learned), 1))
    facts[:, 1] = context.learned
    if not include_known:
        facts = facts[~context.graph.holds(facts)]
    tails, heads = both_ways(context, facts)
    values, supported = np.full(len(context.graph.relations), -np.inf), np.zeros(len(context.graph.relations), bool)
    values[facts[:, 1]], supported[facts[:, 1]] = pair_score(tails, heads), tails.evidence + heads.evidence > 0
    return values, supported


def _prediction(
    context: Context, asked: np.ndarray, values: np.ndarray, supported: np.ndarray, top: int | None
) -> Prediction:
    data, column = context.data, int(asked.argmin())
    names = data.entities, data.relations, data.entities
    count = min(top or len(values), int(np.isfinite(values).sum()))
    best = np.flatnonzero(values >= np.partition(values, -count)[-count])
    best = best[np.argsort(-values[best], kind="stable")][:count]
    ranks = 1 + (-values[best]).searchsorted(-values[best])
    facts = np.tile(asked, (count, 1))
    facts[:, column] = best
    answers = [
        Answer(names[column][i], float(values[i]), int(rank), bool(supported[i]), known, names[column].shown(i))
        for i, rank, known in zip(best, ranks, data.holders(facts), strict=True)
    ]
    head, relation, tail = (None if i == NONE else kind[i] for i, kind in zip(asked, names, strict=True))
    shown = ["?" if i == NONE else kind.shown(i) for i, kind in zip(asked, names, strict=True)]
    return Prediction(head, relation, tail, answers, f"{shown[1]}({shown[0]}, {shown[2]})")
