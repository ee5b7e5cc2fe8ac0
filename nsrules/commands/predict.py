"""Answering queries: tails, heads, or the relation between two entities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.data.asked import located_triples
from nsrules.data.candidate_lists import Allowed
from nsrules.errors import InputError
from nsrules.graph.queries import NONE, Queries
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Fact
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import log_sigmoid, sigmoid
from nsrules.util.display import Result, chance, counted, printable, table
from nsrules.util.progress import Progress, log

_QUESTIONS_AT_ONCE = 1024
_ANSWERS_AT_ONCE = 2**19
_KNOWN_ANSWERS_NAMED = 3  # in a prediction's heading
_UNLIKELY = 0.05  # if every answer is less probable than this, a remark says so
_NOTHING_LEFT = "There is no answer: every candidate is stated, known to be false, impossible, or not on your list."
Row = tuple[str | None, str | None, str | None]  # head, relation and tail; None for what a query asks for

_ROWS_WITH_SUGGESTIONS = 100  # each suggestion compares a name with every entity's


class Question(NamedTuple):
    """The ids in a query. The one that is asked for is NONE."""

    head: int
    relation: int
    tail: int


@dataclass(frozen=True, repr=False)
class Answer(Result):
    """One candidate for the open place in a query."""

    entity: str  # or the relation, where that was asked for
    score: float
    probability: float  # of the fact that it makes
    rank: int  # among the candidates that are neither stated nor known to be false; tied answers share one
    supported: bool  # the rules, on balance, speak for it
    known: str | None  # "graph", "valid" or "test" if the data holds the fact
    label: str

    def __str__(self) -> str:
        return f"{self.label} ({self.score:.4g})"


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    """A query, with None in its open place, and its answers, the best first."""

    head: str | None
    relation: str | None
    tail: str | None
    answers: list[Answer]
    shown: str = field(repr=False)
    advice: Sequence[str] = field(default=(), repr=False)  # sentences that are printed under the answers
    error: str | None = field(default=None, repr=False)  # why a row of a batch has no answers

    def to_dict(self) -> dict[str, Any]:
        figures = super().to_dict()
        if self.error is not None:
            figures["error"] = self.error
        return figures

    def rows(self) -> list[dict[str, Any]]:
        query = {"head": self.head, "relation": self.relation, "tail": self.tail}
        if self.error is not None:
            return [{**query, "error": self.error}]
        return [{**query, **answer.to_dict()} for answer in self.answers]

    def __str__(self) -> str:
        if self.error is not None:
            return self.shown
        rows = [
            [str(answer.rank), f"{answer.score:.4g}", chance(answer.probability), answer.label, _remarks(answer)]
            for answer in self.answers
        ]
        answers = table(["rank", "score", "probability", "answer", ""], rows, ">>><<", indent="  ")
        return "\n".join([self.shown, answers, *self.advice])


def _remarks(answer: Answer) -> str:
    remarks = []
    if answer.known == "graph":
        remarks.append("in the graph, and ranked with itself hidden")
    elif answer.known:
        remarks.append(f"in the {answer.known} split")
    if not answer.supported:
        remarks.append("no rule speaks for it")
    return "; ".join(remarks)


@dataclass(frozen=True, repr=False)
class Unanswered(Result):
    """A row that could not be looked up, with its names as they were given."""

    head: str | None
    relation: str | None
    tail: str | None
    error: str

    def __str__(self) -> str:
        head, relation, tail = ("?" if name is None else name for name in (self.head, self.relation, self.tail))
        return printable(f"{relation}({head}, {tail}) is not answered. {self.error}")


def look_up(context: Context, rows: Sequence[tuple[str, Row]]) -> list[Fact | Unanswered]:
    """Return each row's ids, or why it has none, and warn of how many have none. A row comes after its place."""
    found: list[Fact | Unanswered] = []
    failures: list[str] = []
    for place, (head, relation, tail) in rows:
        try:
            found.append(context.ids(head, relation, tail, suggests=len(failures) < _ROWS_WITH_SUGGESTIONS))
        except InputError as error:
            found.append(Unanswered(head, relation, tail, str(error)))
            failures.append(f"{place}: {error}")
    if failures:
        share = f"{len(failures):,} of {counted(len(rows), 'row')}"
        log.warning("Cannot answer %s. The first: %s", share, printable(failures[0]))
    return found


def question(context: Context, head: str | None, relation: str | None, tail: str | None) -> Question:
    """Look up the two given names of a query. The third must be None."""
    if [head, relation, tail].count(None) != 1:
        raise InputError("A query gives two of head, relation and tail, and asks for the third.")
    return Question(*context.ids(head, relation, tail))


