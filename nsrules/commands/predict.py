"""Answering queries: tails, heads, or the relation between two entities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.commands.calibration import Calibration
from nsrules.commands.context import Context, Standing, both_ways
from nsrules.data.asked import located_triples
from nsrules.errors import InputError
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached
from nsrules.util.display import Result, chance, table
from nsrules.util.progress import Progress

Question = tuple[int, int, int]  # ids of head, relation and tail, one of them NONE
_QUESTIONS_AT_ONCE, _ANSWERS_AT_ONCE = 1024, 2**19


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


class _Answers(NamedTuple):
    """Of one question, the best first."""

    best: Scores  # of entities or relations
    ranks: np.ndarray
    probabilities: list


def predict(
    context: Context, calibration: Calibration, questions: Sequence[Question], top: int | None, include_known: bool
) -> Iterator[Prediction]:
    """In the order of the questions."""
    size = int(np.clip(_ANSWERS_AT_ONCE // (top or len(context.graph.entities)), 1, _QUESTIONS_AT_ONCE))
    progress = Progress("Answering queries", len(questions))
    for first in range(0, len(questions), size):
        some = np.array(questions[first : first + size])
        entities = iter(_entities(context, calibration, some[some[:, 1] != NONE], top, include_known))
        for asked in some:
            found = _relations(context, calibration, asked, top, include_known) if asked[1] == NONE else next(entities)
            yield _prediction(context, asked, found)
        progress.advance(len(some))


def _entities(
    context: Context, calibration: Calibration, questions: np.ndarray, top: int | None, include_known: bool
) -> list[_Answers]:
    graph, (heads, relations, tails) = context.graph, questions.T
    queries = Queries.ask(np.maximum(heads, tails), np.where(heads == NONE, graph.inverse(relations), relations))
    owners, known = (queries if include_known else queries[:0]).other_answers(graph)
    judged = context.standing(
        Queries.ask(queries.sources[owners], queries.relations[owners], known), "Judging known facts"
    )
    found = {}
    for row, scores in context.candidates(queries):
        (best, ranks), own = scores.best(top), slice(*owners.searchsorted([row, row + 1]))
        # A known fact was judged with itself hidden. It takes a place in the list, but its probability is its own.
        figures = zip(
            (*best[:3], context.log_shares(scores, best.values), ranks),
            (known, judged.score, judged.evidence, judged.log_share, judged.rank),
            strict=True,
        )
        entities, values, evidence, log_shares, own_ranks = (np.concatenate([new, old[own]]) for new, old in figures)
        order = np.lexsort([entities, -values])[:top]
        found[row] = _Answers(
            Scores(entities[order], values[order], evidence[order], scores.others),
            1 + (-values[order]).searchsorted(-values[order]),
            calibration.of_answers(values[order], log_shares[order], own_ranks[order]),
        )
    return [found[row] for row in range(len(queries))]


def pair_score(tails: Standing, heads: Standing) -> np.ndarray:
    """Scores of different relations do not compare, but shares do: the mean log share of the two directions."""
    return (tails.log_share + heads.log_share) / 2


def _relations(
    context: Context, calibration: Calibration, asked: np.ndarray, top: int | None, include_known: bool
) -> _Answers:
    facts = np.tile(asked, (len(context.learned), 1))
    facts[:, 1] = context.learned
    if not include_known:
        facts = facts[~context.graph.holds(facts)]
    sides = tails, heads = both_ways(context, facts)
    every = np.arange(len(context.graph.relations))
    scores = Scores(facts[:, 1], pair_score(tails, heads), tails.evidence + heads.evidence, Unreached(0.0 * every))
    best, ranks = scores.without(np.setdiff1d(every, facts[:, 1])).best(top)
    ends = zip(
        facts[:, 1].tolist(),
        *(calibration.of_answers(side.score, side.log_share, side.rank) for side in sides),
        strict=True,
    )
    lesser = {relation: tail and min(tail, head) for relation, tail, head in ends}
    return _Answers(best, ranks, [lesser[relation] for relation in best.entities])


def _prediction(context: Context, asked: np.ndarray, found: _Answers) -> Prediction:
    data, column = context.data, int(asked.argmin())
    names = data.entities, data.relations, data.entities
    facts = np.tile(asked, (len(found.ranks), 1))
    facts[:, column] = found.best.entities
    figures = (array.tolist() for array in (*found.best[:3], found.ranks))
    answers = [
        Answer(names[column][i], value, probability, rank, evidence > 0, known, names[column].shown(i))
        for i, value, evidence, rank, probability, known in zip(
            *figures, found.probabilities, data.holders(facts), strict=True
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