def read_questions(context: Context, source: Any, reading: dict[str, Any]) -> list[Question | Unanswered]:
    """Read a file or rows of triples with one "?" each. A row with an unknown name is kept as `Unanswered`."""
    rows: list[tuple[str, Row]] = []
    for place, triple in located_triples(source, reading):
        if triple.count("?") != 1:
            raise InputError(f"{place}: write ? for exactly one of head, relation and tail.")
        head, relation, tail = (None if name == "?" else name for name in triple)
        rows.append((place, (head, relation, tail)))
    return [row if isinstance(row, Unanswered) else Question(*row) for row in look_up(context, rows)]


class _Answers(NamedTuple):
    """The answers to one question, the best first."""

    ids: np.ndarray  # of entities, or of relations
    scores: np.ndarray
    evidence: np.ndarray
    ranks: np.ndarray


def _best_first(ids: np.ndarray, scores: np.ndarray, top: int | None) -> np.ndarray:
    """Return the positions of the `top` scores. Among ties, the lowest id comes first."""
    return np.lexsort([ids, -scores])[:top]


def predict(
    context: Context,
    calibration: Calibration,
    questions: Sequence[Question | Unanswered],
    top: int | None,
    include_known: bool,
    allowed: Allowed | None = None,
) -> Iterator[Prediction]:
    """Yield the `top` answers to each question, in the questions' order.

    With `include_known`, the facts that the graph holds are answers too, each scored with itself hidden. A negative
    is never one. If some answers are `allowed`, no others are given or ranked against.
    """
    entities = None if allowed is None else allowed.entities
    relations = context.learned if allowed is None else np.intersect1d(context.learned, allowed.relations)
    answers_each = top or len(context.graph.entities)
    size = int(np.clip(_ANSWERS_AT_ONCE // answers_each, 1, _QUESTIONS_AT_ONCE))
    progress = Progress("Answering queries", len(questions))
    for first in range(0, len(questions), size):
        batch = questions[first : first + size]
        for_entities = [asked for asked in batch if isinstance(asked, Question) and asked.relation != NONE]
        entity_answers = _best_entities(context, for_entities, top, include_known, entities)
        with_log_odds = zip(entity_answers, _log_odds(context, calibration, for_entities, entity_answers), strict=True)
        for asked in batch:
            if isinstance(asked, Unanswered):
                yield Prediction(asked.head, asked.relation, asked.tail, [], str(asked), error=asked.error)
                continue
            if asked.relation == NONE:
                found, log_odds = _best_relations(context, calibration, asked, top, include_known, relations)
            else:
                found, log_odds = next(with_log_odds)
            yield _prediction(context, asked, found, sigmoid(log_odds).tolist())
        progress.advance(len(batch))


def _as_queries(context: Context, questions: Sequence[Question]) -> Queries:
    """Turn questions for a head or a tail into queries from the entity that is given."""
    heads, relations, tails = np.array(questions, np.int64).reshape(-1, 3).T
    asks_head = heads == NONE
    sources = np.where(asks_head, tails, heads)
    return Queries.ask(sources, np.where(asks_head, context.graph.inverse(relations), relations))


def _best_entities(
    context: Context, questions: Sequence[Question], top: int | None, include_known: bool, allowed: np.ndarray | None
) -> list[_Answers]:
    queries = _as_queries(context, questions)
    if include_known:
        known_rows, known_answers = queries.other_answers(context.stated)
    else:
        known_rows = known_answers = np.empty(0, np.int64)
    if allowed is not None:
        is_allowed = np.isin(known_answers, allowed)
        known_rows = known_rows[is_allowed]
        known_answers = known_answers[is_allowed]
    known_queries = Queries.ask(queries.sources[known_rows], queries.relations[known_rows], known_answers)
    if allowed is None:
        all_known = context.rank_answers(known_queries, "Judging known facts")
    else:
        all_known = context.rank_among(allowed, known_queries, "Judging known facts")

    found = {}
    for row, scores in context.open_answers(queries, allowed):
        new, new_ranks = scores.best(top)
        own = slice(known_rows.searchsorted(row), known_rows.searchsorted(row + 1))
        known = all_known.take(own)
        entities = np.concatenate([new.entities, known_answers[own]])
        values = np.concatenate([new.values, known.score])
        evidence = np.concatenate([new.evidence, known.evidence])
        # A known fact takes a place in the list, but its rank comes from its own query, which hid it.
        ranks = np.concatenate([new_ranks, known.rank])
        best = _best_first(entities, values, top)
        found[row] = _Answers(entities[best], values[best], evidence[best], ranks[best])
    return [found[row] for row in range(len(queries))]


def _log_odds(
    context: Context, calibration: Calibration, questions: Sequence[Question], found: list[_Answers]
) -> list[np.ndarray]:
    """Return the log-odds of the entities that answer each question. All are walked back from together."""
    if not questions:
        return []
    sizes = [len(answers.ids) for answers in found]
    asked = _as_queries(context, questions)[np.repeat(np.arange(len(questions)), sizes)]
    answered = Queries.ask(asked.sources, asked.relations, np.concatenate([answers.ids for answers in found]))
    scores = np.concatenate([answers.scores for answers in found])
    log_odds = calibration.log_odds_of_answers(context, answered, scores)
    return np.split(log_odds, np.cumsum(sizes)[:-1])


def _best_relations(
    context: Context, calibration: Calibration, asked: Question, top: int | None, include_known: bool, tried: np.ndarray
) -> tuple[_Answers, np.ndarray]:
    """Put each of the `tried` relations between the two entities. Return the best with their log-odds.

    The scores of different relations do not compare, so the logarithm of the probability serves as the score.
    """
    facts = np.tile(asked, (len(tried), 1))
    facts[:, 1] = tried
    is_answer = ~context.settled.holds(facts) & ~context.is_impossible(facts)
    if include_known:
        is_answer |= context.stated.holds(facts)
    facts = facts[is_answer]
    ends = context.score_facts(facts)
    log_odds = calibration.log_odds(context, facts, ends)
    scores = log_sigmoid(log_odds)
    relations = facts[:, 1]
    best = _best_first(relations, scores, top)
    rising = -scores[best]
    ranks = 1 + rising.searchsorted(rising)
    return _Answers(relations[best], scores[best], ends.evidence()[best], ranks), log_odds[best]


def _heading(context: Context, asked: Question) -> str:
    """Write the question, and name some of the answers that the graph has already."""
    entities, relations = context.data.entities, context.data.relations
    head = "?" if asked.head == NONE else entities.shown(asked.head)
    tail = "?" if asked.tail == NONE else entities.shown(asked.tail)
    if asked.relation == NONE:
        return f"?({head}, {tail})"
    heading = f"{relations.shown(asked.relation)}({head}, {tail})"
    _, known = _as_queries(context, [asked]).other_answers(context.stated)
    if not len(known):
        return heading
    names = [entities.shown(entity) for entity in known[:_KNOWN_ANSWERS_NAMED]]
    if len(known) > len(names):
        names.append("…")
    return f"{heading}; the graph already has {', '.join(names)}"


def _advice(context: Context, asked: Question, best_probability: float) -> list[str]:
    """Say if no answer is likely, and if the given entity seems to belong at the relation's other end."""
    if best_probability >= 0.5:  # the question was a good one, whichever end the entity has been at so far
        return []
    at_this_end, at_other_end = _facts_at_each_end(context, asked)
    advice = []
    if best_probability < _UNLIKELY:
        answer = "further answer" if at_this_end else "answer"
        advice.append(f"No {answer} is likely: none of these reaches a probability of {_UNLIKELY}.")
    if at_other_end and not at_this_end:
        advice.append(_other_end_remark(context, asked, at_other_end))
    return advice


def _facts_at_each_end(context: Context, asked: Question) -> tuple[int, int]:
    """Count the relation's facts that have the given entity at the end where it is given, and at the other."""
    if asked.relation == NONE:
        return 0, 0
    graph = context.stated
    entity = asked.tail if asked.head == NONE else asked.head
    as_head, as_tail = graph.degrees(entity, np.array([asked.relation, graph.inverse(asked.relation)])).tolist()
    return (as_tail, as_head) if asked.head == NONE else (as_head, as_tail)


def _other_end_remark(context: Context, asked: Question, fact_count: int) -> str:
    """Suggest the reverse question. The given entity is at the other end of `fact_count` facts of the relation."""
    relation = context.data.relations.shown(asked.relation)
    if asked.head == NONE:
        entity = context.data.entities.shown(asked.tail)
        given, other, reverse = "tail", "head", f"{relation}({entity}, ?)"
    else:
        entity = context.data.entities.shown(asked.head)
        given, other, reverse = "head", "tail", f"{relation}(?, {entity})"
    finding = f"{entity} is never the {given} of {relation}, but is its {other} in {counted(fact_count, 'fact')}."
    return f"{finding} For {reverse}, give it as --{other}."


def _prediction(context: Context, asked: Question, found: _Answers, probabilities: list[float]) -> Prediction:
    data = context.data
    names = data.relations if asked.relation == NONE else data.entities
    facts = np.tile(asked, (len(found.ids), 1))
    facts[:, asked.index(NONE)] = found.ids
    holders = data.holders(facts)
    scores = found.scores.tolist()
    ranks = found.ranks.tolist()
    supported = (found.evidence > 0).tolist()
    answers = [
        Answer(
            entity=names[answer],
            score=scores[i],
            probability=probabilities[i],
            rank=ranks[i],
            supported=supported[i],
            known=holders[i],
            label=names.shown(answer),
        )
        for i, answer in enumerate(found.ids.tolist())
    ]
    return Prediction(
        head=None if asked.head == NONE else data.entities[asked.head],
        relation=None if asked.relation == NONE else data.relations[asked.relation],
        tail=None if asked.tail == NONE else data.entities[asked.tail],
        answers=answers,
        shown=_heading(context, asked),
        advice=_advice(context, asked, max(probabilities)) if probabilities else [_NOTHING_LEFT],
    )
